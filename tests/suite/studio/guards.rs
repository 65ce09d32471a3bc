//! What the studio refuses, and that it goes on afterwards.

use mnist_gpu::internal::Dataset;

use super::{ENDLESS, SMALL, Served, settings};
use crate::support::{Sandbox, TINY, csv, patterns, png};

crate::tests! {
    Nothing: only_its_own_page_is_answered, no_request_reaches_another_folder, bad_pictures_and_requests_are_refused,
        bad_settings_and_divergence_are_explained, a_port_in_use_is_named, old_runs_make_way;
    Unix: a_second_or_closed_tab_is_told;
}

fn only_its_own_page_is_answered() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    let (own, local) = (format!("Host: {}", studio.host), studio.host.replace("127.0.0.1", "localhost"));
    assert!(studio.host.starts_with("127.0.0.1:"));
    let ask_as_it_is = |line: &str, headers: &str| {
        studio.exchange(format!("{line} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes())
    };
    let guess = format!("POST /api/keep?run=1&token={}", "0".repeat(48));
    for line in ["GET /", "GET /api/studio", "GET /api/models?token=", &guess] {
        assert!(ask_as_it_is(line, &own).starts_with("HTTP/1.1 403"), "{line}");
    }
    assert_ne!(studio.token, Served::ready(&sandbox).token);
    let ask = |line: &str, headers: &str| {
        ask_as_it_is(
            &format!("{line}{}{}", if line.contains('?') { '&' } else { '?' }, studio.token),
            headers,
        )
    };
    let page = ask("GET /", &format!("{own}\r\nSec-Fetch-Site: cross-site"));
    assert!(
        page.starts_with("HTTP/1.1 200") && page.contains("default-src 'self'") && !page.contains("http://")
    );
    assert!(
        ask("GET /api/studio", &format!("Host: {local}\r\nOrigin: http://{local}"))
            .starts_with("HTTP/1.1 200")
    );
    let strangers = [
        format!("Host: {}", studio.host.replace("127.0.0.1", "example.com")),
        "Host: 127.0.0.1".into(),
        format!("{own}\r\nOrigin: http://example.com"),
        format!("{own}\r\nOrigin: null"),
        format!("{own}\r\nOrigin: http://127.0.0.1:1"),
        format!("{own}\r\nOrigin: http://{}\r\nOrigin: http://example.com", studio.host),
        format!("{own}\r\nSec-Fetch-Site: cross-site"),
        format!("{own}\r\nSec-Fetch-Site: same-site"),
    ];
    for headers in &strangers {
        for line in ["GET /api/models", "POST /api/keep?run=1"] {
            assert!(ask(line, headers).starts_with("HTTP/1.1 403"), "{line} with {headers}");
        }
    }
    assert!(ask("GET /", &strangers[0]).starts_with("HTTP/1.1 403"));
    studio.refuses("GET keep?run=1", &[], 404, "GET /api/keep");
    assert!(!sandbox.path("reports").exists());
}

fn no_request_reaches_another_folder() {
    let sandbox = Sandbox::with_data();
    let classes = ["../up", "..", "fine"].map(String::from).into();
    sandbox.write("names.csv", csv(&Dataset { classes, ..patterns(90, [6, 6], 3) }));
    sandbox.succeeds("train --data names.csv --hidden 8 --backend cpu --out reports/runs/names");
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out outside"));
    let secret = sandbox.write("reports/secret.png", png(&[9; 36], [6, 6]));
    let studio = Served::new(&sandbox, "--data data");
    let absolute = format!("folder:{}", sandbox.path("outside").display());
    for model in
        ["folder:..%2F..%2Foutside", "folder:names%2F..%2Fnames", "folder:", "outside", "given", &absolute]
    {
        studio.refuses(&format!("GET inspect?model={model}"), &[], 404, "there is no");
    }
    studio.refuses("GET ../../outside/config.toml", &[], 404, "there is no");
    for flag in ["data=outside", "init=outside", "config=outside/config.toml", "out=elsewhere"] {
        studio.refuses("POST train?tab=a", &settings(flag), 400, "has no setting");
    }
    for class in [0, 1] {
        studio.refuses(
            &format!("POST drawings?model=folder:names&class={class}"),
            &[9; 36],
            400,
            "cannot have a folder",
        );
    }
    studio.ok("POST drawings?model=folder:names&class=2", &[9; 36]);
    studio.refuses("POST drawings/remove?name=..%2Fsecret.png", &[], 404, "there is no drawing");
    assert!(secret.exists() && !sandbox.path("reports/up").exists());
}

fn bad_pictures_and_requests_are_refused() {
    let sandbox = Sandbox::with_data();
    let (studio, good) = (Served::ready(&sandbox), png(&[9; 36], [6, 6]));
    let read = "POST read?model=studio:1&name=mine.png";
    let mut vast = Vec::new();
    let mut header = png::Encoder::new(&mut vast, 20_000, 20_000).write_header().unwrap();
    header.write_chunk(png::chunk::IDAT, &[0; 16]).unwrap();
    drop(header);
    studio.refuses(read, &vast, 400, "mine.png is 20000×20000, and the limit is 120 megapixels");
    studio.refuses(read, &vec![0; (64 << 20) + 1], 413, "limit of 64 MiB");
    studio.refuses(read, b"some text", 400, "mine.png is not a PNG");
    studio.refuses(read, &[], 400, "is not a PNG");
    studio.refuses(read, &good[..good.len() - 20], 400, "mine.png is a damaged picture");
    studio.refuses("POST explain?model=studio:1", &[0; 35], 400, "35 pixels");
    studio.refuses("POST drawings?model=studio:1&class=4", &[0; 36], 404, "class 4");
    studio.refuses("GET frame?run=1&nth=-1", &[], 400, "`nth` cannot be -1");
    studio.refuses("GET frame?run=1&nth=999", &[], 404, "frame 999");
    studio.refuses("GET curves", &[], 400, "no `run`");
    let cut_off = format!(
        "POST /api/stop?{} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n\r\n",
        studio.token,
        studio.host,
        u64::MAX
    );
    for request in
        ["\0\u{1}\r\n\r\n", "GET / HTTP/1.1\r\n\r\n", "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n", &cut_off]
    {
        assert!(!studio.exchange(request.as_bytes()).starts_with("HTTP/1.1 200"), "{request}");
    }
    studio.ok(read, &good);
}

fn bad_settings_and_divergence_are_explained() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    let cases = [
        ("lr=-1", "--lr cannot be -1"),
        ("epochs=many", "'many' for '--epochs"),
        ("hidden=100000,100000", "too large"),
        ("conv=4,pool,pool,pool", "to nothing"),
        ("validation=300", "too few"),
    ];
    for (flags, phrase) in cases {
        studio.refuses("POST train?tab=a", &settings(flags), 400, phrase);
    }
    studio.refuses("POST train?tab=a", b"[1]", 400, "cannot be read");
    let failed = studio.ended(studio.train(&format!("{SMALL} optimizer=sgd lr=1e20 backend=cpu")));
    assert!(failed["phase"] == "failed" && failed["problem"].to_string().contains("Lower --lr"), "{failed}");
    studio.ok("GET curves?run=2", &[]);
    studio.refuses("POST keep?run=2", &[], 400, "nothing to keep");
    assert_eq!(studio.ended(studio.train(&format!("{SMALL} backend=cpu")))["phase"], "finished");
}

