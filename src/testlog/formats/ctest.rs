//! CTest: ` 3/21 Test  #3: chrono-test ......   Passed    0.02 sec`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::glued::Edges;
use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{self, Failed, Passed, Skipped};

pub static EDGES: LazyLock<Edges> = LazyLock::new(|| Edges::starting_at(r"\d+/\d+ Test +#").even_after_a_space());

pub fn read(line: &str) -> Option<Report<'_>> {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[0-9]+/[0-9]+ +Test +#[0-9]+: (.+?) \.+ *([^. ].*?) +[0-9.]+ sec$").unwrap());
    let (_, [name, words]) = RESULT.captures(line)?.extract();
    let status = match words.trim_start_matches('*') {
        "Passed" => Passed,
        "Skipped" | "Not Run (Disabled)" => Skipped,
        // This includes a bare `Not Run`, which means that the test's program is missing.
        _ => Failed,
    };
    Some(Report::new(name, status))
}

/// Reads a line as Multi-SWE-bench does: a failure goes unseen if its time follows, as it always does.
///
/// Seeing it would change verdicts, since this benchmark holds a failure against a patch even if the test is not listed.
pub fn read_multi_swe_bench(line: &str) -> Option<Report<'_>> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\d+/\d+\s*Test\s*#\d+:\s*").unwrap());
    static TAIL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\s*\.+\s*(?:Passed|\*+Failed$)").unwrap());
    let rest = &line[HEAD.find(line)?.end()..];
    let tail = TAIL.find(rest)?;
    let status = TestStatus::passed_if(tail.as_str().ends_with("Passed"));
    Some(Report::new(&rest[..tail.start()], status))
}
