//! Collects what each test printed. automake, CTest and Meson keep that in files, and show only the test's exit status.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::outline::{self, Outline};
use crate::base::text::one_line;
use crate::sandbox::{ChangeKind, Changes};
use crate::tree::Times;

const MAX_TESTS: usize = 2000;
const MAX_FILE_BYTES: u64 = 32 << 20;
/// Once the outlines of a run hold this many lines, no more tests are outlined.
const MAX_TOTAL_LINES: usize = 100_000;
/// This much of the end of a failed test's output is kept for people to read.
const MAX_BYTES_OF_A_FAILURE: usize = 512 << 10;
/// Once this much is kept, the output of further failed tests is dropped.
const MAX_BYTES_OF_FAILURES: usize = 2 << 20;

/// A file that holds the output of many tests. Its pattern captures one test's name and output.
struct CombinedLog {
    path_ending: &'static str,
    test: LazyLock<Regex>,
    /// Matches the harness's own words about a test that has not failed.
    success: LazyLock<Regex>,
}

/// What one test printed.
struct TestOutput<'l> {
    name: String,
    output: &'l [u8],
    /// The test can forge this, so it only chooses what people are shown, and no verdict may depend on it.
    seems_failed: bool,
}

static COMBINED_LOGS: [CombinedLog; 2] = [
    CombinedLog {
        path_ending: "Testing/Temporary/LastTest.log",
        test: LazyLock::new(|| our_pattern(r"^\d+/\d+ Test: ([^\n]*)\n.*?^Output:\n(.*?)<end of output>")),
        success: LazyLock::new(|| our_pattern(r"^Test (Passed\.|Pass Reason:)")),
    },
    CombinedLog {
        path_ending: "meson-logs/testlog.txt",
        test: LazyLock::new(|| our_pattern(r"^test: +([^\n]*)\n.*?^command: [^\n]*\n(?:-+ stdout -+\n)?(.*?)^={78}$")),
        success: LazyLock::new(|| our_pattern(r"^result: +exit status (0|77)$")),
    },
];

fn our_pattern(pattern: &str) -> Regex {
    Regex::new(&format!("(?ms-u){pattern}")).expect("the pattern is valid")
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TestOutlines {
    pub whole_step: Outline,
    /// Keyed by the test's name, or by the path of its log without the extension.
    pub by_test: BTreeMap<String, Outline>,
    /// Whether a limit kept some test out of `by_test`.
    pub is_truncated: bool,
}

/// Outlines the output of the tests that `job` has run. In the reference run, `fix` is the patch that was applied.
/// The output of the tests that failed is also kept in the job's logs.
///
/// Reading files out of the sandbox ends what is still running in it, so call this last.
pub fn outline_tests(job: &mut Job, fix: Option<&str>) -> TestOutlines {
    let mut outlines = TestOutlines::default();
    let (Some(step), Some(changes)) = (&job.progress.test, &job.snapshots.tests_end) else {
        return outlines;
    };
    let ignored = fix.and_then(outline::text_added_by);
    let outline = |output: &[u8]| Outline::of(output, ignored.as_ref());
    outlines.whole_step = outline(&job.logs.output[step.output.clone()]);

    let mut total_lines = 0;
    for path in log_files(changes) {
        // A script may remove its logs after the tests. Then the reference run has none either.
        let log = read(job, &path).unwrap_or_default();
        for test in split_by_test(&path, &log) {
            if test.seems_failed {
                keep_failure(&mut job.logs.failed_tests, &test);
            }
            if outlines.by_test.len() == MAX_TESTS || total_lines > MAX_TOTAL_LINES {
                outlines.is_truncated = true;
                return outlines;
            }
            let outline = outline(test.output);
            total_lines += outline.size();
            outlines.by_test.insert(test.name, outline);
        }
    }
    outlines
}

fn log_files(changes: &Changes) -> Vec<PathBuf> {
    let is_written = |path: &Path| changes.files.get(path).is_some_and(|it| it.kind != ChangeKind::Removed);
    let is_log = |path: &&PathBuf| {
        // automake's driver writes a `.trs` file beside each test's log.
        let is_automakes = path.extension().is_some_and(|it| it == "log") && is_written(&path.with_extension("trs"));
        is_written(path) && (is_automakes || COMBINED_LOGS.iter().any(|log| path.ends_with(log.path_ending)))
    };
    changes
        .files
        .keys()
        .filter(is_log)
        .take(MAX_TESTS + 1)
        .cloned()
        .collect()
}

fn read(job: &mut Job, path: &Path) -> Result<Vec<u8>> {
    job.sandbox.export(Path::new("/"), path, Times::Fixed, |archive| {
        let mut content = Vec::new();
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            if entry.header().entry_type().is_file() {
                entry.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
                break;
            }
        }
        Ok(content)
    })
}

fn split_by_test<'l>(path: &Path, log: &'l [u8]) -> Vec<TestOutput<'l>> {
    let Some(combined) = COMBINED_LOGS.iter().find(|log| path.ends_with(log.path_ending)) else {
        return vec![TestOutput {
            name: path.with_extension("").to_string_lossy().into_owned(),
            output: log,
            seems_failed: has_automake_test_failed(log),
        }];
    };
    let mut tests = Vec::new();
    let mut matches = combined.test.captures_iter(log).peekable();
    while let Some(found) = matches.next() {
        let (_, [name, output]) = found.extract();
        // CTest states the result after the output, and Meson before it.
        let end = matches.peek().map_or(log.len(), |next| next.get_match().start());
        tests.push(TestOutput {
            name: String::from_utf8_lossy(name).trim().to_owned(),
            output,
            seems_failed: !combined.success.is_match(&log[found.get_match().start()..end]),
        });
    }
    tests
}

/// automake's usual driver ends a log with the result. Its TAP driver writes a line for each case instead.
fn has_automake_test_failed(log: &[u8]) -> bool {
    static ENDING: LazyLock<Regex> =
        LazyLock::new(|| our_pattern(r"(X?PASS|X?FAIL|SKIP|ERROR) \S+ \(exit status: \d+\)\n\z"));
    static FAILED_CASE: LazyLock<Regex> = LazyLock::new(|| our_pattern(r"^(FAIL|XPASS|ERROR): "));
    match ENDING.captures(log) {
        Some(ending) => matches!(&ending[1], b"FAIL" | b"XPASS" | b"ERROR"),
        None => FAILED_CASE.is_match(log),
    }
}

/// Appends the test's output to `kept`, under a heading like those of `tail -v`.
fn keep_failure(kept: &mut Vec<u8>, test: &TestOutput) {
    if kept.len() >= MAX_BYTES_OF_FAILURES {
        return;
    }
    kept.extend(format!("==> {} <==\n", one_line(&test.name, 300)).as_bytes());
    let left_out = test.output.len().saturating_sub(MAX_BYTES_OF_A_FAILURE);
    if left_out > 0 {
        kept.extend(format!("[proofbox: {left_out} bytes are left out here]\n").as_bytes());
    }
    kept.extend(test.output[left_out..].trim_ascii_end());
    kept.extend(b"\n\n");
}
