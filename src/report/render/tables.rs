//! An analysis as tables of plain words, which the terminal, Markdown and the page share.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::base::text::one_line;
use crate::report::analysis::{Analysis, Breakdown, Comparison, Entry, Estimate, Rate, STAGES, Test};

const MOST_ROWS: usize = 50;
/// Of entries that stand side by side.
pub const MOST_COLUMNS: usize = 8;
const NOTHING: &str = "-";

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    /// The first is the heading. Each cell is one printable line.
    pub rows: Vec<Vec<String>>,
    pub caption: String,
}

impl Table {
    /// `None` without rows.
    fn new(title: &str, heading: Vec<String>, rows: impl Iterator<Item = Vec<String>>, caption: &str) -> Option<Self> {
        let mut rows = Vec::from_iter([heading].into_iter().chain(rows));
        let caption = match rows.len().saturating_sub(1 + MOST_ROWS) {
            0 => caption.to_owned(),
            more => format!("{caption} {more} more rows are in --analysis.")
                .trim()
                .to_owned(),
        };
        rows.truncate(1 + MOST_ROWS);
        rows.iter_mut().flatten().for_each(|cell| *cell = one_line(cell, 300));
        (rows.len() > 1).then(|| Self {
            title: one_line(title, 100),
            rows,
            caption,
        })
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

/// Never 0 or 100 by rounding.
fn points(share: f64) -> String {
    let points = 100.0 * share;
    format!(
        "{:.1}",
        if share > 0.0 && share < 1.0 {
            points.clamp(0.1, 99.9)
        } else {
            points
        }
    )
}

pub fn percent(share: f64) -> String {
    points(share) + "%"
}

pub fn interval(estimate: &Estimate) -> String {
    format!("{} to {}", points(estimate.low), points(estimate.high))
}

/// The count of candidates where it gives the rate; else how many instances the rate is a mean of.
pub fn basis(
    Rate {
        estimate,
        hits,
        candidates,
    }: &Rate,
) -> String {
    if estimate.instances == *candidates {
        format!("{hits}/{candidates}")
    } else {
        format!("n={}", estimate.instances)
    }
}

fn rate(rate: Option<&Rate>) -> String {
    rate.map_or(NOTHING.into(), |rate| {
        format!("{} ({})", percent(rate.estimate.value), basis(rate))
    })
}

fn dollars(amount: f64) -> String {
    format!("${amount:.*}", if amount > 0.0 && amount < 1.0 { 4 } else { 2 })
}

pub fn side_by_side(analysis: &Analysis) -> &[Entry] {
    &analysis.entries[..analysis.entries.len().min(MOST_COLUMNS)]
}

fn with_names(first: &str, entries: &[Entry]) -> Vec<String> {
    [first]
        .into_iter()
        .chain(entries.iter().map(|entry| entry.name.as_str()))
        .map(String::from)
        .collect()
}

/// In the order in which they are read.
pub fn all(analysis: &Analysis) -> Vec<Table> {
    [
        resolved,
        comparisons,
        pass_at,
        funnel,
        outcomes,
        costs,
        breakdowns,
        faults,
    ]
    .into_iter()
    .filter_map(|table| table(analysis))
    .collect()
}

pub fn resolved(analysis: &Analysis) -> Option<Table> {
    let row = |Entry { name, figures, .. }: &Entry| {
        let known = |show: fn(&Rate) -> String| figures.resolved.as_ref().map_or(NOTHING.into(), show);
        let official = &figures.official;
        vec![
            name.clone(),
            known(|rate| percent(rate.estimate.value)),
            known(|rate| interval(&rate.estimate)),
            known(|rate| rate.estimate.instances.to_string()),
            known(|rate| format!("{}/{}", rate.hits, rate.candidates)),
            figures.faults.to_string(),
            official.not_submitted.to_string(),
            format!("{}/{}", official.resolved, official.instances),
        ]
    };
    Table::new(
        "Resolved",
        words([
            "model",
            "rate",
            "95% interval",
            "instances",
            "candidates",
            "our faults",
            "not submitted",
            "official",
        ]),
        analysis.entries.iter().map(row),
        "A rate is a mean over instances with a verdict. Official: each one's last candidate, out of all rows.",
    )
}

pub fn comparisons(analysis: &Analysis) -> Option<Table> {
    let chance = |p: f64| {
        if p < 0.0001 {
            "under 0.0001".into()
        } else {
            format!("{p:.4}")
        }
    };
    let row = |it: &Comparison| {
        let Estimate {
            value,
            low,
            high,
            instances,
        } = it.difference;
        let test = match it.test {
            Test::McnemarExact => "McNemar",
            Test::PermutationExact => "permutation",
            Test::PermutationSampled => "sampled permutation",
        };
        vec![
            it.second.clone(),
            it.first.clone(),
            instances.to_string(),
            format!("{:+.1}", 100.0 * value),
            format!("{:+.1} to {:+.1}", 100.0 * low, 100.0 * high),
            it.second_better.to_string(),
            it.first_better.to_string(),
            chance(it.p),
            chance(it.p_holm),
            test.into(),
        ]
    };
    Table::new(
        "Paired comparisons",
        words([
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
        ]),
        analysis.comparisons.iter().map(row),
        "On the instances that both have a verdict for.",
    )
}

/// Empty where pass@1, the resolved rate, is all that there is.
pub fn ks(analysis: &Analysis) -> BTreeSet<usize> {
    let ks = BTreeSet::from_iter(
        side_by_side(analysis)
            .iter()
            .flat_map(|entry| entry.figures.pass_at.keys().copied()),
    );
    if ks.iter().eq(&[1]) { BTreeSet::new() } else { ks }
}

pub const PASS_AT_CAPTION: &str =
    "Each is over the n instances with at least k candidates, so only those of equal n compare.";

fn pass_at(analysis: &Analysis) -> Option<Table> {
    let entries = side_by_side(analysis);
    let row = |k: usize| {
        let show = |it: &Estimate| format!("{} ({}, n={})", percent(it.value), interval(it), it.instances);
        let cells = entries
            .iter()
            .map(|entry| entry.figures.pass_at.get(&k).map_or(NOTHING.into(), show));
        [format!("pass@{k}")].into_iter().chain(cells).collect()
    };
    Table::new(
        "pass@k",
        with_names("k", entries),
        ks(analysis).into_iter().map(row),
        PASS_AT_CAPTION,
    )
}

pub fn funnel_caption(analysis: &Analysis) -> String {
    let caption = "Each stage is out of all candidates: a patch can pass without touching gold's places.";
    match analysis.entries.len() {
        ..=MOST_COLUMNS => caption.into(),
        all => format!("{caption} Only {MOST_COLUMNS} of {all} models stand side by side; all are in --analysis."),
    }
}

fn funnel(analysis: &Analysis) -> Option<Table> {
    let entries = side_by_side(analysis);
    let rows = STAGES.iter().map(|stage| {
        let cells = entries
            .iter()
            .map(|entry| rate(entry.figures.funnel[stage.key].as_ref()));
        [stage.title.into()].into_iter().chain(cells).collect()
    });
    Table::new("Funnel", with_names("stage", entries), rows, &funnel_caption(analysis))
}

fn outcomes(analysis: &Analysis) -> Option<Table> {
    let entries = side_by_side(analysis);
    let seen = BTreeSet::from_iter(entries.iter().flat_map(|entry| entry.figures.outcomes.keys()));
    let rows = seen.into_iter().map(|outcome| {
        let cells = entries
            .iter()
            .map(|entry| entry.figures.outcomes.get(outcome).unwrap_or(&0).to_string());
        [outcome.to_string()].into_iter().chain(cells).collect()
    });
    Table::new("Outcomes", with_names("candidates", entries), rows, "")
}

pub fn costs(analysis: &Analysis) -> Option<Table> {
    let row = |entry: &Entry| {
        let cost = entry.figures.cost.as_ref()?;
        Some(vec![
            entry.name.clone(),
            format!("{}/{}", cost.candidates, entry.candidates.len()),
            dollars(cost.total),
            dollars(cost.per_candidate),
            cost.per_resolved.map_or(NOTHING.into(), dollars),
        ])
    };
    let heading = words(["model", "known for", "total", "per candidate", "per resolved"]);
    Table::new("Cost", heading, analysis.entries.iter().filter_map(row), "")
}

/// As one table, in which each has its own limit of rows.
fn breakdowns(analysis: &Analysis) -> Option<Table> {
    let entries = side_by_side(analysis);
    let table = |Breakdown { title, groups, .. }: &Breakdown| {
        let rows = groups.iter().enumerate().map(|(at, group)| {
            let cells = entries.iter().map(|entry| rate(group.resolved.get(&entry.name)));
            words([if at == 0 { title } else { "" }, &group.name])
                .into_iter()
                .chain(cells)
                .collect()
        });
        Table::new(
            "Resolved, broken down",
            [words(["by"]), with_names("group", entries)].concat(),
            rows,
            "",
        )
    };
    analysis.breakdowns.iter().filter_map(table).reduce(|mut all, next| {
        all.rows.extend(next.rows.into_iter().skip(1));
        if !next.caption.is_empty() {
            all.caption = format!("Only {MOST_ROWS} groups of each are shown; all are in --analysis.");
        }
        all
    })
}

pub fn faults(analysis: &Analysis) -> Option<Table> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (entry, sample) in analysis.candidates().filter(|(_, sample)| sample.resolved.is_none()) {
        *counts
            .entry([&entry.name, &sample.instance_id, &sample.reason])
            .or_default() += 1;
    }
    let rows = counts
        .into_iter()
        .map(|([name, id, reason], count)| words([name, id, &count.to_string(), reason]));
    let caption = "These have no verdict and are in no rate. Grade them again.";
    Table::new(
        "Faults of ours",
        words(["model", "instance", "candidates", "reason"]),
        rows,
        caption,
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_never_claims_none_or_all() {
        assert_eq!(
            [0.0, 0.0001, 0.4567, 0.9999, 1.0].map(super::percent),
            ["0.0%", "0.1%", "45.7%", "99.9%", "100.0%"]
        );
    }
}
