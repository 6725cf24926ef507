//! Chooses the logs that explain a result, and the part of each that the page has room for.

use serde::Serialize;

use super::excerpt;
use super::trouble::Troubles;
use crate::benchmark::Outcome;
use crate::report::analysis::{Sample, SavedFile};
use crate::report::saved_logs::SavedLogs;
use crate::testlog::plain_text;

/// How sections.js shows the excerpt of a log.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogView {
    id: &'static str,
    title: &'static str,
    file_name: &'static str,
    /// The numbers of the excerpt's lines that say what went wrong.
    troubles: Vec<usize>,
    focus: Option<usize>,
    /// Whether those lines say more than the list of failed tests does.
    is_quoted: bool,
}

/// Returns excerpts of about `size` bytes in all, the most telling first.
pub fn excerpts(sample: &Sample, saved: &mut SavedLogs, size: usize) -> Vec<(String, LogView)> {
    let mut read = |file: SavedFile| {
        let log = sample.read(saved, file).filter(|log| !log.is_empty())?;
        Some((file, log))
    };
    let mut logs = Vec::new();
    if sample.outcome != Outcome::Resolved {
        logs.extend(read(SavedFile::FailedTestsLog));
    }
    let preferred = match sample.outcome {
        Outcome::PatchFailed => [SavedFile::SetupLog, SavedFile::TestOutput],
        _ => [SavedFile::TestOutput, SavedFile::SetupLog],
    };
    logs.extend(preferred.into_iter().find_map(read));
    let size_of_each = size / logs.len().max(1);
    logs.iter()
        .map(|(file, log)| excerpt_of(sample, *file, log, size_of_each))
        .collect()
}

fn excerpt_of(sample: &Sample, file: SavedFile, log: &[u8], size: usize) -> (String, LogView) {
    let is_tests_own = matches!(file, SavedFile::FailedTestsLog);
    // A test's own log names it only in its last line, long after the failure.
    let names = if is_tests_own { &[][..] } else { &sample.failures };
    let find_troubles = |text: &str| Troubles::find(text, sample.outcome, names);

    let log = plain_text(log);
    let mut focus_offset = None;
    if log.len() > size {
        let offset_of = |line| log.split_inclusive('\n').take(line).map(str::len).sum();
        focus_offset = find_troubles(&log).focus.map(offset_of);
    }
    let text = excerpt::of_log(&log, focus_offset, size);
    let troubles = find_troubles(&text);
    let (id, title) = match is_tests_own {
        true => ("test-logs", "Output of the failed tests"),
        false => ("log", "Log"),
    };
    let view = LogView {
        id,
        title,
        file_name: file.name(),
        troubles: troubles.lines,
        focus: troubles.focus,
        is_quoted: is_tests_own || matches!(sample.outcome, Outcome::BuildFailed | Outcome::PatchFailed),
    };
    (text, view)
}
