//! CTest: ` 3/21 Test  #3: chrono-test ......   Passed    0.02 sec`.

use std::sync::LazyLock;

use regex::Regex;

use super::TestStatus::{self, Failed, Passed, Skipped};

/// A bare `Not Run` means that the test's program is missing.
pub fn every_status(line: &str) -> Option<(&str, TestStatus)> {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[0-9]+/[0-9]+ +Test +#[0-9]+: (.+?) \.+ *([^. ].*?) +[0-9.]+ sec$").unwrap());
    let (_, [name, words]) = RESULT.captures(line)?.extract();
    let status = match words.trim_start_matches('*') {
        "Passed" => Passed,
        "Skipped" | "Not Run (Disabled)" => Skipped,
        _ => Failed,
    };
    Some((name, status))
}

/// A failure goes unseen if its time follows, as it always does. Seeing it would change verdicts: this benchmark
/// holds a failure against a patch even if the test is not listed.
pub fn multi_swe_bench(line: &str) -> Option<(&str, TestStatus)> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\d+/\d+\s*Test\s*#\d+:\s*").unwrap());
    static TAIL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\s*\.+\s*(?:Passed|\*+Failed$)").unwrap());
    let rest = &line[HEAD.find(line)?.end()..];
    let tail = TAIL.find(rest)?;
    Some((
        &rest[..tail.start()],
        if tail.as_str().ends_with("Passed") {
            Passed
        } else {
            Failed
        },
    ))
}
