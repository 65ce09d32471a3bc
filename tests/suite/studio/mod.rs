//! The studio, as a real process: its server here and in `guards.rs`, and its page in `browser.rs`.

pub mod browser;
pub mod guards;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::*;
use mnist_gpu::internal::Explainer;
use mnist_gpu::{Activation, Backend, Config, ConvLayer};
use serde_json::{Value, json};

use crate::runs::{interrupt, signal, start};
use crate::support::{Ran, Sandbox, TINY, assert_close, backend, patterns, png};

crate::tests! {
    Nothing: it_trains_a_first_model_and_answers_as_predict_does, attributions_add_up_to_the_answers_lead,
        a_cell_holds_the_samples_that_it_counts, drawings_are_a_folder_of_classes_to_fine_tune_on, a_drawing_is_never_lost;
    Unix: a_kept_run_is_the_one_that_its_command_makes, a_stopped_run_is_kept_and_resumed, another_process_is_watched_live;
    Gpu: a_gpu_run_is_the_one_that_its_command_makes;
}

/// A studio on a free port, which ends with this value.
pub struct Served {
    child: Child,
    pub host: String,
    /// As in a query: `token=` and the token.
    pub token: String,
}

impl Drop for Served {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

impl Served {
    pub fn new(sandbox: &Sandbox, flags: &str) -> Self {
        let mut command = sandbox.command(&format!("studio --port 0 --no-open {flags}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut address = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut address).unwrap();
        let Some((host, token)) =
            address.trim().strip_prefix("http://").and_then(|rest| rest.split_once("/?"))
        else {
            panic!("{}", Ran::from(child.wait_with_output().unwrap()).stderr)
        };
        Self { host: host.into(), token: token.into(), child }
    }

    /// On the data of `Sandbox::with_data`, once its first model is trained.
    pub fn ready(sandbox: &Sandbox) -> Self {
        let served = Self::new(sandbox, "--data data");
        served.ended(1);
        served
    }

    /// Ends it by Ctrl-C, and gives what it said.
    pub fn end(mut self) -> String {
        signal(&self.child, "INT");
        let mut said = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert!(self.child.wait().unwrap().success(), "{said}");
        said
    }

    /// All that comes back for these bytes.
    pub fn exchange(&self, request: &[u8]) -> String {
        let (mut stream, mut response) = (TcpStream::connect(&self.host).unwrap(), String::new());
        stream.write_all(request).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        drop(stream.read_to_string(&mut response));
        response
    }

    /// The status and the JSON. `line` is a method and a path under /api.
    pub fn call(&self, line: &str, body: &[u8]) -> (u16, Value) {
        let (host, line, length) = (&self.host, line.replacen(' ', " /api/", 1), body.len());
        let line = format!("{line}{}{}", if line.contains('?') { '&' } else { '?' }, self.token);
        let head = format!(
            "{line} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        let response = self.exchange(&[head.as_bytes(), body].concat());
        (
            response[9..12].parse().unwrap(),
            serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap(),
        )
    }

    #[track_caller]
    pub fn ok(&self, line: &str, body: &[u8]) -> Value {
        let (status, json) = self.call(line, body);
        assert_eq!(status, 200, "{line}: {json}");
        json
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, body: &[u8], wanted: u16, phrase: &str) {
        let (status, json) = self.call(line, body);
        assert!(status == wanted && json.to_string().contains(phrase), "{line}: {status} {json}");
    }

    /// Starts a run with flags such as `epochs=3 lr=0.1`, from the tab `a`.
    pub fn train(&self, flags: &str) -> u64 {
        self.ok("POST train?tab=a", &settings(flags))["run"].as_u64().unwrap()
    }

    /// A run's entry on the board, once `is_due` holds of it.
    pub fn run_when(&self, number: u64, is_due: impl Fn(&Value) -> bool) -> Value {
        wait_for(|| {
            let board = self.ok("GET board?tab=a", &[]);
            board.as_array().unwrap().iter().find(|run| run["number"] == number && is_due(run)).cloned()
        })
    }

    pub fn ended(&self, number: u64) -> Value {
        self.run_when(number, |run| run["is_under_way"] == false)
    }

    /// The folder that a run is then in.
    fn keep(&self, number: u64) -> String {
        self.ok(&format!("POST keep?run={number}"), &[]);
        self.ended(number)["kept"].as_str().unwrap().into()
    }
}

pub fn settings(flags: &str) -> Vec<u8> {
    let pairs = flags.split_whitespace().map(|flag| flag.split_once('=').unwrap());
    Value::from_iter(pairs).to_string().into()
}

fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed().as_secs() < 300, "it never came");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

pub const SMALL: &str = "hidden=12 batch-size=32 epochs=3 lr=0.02 augment=none";
pub const ENDLESS: &str = "hidden=12 batch-size=2 epochs=100000 backend=cpu";

fn it_trains_a_first_model_and_answers_as_predict_does() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    assert_eq!(studio.ok("GET studio", &[])["model"], "studio:1");
    assert!(!sandbox.path("reports").exists());
    let picture = png(patterns(4, [6, 6], 4).image(2), [6, 6]);
    sandbox.write("two.png", &picture);
    let (read, folder) = (studio.ok("POST read?model=studio:1", &picture), studio.keep(1));
    let wanted = &sandbox.json(&format!("predict {folder} two.png"))[0];
    assert_close(
        &numbers(&read["first"]["probabilities"]),
        &numbers(&wanted["probabilities"]),
        1e-4,
        "probabilities",
    );
    assert_eq!(read["first"]["answer"], 2);
    drop(studio);

    let again = Served::new(&sandbox, "--data data");
    assert_eq!(again.ok("GET studio", &[])["model"], folder.replace("reports/runs/", "folder:"));
    let given = Served::new(&sandbox, &format!("./{folder}"));
    assert_eq!(given.ok("GET studio", &[])["model"], again.ok("GET studio", &[])["model"]);
    assert_eq!(given.ok("GET models", &[]), again.ok("GET models", &[]));
    assert_eq!(again.ok("GET board?tab=a", &[]), json!([]));
}

fn attributions_add_up_to_the_answers_lead() {
    let sandbox = Sandbox::with_data();
    for (conv, sizes) in
        [(vec![], vec![12, 7]), (vec![ConvLayer::Filters(5), ConvLayer::Pool], vec![180, 45, 12, 7])]
    {
        let mut config = Config::default();
        (config.data, config.backend, config.activation) =
            (Some(sandbox.path("data")), Backend::Cpu, Activation::Tanh);
        (config.conv, config.hidden, config.batch_size) = (conv, vec![12, 7], 32);
        let (model, mut sample) =
            (mnist_gpu::train(&config).unwrap(), patterns(4, [6, 6], 4).image(1).to_vec());
        sample[7] = 0;
        let explainer = Explainer::new(&model);
        let answer = explainer.answers(sample.clone()).unwrap().remove(0);
        let lead = |pixels: &[u8]| {
            let shares = model.predict(pixels).unwrap().remove(0).probabilities;
            (shares[answer.class] / shares[answer.runner_up]).ln()
        };
        let shares = explainer.attributions(&sample, &answer).unwrap();
        assert_close(&[shares.iter().sum::<f32>()], &[lead(&sample) - lead(&[0; 36])], 0.05, "the sum");
        assert_eq!(shares[7], 0.0);

        let activity = explainer.activity(&sample).unwrap();
        assert_eq!(activity.iter().map(Vec::len).collect::<Vec<_>>(), sizes);
        let [.., weight, bias] = model.tensors() else { unreachable!() };
        let logit = |class: usize| {
            let row = weight.values[class * 7..].iter().zip(&activity[sizes.len() - 1]);
            bias.values[class] + row.map(|(weight, output)| weight * output).sum::<f32>()
        };
        assert_close(
            &[logit(answer.class) - logit(answer.runner_up)],
            &[lead(&sample)],
            1e-3,
            "the last activity",
        );
    }
}

/// Trains in the studio, keeps the run, and runs the command that the studio shows.
fn repeats_by_its_command(flags: &str) -> (Sandbox, Served, String) {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    let run = studio.ended(studio.train(flags));
    assert_eq!(run["phase"], "finished", "{run}");
    let steps = |nth: u64| studio.ok(&format!("GET frame?run=2&nth={nth}"), &[])["step"].clone();
    assert_eq!([steps(0), steps(run["frames"].as_u64().unwrap() - 1)], [json!(0), run["steps"].clone()]);
    let folder = studio.keep(2);
    let again =
        sandbox.json(&(run["command"].as_str().unwrap().replacen("mnist-gpu ", "", 1) + " --out again"));
    let kept = sandbox.json(&format!("train --resume {folder}"));
    assert_close(
        &[kept["test_loss"].as_f64().unwrap()],
        &[again["test_loss"].as_f64().unwrap()],
        1e-3,
        "the loss",
    );
    assert_eq!((&kept["test_accuracy"], &kept["train_seconds"]), (&run["test_accuracy"], &run["seconds"]));
    (sandbox, studio, folder)
}

fn a_kept_run_is_the_one_that_its_command_makes() {
    let (sandbox, studio, folder) = repeats_by_its_command(
        "hidden=12,7 conv=3,pool dropout=0.1 batch-size=32 epochs=4 optimizer=sgd seed=5 backend=cpu",
    );
    for file in ["model.safetensors", "metrics.csv", "config.toml", "weights.png"] {
        assert!(
            sandbox.read(&format!("{folder}/{file}")) == sandbox.read(&format!("again/{file}")),
            "{file}"
        );
    }
    assert_eq!(studio.keep(2), folder);
    assert!(studio.end().contains("Run 1 is kept in"));
    assert!(
        sandbox.json("runs").as_array().unwrap().iter().map(|run| &run["state"]).eq(["finished"; 2].iter())
    );
}

fn a_gpu_run_is_the_one_that_its_command_makes() {
    repeats_by_its_command(&format!("{SMALL} backend={}", backend()));
}

fn a_stopped_run_is_kept_and_resumed() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    studio.run_when(studio.train(ENDLESS), |run| run["step"].as_u64() > Some(0));
    studio.refuses("POST keep?run=1", &[], 409, "run 2 is still training");
    studio.ok("POST stop", &[]);
    let (run, folder) = (studio.ended(2), studio.keep(2));
    assert!(run["phase"] == "stopped" && run["test_accuracy"].is_null());
    let resumed = start(&sandbox, &format!("train --resume {folder}"), &format!("{folder}/progress.json"));
    signal(&resumed, "INT");
    let step = indicatif::HumanCount(run["step"].as_u64().unwrap());
    Ran::from(resumed.wait_with_output().unwrap()).expect(130, &[&format!("resuming at step {step} ")]);
}

fn another_process_is_watched_live() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    let line = "train --data data --hidden 12 --epochs 100000 --backend cpu --quiet --out reports/runs/other";
    let other = start(&sandbox, line, "reports/runs/other/progress.json");
    let state = || studio.ok("GET models", &[])[0]["run"]["state"].clone();
    let progress =
        || studio.ok("GET inspect?model=folder:other", &[])["progress"].as_str().unwrap().to_owned();
    let first = progress();
    assert!(state() == "training" && first.starts_with("Another process"), "{first}");
    wait_for(|| (progress() != first).then_some(()));
    let page = sandbox.json("report reports/runs/other")["report"].as_str().unwrap().to_owned();
    assert!(!page.contains("other") && sandbox.text(&page).contains("has not finished"));
    interrupt(other, "INT", "--resume");
    assert!(state() == "stopped" && progress().contains("was stopped"));
    assert!(!sandbox.path("reports/runs/other/progress.json").exists());
}

