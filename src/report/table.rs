//! Plain-text tables, and the one that closes a run.

use std::fmt::Write;
use std::time::Duration;

use super::tally::{Summary, Tally};
use crate::base::text::one_line;
use crate::base::units::show_duration;
use crate::benchmark::Outcome;

/// Returns a row for each result, if there are few, and a line of totals.
pub fn closing_table(tally: &Tally) -> String {
    if tally.rows.is_empty() {
        return totals(tally);
    }
    let heading = ["#", "instance", "candidate", "outcome", "time", "reason"];
    let mut rows = vec![heading.map(String::from).to_vec()];
    rows.extend(tally.rows.iter().map(cells));
    format!("{}\n{}", aligned(&rows), totals(tally))
}

fn cells(result: &Summary) -> Vec<String> {
    let candidate = match &result.label {
        Some(label) => format!("{} ({label})", result.model),
        None => result.model.clone(),
    };
    vec![
        result.index.to_string(),
        one_line(&result.instance_id, 50),
        one_line(&candidate, 40),
        result.outcome.to_string(),
        show_duration(Duration::from_secs_f64(result.seconds)),
        one_line(&result.reason, 100),
    ]
}

fn totals(tally: &Tally) -> String {
    let mut counts = tally.outcomes.clone();
    let resolved = counts.remove(&Outcome::Resolved).unwrap_or(0);
    let mut line = format!("{resolved} of {} resolved", tally.total());
    if tally.resolved_by_benchmark != resolved {
        let _ = write!(line, " ({} by the benchmark's own rules)", tally.resolved_by_benchmark);
    }
    for (outcome, count) in counts {
        let _ = write!(line, ", {count} {outcome}");
    }
    line + "\n"
}

/// Returns `rows` as lines, with each column padded to its widest cell. Every row needs as many cells as the first.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let mut text = String::new();
    for row in rows {
        let padded = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        text += padded.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}
