//! What the commands look like on a terminal of 80 columns.

use std::collections::HashSet;

use mnist_gpu::internal::Dataset;

use crate::support::{Ran, Sandbox, csv, patterns};

crate::tests! {
    Unix: no_line_is_too_long_and_no_word_is_broken;
    Nothing: only_training_mentions_missing_backends;
}

/// All that a command writes to a terminal, without escape sequences.
#[cfg(unix)]
fn on_a_terminal(sandbox: &Sandbox, line: &str) -> String {
    use std::io::Read;
    use std::os::fd::{FromRawFd, OwnedFd};
    use std::ptr::null_mut;

    let (mut screen, mut port) = (0, 0);
    let mut size = libc::winsize { ws_row: 50, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: `openpty` writes two descriptors, which nothing else owns.
    let (mut screen, port) = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut port, null_mut(), null_mut(), &raw mut size), 0);
        (std::fs::File::from_raw_fd(screen), OwnedFd::from_raw_fd(port))
    };
    let mut child = sandbox
        .command(line)
        .env("TERM", "xterm")
        .stdout(port.try_clone().unwrap())
        .stderr(port)
        .spawn()
        .unwrap();
    let mut bytes = Vec::new();
    // Linux ends a terminal's output with an error.
    let _ = screen.read_to_end(&mut bytes);
    child.wait().unwrap();
    let text = String::from_utf8(bytes).unwrap();
    let mut pieces = text.split('\x1b');
    let first = pieces.next().unwrap_or_default().to_owned();
    first + &pieces.map(|piece| piece.split_once(char::is_alphabetic).unwrap().1).collect::<String>()
}

#[cfg(not(unix))]
fn on_a_terminal(_: &Sandbox, _: &str) -> String {
    unreachable!()
}

fn words(text: &str) -> HashSet<&str> {
    text.split_whitespace()
        .filter(|word| word.chars().all(|c| c.is_ascii_alphabetic() || "-,.;:`".contains(c)))
        .collect()
}

fn no_line_is_too_long_and_no_word_is_broken() {
    let sandbox = Sandbox::new();
    let classes =
        "ankle-boot pullover trouser sneaker sandal t-shirt handbag overcoat dress shirt".split(' ');
    sandbox.write(
        "data.csv",
        csv(&Dataset { classes: classes.map(String::from).collect(), ..patterns(300, [6, 6], 10) }),
    );
    let small = "--data data.csv --backend cpu --hidden 12 --batch-size 8 --epochs 20";
    sandbox.succeeds(&format!("train {small} --out a-run-with-quite-a-long-name"));
    for line in [
        &format!("train {small}"),
        &format!("compare {small}"),
        &format!("sweep {small} --vary lr=0.01,0.02 --vary activation=relu,tanh --seeds 2"),
        "bench step --data data.csv --backend cpu --hidden 2500,20,20,20,20 --batch-size 100",
        "eval a-run-with-quite-a-long-name --backend cpu",
        "predict a-run-with-quite-a-long-name data.csv",
        "devices",
        "train --help",
        "train --data nowhere/near/any/folder/that/anyone/has/ever/made --backend cpu",
    ] {
        let (shown, piped) = (on_a_terminal(&sandbox, line), Ran::of(&mut sandbox.command(line)));
        // The bar follows a line that is padded to the full width, with no break between.
        let too_long = shown.split(['\n', '\r', '█', '░']).find(|line| line.chars().count() > 80);
        assert!(too_long.is_none(), "{line}: {too_long:?}");
        let piped = piped.stdout + &piped.stderr;
        let broken: Vec<_> = words(&shown).difference(&words(&piped)).copied().collect();
        assert!(
            broken.is_empty() && words(&piped.replace(" s left", "")).is_subset(&words(&shown)),
            "{line}: {broken:?}\n{shown}"
        );
    }
}

fn only_training_mentions_missing_backends() {
    let sandbox = Sandbox::with_data();
    let notices =
        |line: &str| Ran::of(sandbox.command(line).env("CUDA_VISIBLE_DEVICES", "")).expect(0, &[]).stderr;
    let training = notices("train --data data --hidden 12 --epochs 1 --out run");
    assert!(training.lines().any(|line| line.contains("no cuda") && line.len() <= 100), "{training}");
    assert!(!notices("eval run").contains("no cuda"));
}
