//! The tables of each entry's figures.

use std::collections::BTreeSet;

use super::numbers::{dollars, duration, interval, percent, sample_size};
use super::table::{MAX_ROWS, Table, UNKNOWN, cells};
use crate::report::analysis::{Analysis, Entry, Estimate, ModelTotal, Official, Rate, STAGES};

/// At most this many entries are shown side by side.
const MAX_COLUMNS: usize = 8;

pub const PASS_AT_CAPTION: &str =
    "Each is over the n instances with at least k candidates, so only those of equal n compare.";

fn rate_cell(rate: Option<&Rate>) -> String {
    match rate {
        Some(rate) => format!("{} ({})", percent(rate.estimate.value), sample_size(rate)),
        None => UNKNOWN.into(),
    }
}

fn official_cell(official: &Official) -> String {
    let mut cell = format!("{}/{}", official.resolved, official.instances);
    if official.resolved_as_graded != official.resolved {
        cell += &format!(" (strict: {})", official.resolved_as_graded);
    }
    cell
}

/// Returns the entries that get a column or a bar of their own.
pub fn side_by_side(analysis: &Analysis) -> &[Entry] {
    &analysis.entries[..analysis.entries.len().min(MAX_COLUMNS)]
}

/// Returns a row of `labels`, followed by a cell for each entry that is shown side by side.
fn row_across(analysis: &Analysis, labels: &[&str], cell: impl Fn(&Entry) -> String) -> Vec<String> {
    let labels = labels.iter().map(|label| (*label).to_owned());
    labels.chain(side_by_side(analysis).iter().map(cell)).collect()
}

fn heading_across(analysis: &Analysis, labels: &[&str]) -> Vec<String> {
    row_across(analysis, labels, |entry| entry.name.clone())
}

pub fn resolved(analysis: &Analysis) -> Option<Table> {
    let heading = cells([
        "model",
        "rate",
        "95% interval",
        "instances",
        "candidates",
        "infra_error",
        "not submitted",
        "official",
    ]);
    let row = |Entry { name, figures, .. }: &Entry| {
        let of_rate = |show: fn(&Rate) -> String| figures.resolved.as_ref().map_or(UNKNOWN.into(), show);
        let official = &figures.official;
        vec![
            name.clone(),
            of_rate(|rate| percent(rate.estimate.value)),
            of_rate(|rate| interval(&rate.estimate)),
            of_rate(|rate| rate.estimate.instances.to_string()),
            of_rate(|rate| format!("{}/{}", rate.hits, rate.candidates)),
            figures.faults.to_string(),
            official.not_submitted.to_string(),
            official_cell(official),
        ]
    };
    let caption = "A rate is a mean over instances with a verdict. An instance with no candidate is not submitted.\n\
                   Official counts each instance's last candidate by the benchmark's own rules, out of all instances.";
    Table::new("Resolved", heading, analysis.entries.iter().map(row), caption)
}

pub fn totals(analysis: &Analysis) -> Option<Table> {
    let heading = cells(["model", "rate", "95% interval", "official", "sums"]);
    let row = |total: &ModelTotal| {
        vec![
            total.model.clone(),
            rate_cell(total.resolved.as_ref()),
            total.resolved.map_or(UNKNOWN.into(), |rate| interval(&rate.estimate)),
            total.official.as_ref().map_or(UNKNOWN.into(), official_cell),
            total.entries.join(", "),
        ]
    };
    let caption = "Every instance weighs the same. One that runs share counts once, and leaves no official total.";
    let rows = analysis.totals.iter().map(row);
    Table::new("Totals over several datasets", heading, rows, caption)
}

/// Returns the values of k to show pass@k for. There are none if only pass@1 is known, which is the resolved rate.
pub fn shown_ks(analysis: &Analysis) -> BTreeSet<usize> {
    let entries = side_by_side(analysis).iter();
    let ks = BTreeSet::from_iter(entries.flat_map(|entry| entry.figures.pass_at.keys().copied()));
    if ks.iter().eq(&[1]) { BTreeSet::new() } else { ks }
}

pub fn pass_at(analysis: &Analysis) -> Option<Table> {
    let cell = |estimate: &Estimate| {
        let value = percent(estimate.value);
        format!("{value} ({}, n={})", interval(estimate), estimate.instances)
    };
    let rows = shown_ks(analysis).into_iter().map(|k| {
        row_across(analysis, &[&format!("pass@{k}")], |entry| {
            entry.figures.pass_at.get(&k).map_or(UNKNOWN.into(), cell)
        })
    });
    Table::new("pass@k", heading_across(analysis, &["k"]), rows, PASS_AT_CAPTION)
}

