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
use crate::sandbox::{ChangeKind, Changes};
use crate::tree::Times;

const MAX_TESTS: usize = 2000;
const MAX_FILE_BYTES: u64 = 32 << 20;
/// Once the outlines of a run hold this many lines, no more tests are outlined.
const MAX_TOTAL_LINES: usize = 100_000;

/// A file that holds the output of many tests. Its pattern captures one test's name and output.
struct CombinedLog {
    path_ending: &'static str,
    test: LazyLock<Regex>,
}

static COMBINED_LOGS: [CombinedLog; 2] = [
    CombinedLog {
        path_ending: "Testing/Temporary/LastTest.log",
        test: LazyLock::new(|| our_pattern(r"^\d+/\d+ Test: ([^\n]*)\n.*?^Output:\n(.*?)<end of output>")),
    },
    CombinedLog {
        path_ending: "meson-logs/testlog.txt",
        test: LazyLock::new(|| our_pattern(r"^test: +([^\n]*)\n.*?^command: [^\n]*\n(?:-+ stdout -+\n)?(.*?)^={78}$")),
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
        for (name, output) in split_by_test(&path, &log) {
            if outlines.by_test.len() == MAX_TESTS || total_lines > MAX_TOTAL_LINES {
                outlines.is_truncated = true;
                return outlines;
            }
            let outline = outline(output);
            total_lines += outline.size();
            outlines.by_test.insert(name, outline);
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

fn split_by_test<'l>(path: &Path, log: &'l [u8]) -> Vec<(String, &'l [u8])> {
    let Some(combined) = COMBINED_LOGS.iter().find(|log| path.ends_with(log.path_ending)) else {
        return vec![(path.with_extension("").to_string_lossy().into_owned(), log)];
    };
    let tests = combined.test.captures_iter(log).map(|found| found.extract());
    tests
        .map(|(_, [name, output])| (String::from_utf8_lossy(name).trim().to_owned(), output))
        .collect()
}
