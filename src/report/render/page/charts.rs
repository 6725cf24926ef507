//! The figures as bar charts, for the page's template. Every length is in percent.

use serde::Serialize;

use super::links;
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::report::analysis::{Analysis, Breakdown, Entry, Estimate, Rate, STAGES};
use crate::report::render::numbers::{interval, percent, sample_size};
use crate::report::render::tables::{self, side_by_side};

const MAX_GROUPS: usize = 30;

#[derive(Serialize)]
pub struct Charts {
    resolved: Chart,
    funnel: Chart,
    pass_at: Chart,
    breakdowns: Vec<Chart>,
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

#[derive(Default, Serialize)]
struct Bar {
    /// The position of the entry, which gives the bar its colour.
    series: usize,
    name: String,
    /// It leads to the results that the bar counts.
    link: Option<String>,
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
    parts: Vec<StackPart>,
}

#[derive(Serialize)]
struct StackPart {
    outcome: Outcome,
    count: usize,
    link: String,
}

impl Bar {
    fn of_estimate(estimate: &Estimate) -> Self {
        let length = |share: f64| format!("{:.2}", 100.0 * share);
        Self {
            length: length(estimate.value),
            interval_start: length(estimate.low),
            interval_length: length(estimate.high - estimate.low),
            value: percent(estimate.value),
            sample_size: format!("n={}", estimate.instances),
            interval: interval(estimate),
            ..Self::default()
        }
    }

    fn of_rate(rate: &Rate) -> Self {
        Self {
            sample_size: sample_size(rate),
            ..Self::of_estimate(&rate.estimate)
        }
    }
}

impl Group {
    /// Returns a group with the bar that `bar_of` makes for each entry, given its position.
    fn new(label: &str, entries: &[Entry], bar_of: impl Fn(usize, &Entry) -> Option<Bar>) -> Self {
        let mut bars = Vec::new();
        for (series, entry) in entries.iter().enumerate() {
            let Some(mut bar) = bar_of(series, entry) else { continue };
            bar.series = series;
            // The only entry's name would just be repeated on every bar.
            if entries.len() > 1 {
                bar.name = one_line(&entry.name, 100);
            }
            bars.push(bar);
        }
        Self {
            label: one_line(label, 100),
            bars,
        }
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
    Charts {
        resolved: resolved(entries),
        funnel: funnel(analysis),
        pass_at: pass_at(analysis),
        breakdowns: Vec::from_iter(analysis.breakdowns.iter().map(|each| breakdown(each, entries))),
        stacks: entries.iter().enumerate().filter_map(stack).collect(),
    }
}

fn resolved(entries: &[Entry]) -> Chart {
    let group = Group::new("", entries, |_, entry| {
        entry.figures.resolved.as_ref().map(Bar::of_rate)
    });
    let caption = "Lines are 95% intervals. Fractions count candidates, and n counts instances.";
    Chart::new("Resolved rate", caption, [group].into_iter())
}

fn funnel(analysis: &Analysis) -> Chart {
    let groups = STAGES.iter().map(|stage| {
        Group::new(stage.title, side_by_side(analysis), |position, entry| {
            let mut bar = Bar::of_rate(entry.figures.funnel[stage.key].as_ref()?);
            bar.link = Some(links::to_results_of(position, "stage", stage.key));
            Some(bar)
        })
    });
    Chart::new("Funnel", &tables::funnel_caption(analysis), groups)
}

fn pass_at(analysis: &Analysis) -> Chart {
    let groups = tables::shown_ks(analysis).into_iter().map(|k| {
        Group::new(&format!("pass@{k}"), side_by_side(analysis), |_, entry| {
            entry.figures.pass_at.get(&k).map(Bar::of_estimate)
        })
    });
    Chart::new("pass@k", tables::PASS_AT_CAPTION, groups)
}

fn breakdown(breakdown: &Breakdown, entries: &[Entry]) -> Chart {
    let groups = breakdown.groups.iter().map(|group| {
        Group::new(&group.name, entries, |_, entry| {
            group.resolved.get(&entry.name).map(Bar::of_rate)
        })
    });
    Chart::new(&format!("By {}", breakdown.title), "", groups)
}

/// Returns `None` for an entry that has no verdict at all.
fn stack((position, entry): (usize, &Entry)) -> Option<Stack> {
    if entry.figures.outcomes.is_empty() {
        return None;
    }
    let parts = entry.figures.outcomes.iter().map(|(&outcome, &count)| StackPart {
        outcome,
        count,
        link: links::to_results_of(position, "outcome", &outcome.to_string()),
    });
    Some(Stack {
        name: one_line(&entry.name, 100),
        parts: parts.collect(),
    })
}
