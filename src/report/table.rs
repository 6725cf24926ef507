//! The table that closes a run.

use std::time::Duration;

use super::{Summary, Tally};
use crate::base::text::one_line;
use crate::base::units::show_duration;
use crate::grade::Outcome;

pub fn closing_table(tally: &Tally) -> String {
    let mut text = String::new();
    if !tally.rows.is_empty() {
        let row = |result: &Summary| {
            let candidate = result
                .label
                .as_ref()
                .map_or_else(|| result.model.clone(), |label| format!("{} ({label})", result.model));
            let time = show_duration(Duration::from_secs_f64(result.seconds));
            let names = [one_line(&result.instance_id, 50), one_line(&candidate, 40)];
            [
                vec![result.index.to_string()],
                names.into(),
                vec![result.outcome.to_string(), time, one_line(&result.reason, 100)],
            ]
            .concat()
        };
        let heading = ["#", "instance", "candidate", "outcome", "time", "reason"]
            .map(String::from)
            .to_vec();
        text = aligned(
            &[heading]
                .into_iter()
                .chain(tally.rows.iter().map(row))
                .collect::<Vec<_>>(),
        ) + "\n";
    }
    let mut counts = tally.outcomes.clone();
    let resolved = counts.remove(&Outcome::Resolved).unwrap_or(0);
    let others: String = counts
        .iter()
        .map(|(outcome, count)| format!(", {count} {outcome}"))
        .collect();
    format!("{text}{resolved} of {} resolved{others}\n", tally.total())
}

pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
