//! The pages, in a real browser, and users' text in everything that is written.

use std::process::Command;

use mnist_gpu::internal::Dataset;

use crate::support::{Sandbox, browser, csv, patterns};

crate::tests! {
    Nothing: names_stay_text_in_pages_plots_and_csv;
    Browser: pages_load_and_fit_a_phone;
}

/// Two runs and their overlay, with classes and runs named like markup and formulas.
fn hostile() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "data.csv",
        csv(&Dataset {
            classes: ["<script>", "=1+1", "a&b"].map(String::from).into(),
            ..patterns(90, [4, 4], 3)
        }),
    );
    for (run, flags) in [("<script>", "--lr 1e-9"), ("=1+1", "--batch-size 8")] {
        sandbox.succeeds(&format!("train --data data.csv --test-data data.csv --validation 30 --backend cpu --hidden 8 --augment none {flags} --out {run}"));
    }
    sandbox.succeeds("report <script> =1+1 --out both");
    sandbox
}

fn names_stay_text_in_pages_plots_and_csv() {
    let sandbox = hostile();
    for page in ["<script>/report.html", "both/report.html"].map(|name| sandbox.text(name)) {
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("src=\"http"));
        let charts = page.split("data:image/svg+xml;base64,").skip(1).map(|rest| {
            base64::Engine::decode(&base64::prelude::BASE64_STANDARD, rest.split('"').next().unwrap())
                .unwrap()
        });
        let charts = String::from_utf8(charts.flatten().collect()).unwrap();
        assert!(charts.contains("&lt;script&gt;") && charts.contains("=1+1") && !charts.contains("<script"));
    }
    assert!(sandbox.text("both/report.md").contains("\\<script\\>"));
    sandbox.succeeds("predict =1+1 data.csv --csv out.csv");
    assert!(sandbox.text("out.csv").starts_with("ImageId,Label\n1,<script>\n2,'=1+1\n"));
}

/// Frames a page at a phone's width, and reports what the browser made of it.
const PROBE: &str = r#"<body><iframe src="PAGE" width="360" onload="
    const page = this.contentDocument, images = [...page.images];
    document.body.textContent = ['overflow', [page.documentElement, ...page.querySelectorAll('.scroll')].some(box => box.scrollWidth > box.clientWidth),
        'scripts', page.scripts.length,
        'broken', images.filter(image => !image.naturalWidth).length, 'images', images.length > 3].join(' ');
"></iframe>"#;

fn pages_load_and_fit_a_phone() {
    let sandbox = hostile();
    for page in ["%3Cscript%3E/report.html", "both/report.html"] {
        let probe = sandbox.write("probe.html", PROBE.replace("PAGE", page));
        let mut command = Command::new(browser().unwrap());
        command.args("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom".split(' '));
        // Chromium refuses to start as root with its sandbox on.
        if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
            command.arg("--no-sandbox");
        }
        let output = command
            .arg(format!("--user-data-dir={}", sandbox.path("profile").display()))
            .arg(probe)
            .output()
            .unwrap();
        let seen = String::from_utf8_lossy(&output.stdout);
        assert!(seen.contains("overflow false scripts 0 broken 0 images true"), "{page}: {seen}");
    }
}
