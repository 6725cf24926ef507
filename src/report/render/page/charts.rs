//! The figures as bars, with every length in percent.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::text::one_line;
use crate::report::analysis::{Analysis, Entry, Estimate, Rate, STAGES};
use crate::report::render::tables::{self, basis, interval, percent, side_by_side};

const MOST_GROUPS: usize = 30;

#[derive(Serialize)]
pub struct Charts {
    /// The entries, whose positions give their colours.
    series: Vec<String>,
    resolved: Chart,
    funnel: Chart,
    pass_at: Chart,
    breakdowns: Vec<Chart>,
    outcomes: BTreeSet<crate::grade::Outcome>,
    stacks: Vec<Stack>,
}

#[derive(Serialize)]
struct Chart {
    title: String,
    caption: String,
    /// Each label with its bars.
    groups: Vec<(String, Vec<Bar>)>,
}

#[derive(Serialize)]
struct Bar {
    series: usize,
    length: String,
    low: String,
    span: String,
    value: String,
    basis: String,
    interval: String,
}

#[derive(Serialize)]
struct Stack {
    name: String,
    /// Each outcome with its count.
    parts: Vec<(String, usize)>,
}

/// An estimate, and what it rests on.
type Shown = Option<(Estimate, String)>;

fn shown(rate: Option<&Rate>) -> Shown {
    rate.map(|rate| (rate.estimate, basis(rate)))
}

fn group(label: &str, entries: &[Entry], of: impl Fn(&Entry) -> Shown) -> (String, Vec<Bar>) {
    let bar = |(series, entry)| {
        let (estimate, basis) = of(entry)?;
        let Estimate { value, low, high, .. } = estimate;
        let [length, low, span] = [value, low, high - low].map(|share| format!("{:.2}", 100.0 * share));
        Some(Bar {
            series,
            length,
            low,
            span,
            value: percent(value),
            basis,
            interval: interval(&estimate),
        })
    };
    (
        one_line(label, 100),
        entries.iter().enumerate().filter_map(bar).collect(),
    )
}

fn chart(title: &str, caption: &str, groups: impl Iterator<Item = (String, Vec<Bar>)>) -> Chart {
    let mut groups = Vec::from_iter(groups.filter(|(_, bars)| !bars.is_empty()));
    let caption = match groups.len().saturating_sub(MOST_GROUPS) {
        0 => caption.to_owned(),
        more => format!("{caption} {more} more are in --analysis."),
    };
    groups.truncate(MOST_GROUPS);
    Chart {
        title: one_line(title, 100),
        caption,
        groups,
    }
}

pub fn all(analysis: &Analysis) -> Charts {
    let entries = side_by_side(analysis);
    let resolved = entries.iter().map(|own| {
        group(&own.name, entries, |entry| {
            shown(entry.figures.resolved.as_ref()).filter(|_| entry.name == own.name)
        })
    });
    let funnel = STAGES
        .iter()
        .map(|stage| group(stage.title, entries, |it| shown(it.figures.funnel[stage.key].as_ref())));
    let pass_at = tables::ks(analysis).into_iter().map(|k| {
        let of = |entry: &Entry| {
            entry
                .figures
                .pass_at
                .get(&k)
                .map(|it| (*it, format!("n={}", it.instances)))
        };
        group(&format!("pass@{k}"), entries, of)
    });
    let breakdowns = analysis.breakdowns.iter().map(|breakdown| {
        let groups = breakdown
            .groups
            .iter()
            .map(|it| group(&it.name, entries, |entry| shown(it.resolved.get(&entry.name))));
        chart(&format!("By {}", breakdown.title), "", groups)
    });
    let stack = |entry: &Entry| Stack {
        name: one_line(&entry.name, 100),
        parts: entry
            .figures
            .outcomes
            .iter()
            .map(|(outcome, count)| (outcome.to_string(), *count))
            .collect(),
    };
    Charts {
        series: entries.iter().map(|entry| one_line(&entry.name, 100)).collect(),
        resolved: chart(
            "Resolved rate",
            "Lines are 95% intervals, and n counts instances.",
            resolved,
        ),
        funnel: chart("Funnel", &tables::funnel_caption(analysis), funnel),
        pass_at: chart("pass@k", tables::PASS_AT_CAPTION, pass_at),
        breakdowns: breakdowns.collect(),
        outcomes: entries
            .iter()
            .flat_map(|entry| entry.figures.outcomes.keys().copied())
            .collect(),
        stacks: entries.iter().map(stack).collect(),
    }
}
