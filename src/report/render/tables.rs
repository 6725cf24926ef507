//! An analysis as tables of plain text, which the terminal, Markdown and the page share.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::numbers::{dollars, interval, p_value, percent, sample_size};
use crate::base::text::one_line;
use crate::report::analysis::{Analysis, Comparison, Entry, Estimate, Rate, STAGES, Test};

const MAX_ROWS: usize = 50;
/// At most this many entries are shown side by side.
const MAX_COLUMNS: usize = 8;
const UNKNOWN: &str = "-";

pub const PASS_AT_CAPTION: &str =
    "Each is over the n instances with at least k candidates, so only those of equal n compare.";

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    /// The first row is the heading. Each cell is one printable line.
    pub rows: Vec<Vec<String>>,
    pub caption: String,
}

impl Table {
    /// Returns a table with at most `MAX_ROWS` of `body`, or `None` if `body` is empty.
    fn new(title: &str, heading: Vec<String>, body: impl Iterator<Item = Vec<String>>, caption: &str) -> Option<Self> {
        let body = Vec::from_iter(body);
        if body.is_empty() {
            return None;
        }
        let caption = match body.len().saturating_sub(MAX_ROWS) {
            0 => caption.to_owned(),
            more => format!("{caption} {more} more rows are in --analysis."),
        };
        let mut rows = vec![heading];
        rows.extend(body.into_iter().take(MAX_ROWS));
        for cell in rows.iter_mut().flatten() {
            *cell = one_line(cell, 300);
        }
        Some(Self {
            title: one_line(title, 100),
            rows,
            caption: caption.trim().to_owned(),
        })
    }
}

fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}

fn rate_cell(rate: Option<&Rate>) -> String {
    match rate {
        Some(rate) => format!("{} ({})", percent(rate.estimate.value), sample_size(rate)),
        None => UNKNOWN.into(),
    }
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

/// Returns every table that has rows, in reading order.
pub fn all(analysis: &Analysis) -> Vec<Table> {
    let tables = [
        resolved(analysis),
        comparisons(analysis),
        pass_at(analysis),
        funnel(analysis),
        outcomes(analysis),
        costs(analysis),
        breakdowns(analysis),
        faults(analysis),
    ];
    tables.into_iter().flatten().collect()
}

pub fn resolved(analysis: &Analysis) -> Option<Table> {
    let heading = cells([
        "model",
        "rate",
        "95% interval",
        "instances",
        "candidates",
        "our faults",
        "not submitted",
        "official",
    ]);
    let row = |Entry { name, figures, .. }: &Entry| {
        let of_rate = |show: fn(&Rate) -> String| figures.resolved.as_ref().map_or(UNKNOWN.into(), show);
        let official = &figures.official;
        let mut official_count = format!("{}/{}", official.resolved, official.instances);
        if official.resolved_as_graded != official.resolved {
            official_count += &format!(" (strict: {})", official.resolved_as_graded);
        }
        vec![
            name.clone(),
            of_rate(|rate| percent(rate.estimate.value)),
            of_rate(|rate| interval(&rate.estimate)),
            of_rate(|rate| rate.estimate.instances.to_string()),
            of_rate(|rate| format!("{}/{}", rate.hits, rate.candidates)),
            figures.faults.to_string(),
            official.not_submitted.to_string(),
            official_count,
        ]
    };
    let caption = "A rate is a mean over instances with a verdict. Official: each one's last candidate by the benchmark's rules, out of all rows.";
    Table::new("Resolved", heading, analysis.entries.iter().map(row), caption)
}

pub fn comparisons(analysis: &Analysis) -> Option<Table> {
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
    let rows = analysis.comparisons.iter().map(row);
    let caption = "On the instances that both have a verdict for.";
    Table::new("Paired comparisons", heading, rows, caption)
}

/// Returns the values of k to show pass@k for. There are none if only pass@1 is known, which is the resolved rate.
pub fn shown_ks(analysis: &Analysis) -> BTreeSet<usize> {
    let entries = side_by_side(analysis).iter();
    let ks = BTreeSet::from_iter(entries.flat_map(|entry| entry.figures.pass_at.keys().copied()));
    if ks.iter().eq(&[1]) { BTreeSet::new() } else { ks }
}

fn pass_at(analysis: &Analysis) -> Option<Table> {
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
    let caption = "Each stage is out of all candidates: a patch can pass without touching gold's places.";
    match analysis.entries.len() {
        ..=MAX_COLUMNS => caption.into(),
        all => format!("{caption} Only {MAX_COLUMNS} of {all} models stand side by side; all are in --analysis."),
    }
}

fn funnel(analysis: &Analysis) -> Option<Table> {
    let rows = STAGES.iter().map(|stage| {
        row_across(analysis, &[stage.title], |entry| {
            rate_cell(entry.figures.funnel[stage.key].as_ref())
        })
    });
    let heading = heading_across(analysis, &["stage"]);
    Table::new("Funnel", heading, rows, &funnel_caption(analysis))
}

fn outcomes(analysis: &Analysis) -> Option<Table> {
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

/// Returns all breakdowns as one table. The limit on rows applies to each breakdown, not to the table.
fn breakdowns(analysis: &Analysis) -> Option<Table> {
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

/// Returns the table of `infra_error` results, in which equal ones are counted together.
pub fn faults(analysis: &Analysis) -> Option<Table> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (entry, sample) in analysis.candidates().filter(|(_, sample)| !sample.has_verdict()) {
        let key = [&entry.name, &sample.instance_id, &sample.reason];
        *counts.entry(key).or_default() += 1;
    }
    let heading = cells(["model", "instance", "candidates", "reason"]);
    let rows = counts
        .into_iter()
        .map(|([name, id, reason], count)| cells([name, id, &count.to_string(), reason]));
    let caption = "These have no verdict and are in no rate. Grade them again.";
    Table::new("Faults of ours", heading, rows, caption)
}