fn a_second_or_closed_tab_is_told() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    studio.train(ENDLESS);
    studio.refuses("POST train?tab=b", &settings(SMALL), 409, "run 2 (from another tab) is still training");
    // Its own tab may stop it for another, and its model stays.
    assert_eq!(studio.train(ENDLESS), 3);
    assert!(studio.ended(2)["phase"] == "stopped" && studio.ended(2)["has_model"] == true);
    let as_seen_by_b = || studio.ok("GET board?tab=b", &[])[2].clone();
    assert!(as_seen_by_b()["number"] == 3 && as_seen_by_b()["started_by"] == "other tab");
    studio.ok("POST leave?tab=a", &[]);
    let left_at = as_seen_by_b();
    assert_eq!(left_at["started_by"], "closed tab");
    studio.run_when(3, |run| run["step"].as_u64() > left_at["step"].as_u64());
    assert!(studio.end().contains("The tab of run 3 was closed"));
}

fn a_port_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    Sandbox::new().fails(
        &format!("studio --no-open --port {port}"),
        1,
        &[&format!("port {port} is in use"), "--port"],
    );
}

fn old_runs_make_way() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    let small = format!("{SMALL} backend=cpu");
    (2..=7).for_each(|_| drop(studio.ended(studio.train(&small))));
    studio.refuses("POST train?tab=a", &settings(&small), 428, "replace run 1");
    let insist = |flags: &str| {
        studio.ended(studio.ok("POST train?tab=a&may_drop=true", &settings(flags))["run"].as_u64().unwrap())
    };
    assert_eq!(insist(&format!("{small} optimizer=sgd lr=1e20"))["phase"], "failed");
    studio.ok("POST explain?model=studio:1", &[0; 36]);
    (0..3).for_each(|_| drop(insist(&small)));
    assert!(studio.ok("GET board?tab=a", &[]).as_array().unwrap().len() <= 9);
    studio.refuses("POST explain?model=studio:1", &[0; 36], 404, "run 1 among the studio's last 7");
    studio.ok("POST explain?model=studio:5", &[0; 36]);
}
