//! The tables that compare entries with each other.

use super::numbers::{fraction, p_value};
use super::table::{Table, cells};
use crate::report::analysis::{Analysis, Comparison, NotCompared, Test};

pub fn tests(analysis: &Analysis) -> Option<Table> {
    let heading = cells([
        "model",
        "against",
        "instances",
        "points",
        "95% interval",
        "better",
        "worse",
        "p",
        "p (Holm)",
        "test",
    ]);
    let row = |comparison: &Comparison| {
        let difference = comparison.difference;
        let test = match comparison.test {
            Test::McnemarExact => "McNemar",
            Test::PermutationExact => "permutation",
            Test::PermutationSampled => "sampled permutation",
        };
        vec![
            comparison.second.clone(),
            comparison.first.clone(),
            difference.instances.to_string(),
            format!("{:+.1}", 100.0 * difference.value),
            format!("{:+.1} to {:+.1}", 100.0 * difference.low, 100.0 * difference.high),
            comparison.second_better.to_string(),
            comparison.first_better.to_string(),
            p_value(comparison.p),
            p_value(comparison.p_holm),
            test.into(),
        ]
    };
    let rows = analysis.comparisons.made.iter().map(row);
    let caption = "On the instances that both have a verdict for.";
    Table::new("Paired comparisons", heading, rows, caption)
}

pub fn left_out(analysis: &Analysis) -> Option<Table> {
    let row = |group: &NotCompared| {
        let count = group.entries.len();
        let which = match &group.entries[..] {
            [first, second] => format!("{first} and {second}"),
            names => format!("any two of {}", names.join(", ")),
        };
        vec![(count * (count - 1) / 2).to_string(), which, group.reason.clone()]
    };
    let rows = analysis.comparisons.left_out.iter().map(row);
    Table::new(
        "Pairs that are not compared",
        cells(["pairs", "which", "why"]),
        rows,
        "",
    )
}

pub fn differences(analysis: &Analysis, max_rows: usize) -> Option<Table> {
    let heading = cells(["instance", "model", "resolved", "against", "resolved"]);
    let rows = analysis.comparisons.made.iter().flat_map(|comparison| {
        comparison.differences.iter().map(|difference| {
            vec![
                difference.instance_id.clone(),
                comparison.second.clone(),
                fraction(difference.shares.second),
                comparison.first.clone(),
                fraction(difference.shares.first),
            ]
        })
    });
    Table::with_limit(max_rows, "Instances on which two differ", heading, rows, "")
}
