//! The figures as bar charts, for the page's template. Every length is in percent.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::report::analysis::{Analysis, Breakdown, Entry, Estimate, Rate, STAGES};
use crate::report::render::numbers::{interval, percent, sample_size};
use crate::report::render::tables::{self, side_by_side};

const MAX_GROUPS: usize = 30;

#[derive(Serialize)]
pub struct Charts {
    /// The names of the entries. Their positions give them their colours.
    series: Vec<String>,
    resolved: Chart,
    funnel: Chart,
    pass_at: Chart,
    breakdowns: Vec<Chart>,
    outcomes: BTreeSet<Outcome>,
    stacks: Vec<Stack>,
}

#[derive(Serialize)]
struct Chart {
    title: String,
    caption: String,
    groups: Vec<Group>,
}

/// A label with a bar for each entry.
#[derive(Serialize)]
struct Group {
    label: String,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    series: usize,
    length: String,
    interval_start: String,
    interval_length: String,
    value: String,
    sample_size: String,
    interval: String,
}

/// One entry's outcomes, as a stacked bar.
#[derive(Serialize)]
struct Stack {
    name: String,
    /// Each outcome with its count.
    parts: Vec<(Outcome, usize)>,
}

impl Bar {
    fn of_estimate(series: usize, estimate: &Estimate) -> Self {
        let length = |share: f64| format!("{:.2}", 100.0 * share);
        Self {
            series,
            length: length(estimate.value),
            interval_start: length(estimate.low),
            interval_length: length(estimate.high - estimate.low),
            value: percent(estimate.value),
            sample_size: format!("n={}", estimate.instances),
            interval: interval(estimate),
        }
    }

    fn of_rate(series: usize, rate: &Rate) -> Self {
        Self {
            sample_size: sample_size(rate),
            ..Self::of_estimate(series, &rate.estimate)
        }
    }
}

impl Group {
    fn new(label: &str, bars: impl IntoIterator<Item = Bar>) -> Self {
        Self {
            label: one_line(label, 100),
            bars: bars.into_iter().collect(),
        }
    }

    /// Returns a group with a bar for each entry that has a rate.
    fn of_rates<'a>(label: &str, entries: &'a [Entry], rate_of: impl Fn(&'a Entry) -> Option<&'a Rate>) -> Self {
        let bar = |(series, entry)| Some(Bar::of_rate(series, rate_of(entry)?));
        Self::new(label, entries.iter().enumerate().filter_map(bar))
    }
}

impl Chart {
    fn new(title: &str, caption: &str, groups: impl Iterator<Item = Group>) -> Self {
        let mut groups = Vec::from_iter(groups.filter(|group| !group.bars.is_empty()));
        let caption = match groups.len().saturating_sub(MAX_GROUPS) {
            0 => caption.to_owned(),
            more => format!("{caption} {more} more are in --analysis."),
        };
        groups.truncate(MAX_GROUPS);
        Self {
            title: one_line(title, 100),
            caption,
            groups,
        }
    }
}

pub fn all(analysis: &Analysis) -> Charts {
    let entries = side_by_side(analysis);
    let stacks = Vec::from_iter(entries.iter().map(stack));
    let parts = stacks.iter().flat_map(|stack| &stack.parts);
    Charts {
        series: entries.iter().map(|entry| one_line(&entry.name, 100)).collect(),
        resolved: resolved(entries),
        funnel: funnel(analysis),
        pass_at: pass_at(analysis),
        breakdowns: Vec::from_iter(analysis.breakdowns.iter().map(|each| breakdown(each, entries))),
        outcomes: parts.map(|(outcome, _)| *outcome).collect(),
        stacks,
    }
}

fn resolved(entries: &[Entry]) -> Chart {
    let groups = entries.iter().enumerate().map(|(series, entry)| {
        let bar = entry.figures.resolved.map(|rate| Bar::of_rate(series, &rate));
        Group::new(&entry.name, bar)
    });
    Chart::new(
        "Resolved rate",
        "Lines are 95% intervals, and n counts instances.",
        groups,
    )
}

fn funnel(analysis: &Analysis) -> Chart {
    let entries = side_by_side(analysis);
    let groups = STAGES
        .iter()
        .map(|stage| Group::of_rates(stage.title, entries, |entry| entry.figures.funnel[stage.key].as_ref()));
    Chart::new("Funnel", &tables::funnel_caption(analysis), groups)
}

fn pass_at(analysis: &Analysis) -> Chart {
    let groups = tables::shown_ks(analysis).into_iter().map(|k| {
        let entries = side_by_side(analysis).iter().enumerate();
        let bars = entries.filter_map(|(series, entry)| Some(Bar::of_estimate(series, entry.figures.pass_at.get(&k)?)));
        Group::new(&format!("pass@{k}"), bars)
    });
    Chart::new("pass@k", tables::PASS_AT_CAPTION, groups)
}

fn breakdown(breakdown: &Breakdown, entries: &[Entry]) -> Chart {
    let groups = breakdown
        .groups
        .iter()
        .map(|group| Group::of_rates(&group.name, entries, |entry| group.resolved.get(&entry.name)));
    Chart::new(&format!("By {}", breakdown.title), "", groups)
}

fn stack(entry: &Entry) -> Stack {
    Stack {
        name: one_line(&entry.name, 100),
        parts: entry.figures.outcomes.clone().into_iter().collect(),
    }
}