fn a_cell_holds_the_samples_that_it_counts() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds("train --data data --hidden 12 --epochs 1 --lr 1e-9 --backend cpu --out poor");
    let (studio, wanted) = (Served::new(&sandbox, "poor"), sandbox.json("eval poor --backend cpu"));
    let (found, test) =
        (studio.ok("GET inspect?model=given", &[]), patterns(400, [6, 6], 4).select(300..400));
    for (label, predicted) in (0..16).map(|cell| (cell / 4, cell % 4)) {
        let cell =
            studio.ok(&format!("GET samples?model=given&label={label}&predicted={predicted}&from=0"), &[]);
        assert_eq!(cell["count"], wanted[0]["confusion"][label][predicted]);
        assert_eq!(cell["count"], found["results"]["matrix"][label]["counts"][predicted]);
        for shown in cell["samples"].as_array().unwrap() {
            let pixels = BASE64_STANDARD.decode(shown["sample"].as_str().unwrap()).unwrap();
            assert!((0..100).any(|at| test.image(at) == pixels && test.labels[at] as usize == label));
            assert_eq!(studio.ok("POST explain?model=given", &pixels)["answer"], predicted);
        }
    }

    // A run of other data is not scored on the studio's, though it would fit.
    sandbox.write_idx("other/train", &patterns(320, [6, 6], 4));
    sandbox.succeeds(&format!(
        "train {} --backend cpu --out reports/runs/other",
        TINY.replace("data data", "data other")
    ));
    let foreign = studio.ok("GET inspect?model=folder:other", &[]);
    assert!(
        foreign["results"]["about"].as_str().unwrap().contains("as its run recorded")
            && foreign["unscored"].is_object()
    );
    studio.refuses(
        "GET samples?model=folder:other&label=0&predicted=0&from=0",
        &[],
        400,
        "not trained on the studio's data",
    );
}

