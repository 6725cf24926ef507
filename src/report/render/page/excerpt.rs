//! Shortening a diff or a log, with a marker wherever something is left out.

use std::ops::Range;

use crate::base::text::printable;

/// A cut moves back by at most this many bytes to reach the start of a line.
const MAX_CUT_SHIFT: usize = 200;

fn gap_marker(bytes: usize) -> String {
    format!("[proofbox: {bytes} bytes are left out here]\n")
}

/// Returns the start of the line that holds `offset`, or `offset` itself if that is too far back.
fn cut_point(bytes: &[u8], offset: usize) -> usize {
    let earliest = offset.saturating_sub(MAX_CUT_SHIFT);
    match memchr::memrchr(b'\n', &bytes[earliest..offset]) {
        Some(newline) => earliest + newline + 1,
        None if earliest == 0 => 0,
        None => offset,
    }
}

fn readable(text: &str) -> String {
    printable(&text.replace("\r\n", "\n"))
}

/// Returns at most the first `size` bytes of `diff`.
pub fn of_diff(diff: &str, size: usize) -> String {
    if diff.len() <= size {
        return readable(diff);
    }
    let end = cut_point(diff.as_bytes(), size);
    let start = String::from_utf8_lossy(&diff.as_bytes()[..end]);
    format!("{}\n{}", readable(start.trim_end()), gap_marker(diff.len() - end))
}

/// Returns about `size` bytes of `log`: its start, its end, and what surrounds the byte at `focus`.
pub fn of_log(log: &str, focus: Option<usize>, size: usize) -> String {
    if log.len() <= size {
        return readable(log);
    }
    let log = log.as_bytes();
    let mut text = String::new();
    let mut shown_up_to = 0;
    for part in parts_to_show(log.len(), focus, size) {
        let start = cut_point(log, part.start).max(shown_up_to);
        let end = if part.end == log.len() {
            part.end
        } else {
            cut_point(log, part.end).max(start)
        };
        if start > shown_up_to {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += &gap_marker(start - shown_up_to);
        }
        text += &readable(&String::from_utf8_lossy(&log[start..end]));
        shown_up_to = end;
    }
    text
}

/// Divides `size` among the head, the focus and the tail of a log. The parts are in order, and may overlap.
fn parts_to_show(log_length: usize, focus: Option<usize>, size: usize) -> Vec<Range<usize>> {
    let head = 0..size / 8;
    let middle = focus.map(|focus| focus.saturating_sub(size / 8)..(focus + size / 4).min(log_length));
    let tail_length = size * 7 / 8 - middle.as_ref().map_or(0, Range::len);
    let mut parts = vec![head, log_length - tail_length..log_length];
    parts.extend(middle);
    parts.sort_by_key(|part| part.start);
    parts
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
            let text = of_log(&log, log.find('!'), 2000);
            prop_assert!(text.contains('!') && text.ends_with('$') && text.len() < 2600);
            let gaps = Vec::from_iter(text.lines().filter_map(|line| line.split(' ').nth(1)?.parse::<usize>().ok()));
            let shown = text.len() - gaps.iter().map(|bytes| gap_marker(*bytes).len()).sum::<usize>();
            // A line that is cut gains a newline.
            let counted = shown + gaps.iter().sum::<usize>();
            prop_assert!((log.len()..=log.len() + gaps.len()).contains(&counted));
        }
    }
}