pub fn funnel_caption(analysis: &Analysis) -> String {
    let caption = "A percentage is a mean over instances, and a fraction counts candidates.\n\
                   A patch is localised if it touches what the gold patch does. No stage needs the one before.";
    match analysis.entries.len() {
        ..=MAX_COLUMNS => caption.into(),
        all => format!("{caption} Only {MAX_COLUMNS} of {all} models stand side by side; all are in --analysis."),
    }
}

pub fn funnel(analysis: &Analysis) -> Option<Table> {
    let rows = STAGES.iter().map(|stage| {
        row_across(analysis, &[stage.title], |entry| {
            rate_cell(entry.figures.funnel[stage.key].as_ref())
        })
    });
    let heading = heading_across(analysis, &["stage"]);
    Table::new("Funnel", heading, rows, &funnel_caption(analysis))
}

pub fn outcomes(analysis: &Analysis) -> Option<Table> {
    let entries = side_by_side(analysis).iter();
    let seen = BTreeSet::from_iter(entries.flat_map(|entry| entry.figures.outcomes.keys()));
    let rows = seen.into_iter().map(|outcome| {
        row_across(analysis, &[&outcome.to_string()], |entry| {
            entry.figures.outcomes.get(outcome).unwrap_or(&0).to_string()
        })
    });
    Table::new("Outcomes", heading_across(analysis, &["candidates"]), rows, "")
}

pub fn costs(analysis: &Analysis) -> Option<Table> {
    let heading = cells(["model", "known for", "total", "per candidate", "per resolved"]);
    let row = |entry: &Entry| {
        let cost = entry.figures.cost.as_ref()?;
        Some(vec![
            entry.name.clone(),
            format!("{}/{}", cost.candidates, entry.candidates.len()),
            dollars(cost.total),
            dollars(cost.per_candidate),
            cost.per_resolved.map_or(UNKNOWN.into(), dollars),
        ])
    };
    Table::new("Cost", heading, analysis.entries.iter().filter_map(row), "")
}

/// An entry has no row if its results hold no times, as those from another harness's logs do not.
pub fn cpu(analysis: &Analysis) -> Option<Table> {
    let heading = cells(["model", "spent", "per candidate", "saved by reuse", "stored results"]);
    let row = |entry: &Entry| {
        let cpu = &entry.figures.cpu;
        let from_scratch = cpu.spent + cpu.saved;
        if from_scratch == 0.0 {
            return None;
        }
        let count = entry.candidates.len();
        let stored = entry.candidates.iter().filter(|sample| sample.is_from_store).count();
        Some(vec![
            entry.name.clone(),
            duration(cpu.spent),
            duration(cpu.spent / count as f64),
            format!("{} ({})", duration(cpu.saved), percent(cpu.saved / from_scratch)),
            format!("{stored}/{count}"),
        ])
    };
    let caption = "Saved is what the reused work took when it first ran. Preparing and reference runs are in neither.";
    Table::new("CPU time", heading, analysis.entries.iter().filter_map(row), caption)
}

/// Returns all breakdowns as one table. The limit on rows applies to each breakdown, not to the table.
pub fn breakdowns(analysis: &Analysis) -> Option<Table> {
    let mut tables = analysis.breakdowns.iter().filter_map(|breakdown| {
        let rows = breakdown.groups.iter().enumerate().map(|(index, group)| {
            let title = if index == 0 { &breakdown.title } else { "" };
            row_across(analysis, &[title, &group.name], |entry| {
                rate_cell(group.resolved.get(&entry.name))
            })
        });
        let heading = heading_across(analysis, &["by", "group"]);
        Table::new("Resolved, broken down", heading, rows, "")
    });
    let mut joined = tables.next()?;
    for table in tables {
        joined.rows.extend(table.rows.into_iter().skip(1));
    }
    if analysis
        .breakdowns
        .iter()
        .any(|breakdown| breakdown.groups.len() > MAX_ROWS)
    {
        joined.caption = format!("Only {MAX_ROWS} groups of each are shown; all are in --analysis.");
    }
    Some(joined)
}