fn drawings_are_a_folder_of_classes_to_fine_tune_on() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    let test = patterns(400, [6, 6], 4).select(300..400);
    let zero = test.image(test.labels.iter().position(|&label| label == 0).unwrap()).to_vec();
    let studio = Served::new(&sandbox, "run");
    let lesson = settings("lr=0.02 epochs=60 backend=cpu");
    studio.refuses("POST teach?tab=a&model=given", &lesson, 400, "no drawings");
    let [first, second] =
        [1, 3].map(|class| studio.ok(&format!("POST drawings?model=given&class={class}"), &zero));
    assert!(second["count"] == 1 && !sandbox.path(first["file"].as_str().unwrap()).exists());
    assert_eq!(studio.ok("GET drawings?model=given", &[])["drawings"][0]["is_wrong"], true);

    let run = studio.ended(studio.ok("POST teach?tab=a&model=given", &lesson)["run"].as_u64().unwrap());
    let before = sandbox.json("eval run --backend cpu")[0]["accuracy"].clone();
    assert_eq!(run["before"], json!({ "drawings": 0.0, "test": before }), "{run}");
    assert!(
        run["after"]["drawings"] == 1.0 && run["after"]["test"].as_f64() > Some(0.9) && run["left_out"] == 1,
        "{run}"
    );
    let folder = studio.keep(1);
    assert_eq!(sandbox.json(&format!("eval {folder} --backend cpu"))[0]["accuracy"], run["after"]["test"]);
    for model in ["studio:1".into(), folder.replace("reports/runs/", "folder:")] {
        let about = studio.ok(&format!("GET inspect?model={model}"), &[])["results"]["about"].to_string();
        assert!(about.contains("99 samples") && about.contains("leaving out 1 sample"), "{about}");
    }
    sandbox.succeeds(&(run["command"].as_str().unwrap().replacen("mnist-gpu ", "", 1) + " --out again"));
    assert!(sandbox.read("again/model.safetensors") == sandbox.read(&format!("{folder}/model.safetensors")));

    sandbox.write("reports/drawings/cat/1.png", png(&zero, [6, 6]));
    studio.refuses("POST teach?tab=a&model=given", &lesson, 400, "lacks: cat");
    studio.ok("POST drawings/remove?name=cat%2F1.png", &[]);
    assert!(
        !sandbox.path("reports/drawings/cat").exists()
            && sandbox.path(second["file"].as_str().unwrap()).exists()
    );
}

fn a_drawing_is_never_lost() {
    let sandbox = Sandbox::with_data();
    let studio = Served::ready(&sandbox);
    let count = || studio.ok("GET drawings?model=studio:1", &[])["count"].clone();
    for _ in 0..20 {
        std::thread::scope(|scope| {
            for class in [0, 1] {
                let studio = &studio;
                scope.spawn(move || {
                    studio.ok(&format!("POST drawings?model=studio:1&class={class}"), &[9; 36])
                });
            }
        });
        assert_eq!(count(), 1);
    }
    let name =
        studio.ok("GET drawings?model=studio:1", &[])["drawings"][0]["name"].as_str().unwrap().to_owned();
    studio.ok(&format!("POST drawings/remove?name={name}"), &[]);
    assert_eq!(count(), 0);
    studio.ok(&format!("POST drawings/restore?name={name}"), &[]);
    assert_eq!(count(), 1);
}
