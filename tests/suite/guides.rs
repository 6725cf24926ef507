//! The guides' commands and output, and the messages that the troubleshooting page quotes.
//!
//! The language of a guide's code block says what is done with it:
//!
//! - `sh` and `python` blocks are run in order, from one shell.
//! - Each line of a `text` block must be a line of what the block before it printed, in the same order. Spacing and
//!   times may differ, and `...` stands for any text.
//! - Other blocks, such as `bash`, are not run, because they need the internet or a model.

use std::path::Path;
use std::process::{Command, Stdio};

use regex::Regex;

use crate::support::{BINARY, Place, has_program};
use crate::{Suite, tests};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// The script prints this line before each block.
const SEPARATOR: &str = "==== next block ====\n";

pub fn register(suite: &mut Suite) {
    let has_clients =
        has_program("python3", "Python is not installed").and(has_program("curl", "curl is not installed"));
    tests!(suite, has_clients; grading_and_rewards);
    tests!(suite, Ok(()); hermetic_ci, making_a_benchmark, quoted_messages_are_in_the_source);
}

/// A block to run, and the lines that the guide shows as its output.
struct Step {
    script: String,
    shown: Vec<String>,
}

fn read_page(path: &str) -> String {
    std::fs::read_to_string(format!("{CHECKOUT}/docs/{path}")).unwrap()
}

fn steps_of(guide: &str) -> Vec<Step> {
    let page = read_page(&format!("guides/{guide}.md"));
    let mut steps: Vec<Step> = Vec::new();
    for block in page.split("\n```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        let script = match language {
            "sh" => body.to_owned(),
            "python" => format!("python3 - << 'END OF PYTHON'\n{body}\nEND OF PYTHON"),
            "text" => {
                let lines = body.lines().filter(|line| !line.is_empty());
                steps.last_mut().unwrap().shown.extend(lines.map(String::from));
                continue;
            }
            _ => continue,
        };
        steps.push(Step {
            script,
            shown: Vec::new(),
        });
    }
    assert!(
        steps.iter().any(|step| !step.shown.is_empty()),
        "{guide} shows no output"
    );
    steps
}

/// Returns whether `printed` is the line that a guide shows as `shown`.
fn is_shown_as(printed: &str, shown: &str) -> bool {
    let time = Regex::new(r"\d+\.\d+ ?s\b").unwrap();
    let normalise = |line: &str| Vec::from_iter(time.replace_all(line, "TIME").split_whitespace()).join(" ");
    let parts = Vec::from_iter(normalise(shown).split("...").map(|part| regex::escape(part.trim())));
    let pattern = Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
    pattern.is_match(&normalise(printed))
}

/// Runs `script` as a user's shell would, with proofbox installed. Returns its success and all that it printed.
fn run_shell(place: &Place, script: &str) -> (bool, String) {
    let programs = place.outside("bin");
    std::fs::create_dir(&programs).unwrap();
    std::os::unix::fs::symlink(&*BINARY, programs.join("proofbox")).unwrap();
    // A server that a failed step leaves behind must not outlive the test.
    let prelude = "PATH=$programs:$PATH\ntrap 'kill $(jobs -p) 2> /dev/null || :; wait' EXIT";
    let log = std::fs::File::create(place.outside("log")).unwrap();
    let status = Command::new("env")
        .args(&place.wrapper)
        .args(["bash", "-ec", &format!("{prelude}\n{script}")])
        .current_dir(place.path(""))
        .env("programs", programs)
        .env("checkout", CHECKOUT)
        .env("HOME", place.path(""))
        .env("PROOFBOX_STORE", &place.store)
        .env("PROOFBOX_SCRATCH", &place.scratch)
        .env("PROOFBOX_BINARY", &*BINARY)
        .env("PYTHONPATH", format!("{CHECKOUT}/python"))
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .status()
        .unwrap();
    (status.success(), std::fs::read_to_string(place.outside("log")).unwrap())
}

/// Follows `guides` in one shell, after the command `set_up`.
///
/// `replacements` fit the commands to the test, where a guide names a cluster's paths or sizes.
pub fn follow(place: &Place, guides: &[&str], set_up: &str, replacements: &[(&str, &str)]) {
    let steps = Vec::from_iter(guides.iter().copied().flat_map(steps_of));
    let mut script = set_up.to_owned();
    for step in &steps {
        script += &format!("\nprintf '{SEPARATOR}'\n{}", step.script);
    }
    for (written, used) in replacements {
        assert!(script.contains(written), "no command has {written:?}");
        script = script.replace(written, used);
    }
    let (succeeded, printed) = run_shell(place, &script);
    assert!(succeeded, "the last of these blocks failed:\n{printed}");
    let outputs = Vec::from_iter(printed.split(SEPARATOR).skip(1));
    assert_eq!(outputs.len(), steps.len(), "{printed}");
    for (step, output) in steps.iter().zip(outputs) {
        let mut lines = output.lines();
        for shown in &step.shown {
            let is_found = lines.any(|line| is_shown_as(line, shown));
            assert!(is_found, "{}\ndid not print {shown:?}, but:\n{output}", step.script);
        }
    }
}

/// The second guide goes on in the first one's folder, so that jq is built once.
fn grading_and_rewards() {
    follow(&Place::new(), &["grade", "rewards"], "", &[]);
}

fn hermetic_ci() {
    follow(&Place::new(), &["ci"], "", &[]);
}

fn making_a_benchmark() {
    follow(&Place::new(), &["benchmark"], "", &[]);
}

/// Returns all the product's Rust code below `folder`, without its files of tests.
fn source_below(folder: &Path) -> String {
    let mut source = String::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            source += &source_below(&path);
        } else if path.extension() == Some("rs".as_ref()) && !path.ends_with("tests.rs") {
            source += &std::fs::read_to_string(path).unwrap();
        }
    }
    source
}

/// An item of the page begins with a line of messages, each in backticks.
fn quoted_messages_are_in_the_source() {
    let source = source_below(&Path::new(CHECKOUT).join("src"));
    let comment_or_continuation = Regex::new(r"(?m)^\s*//.*$|\\\n\s*").unwrap();
    let source = comment_or_continuation.replace_all(&source, "");
    let page = read_page("troubleshooting.md");
    let items = page.lines().filter(|line| line.starts_with("- "));
    let messages = Vec::from_iter(items.flat_map(|line| line.split('`').skip(1).step_by(2)));
    assert!(!messages.is_empty());
    for message in messages {
        let parts = Vec::from_iter(message.split("...").map(regex::escape));
        let pattern = Regex::new(&parts.join(r"\{[\w.:?]*\}")).unwrap();
        assert!(pattern.is_match(&source), "proofbox no longer says {message:?}");
    }
}
