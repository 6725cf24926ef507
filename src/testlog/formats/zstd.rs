//! The cases of zstd's tests: the command-line tests, and the unit tests of `fuzzer -v` and `zstreamtest -v`.

use std::sync::LazyLock;

use regex::Regex;

use super::automake;
use crate::testlog::namer::Namer;
use crate::testlog::report::TestStatus::{self, Failed, Passed};
use crate::testlog::report::{Report, Sink};

pub fn read(text: &str, sink: Sink) {
    let mut tester: Option<Tester> = None;
    for line in text.split(['\n', '\r']).map(str::trim) {
        if let Some(next) = Tester::started_by(line) {
            if let Some(previous) = tester.replace(next) {
                previous.finish(sink);
            }
        } else if let Some(script) = automake::read(line)
            && script.name.ends_with(".sh")
        {
            sink(Report::new(format!("cli-tests: {}", script.name), script.status));
        } else if let Some(tester) = &mut tester {
            tester.read_line(line, sink);
        }
    }
    if let Some(tester) = tester {
        tester.finish(sink);
    }
}

/// One run of a program of unit tests. It stops at the first failure, so a case has passed once the next begins.
struct Tester {
    program: &'static str,
    namer: Namer,
    running: Option<RunningCase>,
}

struct RunningCase {
    name: String,
    has_said_ok: bool,
}

impl Tester {
    fn started_by(line: &str) -> Option<Self> {
        if !line.starts_with("Starting zst") || !line.contains(" tester (") {
            return None;
        }
        let program = if line.starts_with("Starting zstd ") {
            "fuzzer"
        } else {
            "zstreamtest"
        };
        Some(Self {
            program,
            namer: Namer::default(),
            running: None,
        })
    }

    fn read_line(&mut self, line: &str, sink: Sink) {
        static BEGUN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"test *[0-9]+ : +").unwrap());
        // Some cases print no newline, so one line can begin several.
        for text in BEGUN.split(line).skip(1) {
            self.end_case(Passed, sink);
            let name = self.namer.name(format!("{}: {}", self.program, title(text)));
            self.running = Some(RunningCase {
                name,
                has_said_ok: false,
            });
        }
        if line.contains("Error detected in Unit tests") {
            self.end_case(Failed, sink);
        } else if let Some(case) = &mut self.running {
            let ending = line.rsplit(" : ").next().unwrap_or_default();
            case.has_said_ok |= ending.contains("OK") || ending.ends_with("completed");
        }
    }

    fn end_case(&mut self, status: TestStatus, sink: Sink) {
        if let Some(case) = self.running.take() {
            sink(Report::new(case.name, status));
        }
    }

    fn finish(mut self, sink: Sink) {
        let has_said_ok = self.running.as_ref().is_some_and(|case| case.has_said_ok);
        self.end_case(TestStatus::passed_if(has_said_ok), sink);
    }
}

/// Returns the title that `text` begins with, without what differs between runs: a seed, progress or the outcome.
fn title(text: &str) -> String {
    static VARYING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" ?\(seed [0-9]+\)|(?: OK\b|OK *$| ?\.\.\.).*").unwrap());
    let title = text.split(": ").next().unwrap_or_default().trim_end_matches(':');
    VARYING.replace_all(title, "").trim().to_owned()
}
