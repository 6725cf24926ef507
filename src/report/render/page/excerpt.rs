//! Shortening a diff or a log, and saying so where it is cut.

use crate::base::text::printable;
use crate::testlog::plain_text;

fn gap(bytes: usize) -> String {
    format!("[proofbox: {bytes} bytes are left out here]\n")
}

/// The nearest start of a line within a few hundred bytes before `at`.
fn line_start(bytes: &[u8], at: usize) -> usize {
    let from = at.saturating_sub(200);
    memchr::memrchr(b'\n', &bytes[from..at]).map_or(if from == 0 { 0 } else { at }, |newline| from + newline + 1)
}

fn readable(text: &str) -> String {
    printable(&text.replace("\r\n", "\n"))
}

/// Its first `room` bytes.
pub fn of_diff(diff: &str, room: usize) -> String {
    if diff.len() <= room {
        return readable(diff);
    }
    let end = line_start(diff.as_bytes(), room);
    format!(
        "{}\n{}",
        readable(String::from_utf8_lossy(&diff.as_bytes()[..end]).trim_end()),
        gap(diff.len() - end)
    )
}

/// About `room` bytes: the start, the end, and what surrounds the byte at `focus`.
pub fn of_log(log: &[u8], focus: Option<usize>, room: usize) -> String {
    if log.len() <= room {
        return readable(&plain_text(log));
    }
    let around = focus.map(|focus| focus.saturating_sub(room / 8)..(focus + room / 4).min(log.len()));
    let tail = room * 7 / 8 - around.as_ref().map_or(0, |around| around.len());
    let mut parts = Vec::from_iter([0..room / 8, log.len() - tail..log.len()].into_iter().chain(around));
    parts.sort_by_key(|part| part.start);
    let (mut text, mut shown) = (String::new(), 0);
    for part in parts {
        let start = line_start(log, part.start).max(shown);
        let end = if part.end == log.len() {
            part.end
        } else {
            line_start(log, part.end)
        }
        .max(start);
        if start > shown {
            text += if text.is_empty() || text.ends_with('\n') {
                ""
            } else {
                "\n"
            };
            text += &gap(start - shown);
        }
        text += &readable(&plain_text(&log[start..end]));
        shown = end;
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn every_byte_is_shown_or_counted(lengths in prop::collection::vec(0..500usize, 1..40), at in 0..40usize) {
            let mut lines = Vec::from_iter(lengths.iter().map(|length| "#".repeat(*length)));
            lines.insert(at % lines.len(), "!".into());
            let log = lines.join("\n") + "\n$";
            let text = of_log(log.as_bytes(), log.find('!'), 2000);
            prop_assert!(text.contains('!') && text.ends_with('$') && text.len() < 2600);
            let gaps = Vec::from_iter(text.lines().filter_map(|line| line.split(' ').nth(1)?.parse::<usize>().ok()));
            let shown = text.len() - gaps.iter().map(|bytes| gap(*bytes).len()).sum::<usize>();
            // A line that is cut gains a newline.
            let counted = shown + gaps.iter().sum::<usize>();
            prop_assert!((log.len()..=log.len() + gaps.len()).contains(&counted));
        }
    }
}
