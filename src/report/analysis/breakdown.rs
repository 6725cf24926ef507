//! The resolved rate among instances or candidates of each kind.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::Entry;
use super::figures::Rate;
use super::row::Row;
use super::sample::Sample;
use crate::base::version;

const UNKNOWN: &str = "(unknown)";
/// The difficulties of SWE-bench Verified and of Multi-SWE-bench, easiest first.
const DIFFICULTIES: [&str; 7] = [
    "<15 min fix",
    "easy",
    "15 min - 1 hour",
    "medium",
    "1-4 hours",
    "hard",
    ">4 hours",
];
// Counts are grouped into ranges, which begin at these values.
const WORD_RANGES: [usize; 5] = [1, 100, 200, 500, 1000];
const LINE_RANGES: [usize; 6] = [0, 1, 6, 21, 51, 201];
const FILE_RANGES: [usize; 5] = [0, 1, 2, 3, 6];

#[derive(Serialize)]
pub struct Breakdown {
    pub by: String,
    pub title: String,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
pub struct Group {
    pub name: String,
    /// The rate of each entry that has a verdict in this group, by the entry's name.
    pub resolved: BTreeMap<String, Rate>,
}

/// Names a group. Groups are sorted by rank, and then by name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Label {
    rank: usize,
    name: String,
}

/// A way to put candidates into groups.
struct Grouping {
    key: &'static str,
    title: &'static str,
    /// Returns the groups that a candidate is in: none if that is unknown, and several if a column holds a list.
    labels: fn(Option<&Row>, &Sample) -> Vec<Label>,
}

const DEFAULT_GROUPINGS: [Grouping; 9] = [
    Grouping {
        key: "project",
        title: "project",
        labels: |row, _| by_name(row.map(|row| row.repo.clone())),
    },
    Grouping {
        key: "version",
        title: "version",
        labels: |row, _| {
            let versioned = row.filter(|row| !row.version.is_empty());
            by_name(versioned.map(|row| format!("{} {}", row.repo, row.version)))
        },
    },
    Grouping {
        key: "difficulty",
        title: "difficulty",
        labels: |row, _| by_column(row, "difficulty"),
    },
    Grouping {
        key: "issue_type",
        title: "issue type",
        labels: |row, _| by_column(row, "issue_type"),
    },
    Grouping {
        key: "statement_words",
        title: "words in the statement",
        labels: |row, _| by_range(&WORD_RANGES, row.and_then(|row| row.statement_words)),
    },
    Grouping {
        key: "gold_lines",
        title: "lines that gold changes",
        labels: |row, _| by_range(&LINE_RANGES, row.and_then(|row| Some(row.gold_size?.lines))),
    },
    Grouping {
        key: "gold_files",
        title: "files that gold touches",
        labels: |row, _| by_range(&FILE_RANGES, row.and_then(|row| Some(row.gold_size?.files))),
    },
    Grouping {
        key: "patch_lines",
        title: "lines that the patch changes",
        labels: |_, sample| by_range(&LINE_RANGES, sample.size.map(|size| size.lines)),
    },
    Grouping {
        key: "patch_files",
        title: "files that the patch touches",
        labels: |_, sample| by_range(&FILE_RANGES, sample.size.map(|size| size.files)),
    },
];

fn by_name(name: Option<String>) -> Vec<Label> {
    Vec::from_iter(name.map(|name| Label { rank: 0, name }))
}

fn by_range(starts: &[usize], count: Option<usize>) -> Vec<Label> {
    let Some(rank) = count.and_then(|count| starts.iter().rposition(|start| *start <= count)) else {
        return Vec::new();
    };
    let start = starts[rank];
    let name = match starts.get(rank + 1) {
        None => format!("{start} or more"),
        Some(&next) if next == start + 1 => start.to_string(),
        Some(&next) => format!("{start} to {}", next - 1),
    };
    vec![Label { rank, name }]
}

fn by_column(row: Option<&Row>, column: &str) -> Vec<Label> {
    let label = |value: &String| {
        let difficulty = DIFFICULTIES.iter().position(|known| known.eq_ignore_ascii_case(value));
        Label {
            rank: difficulty.unwrap_or(DIFFICULTIES.len()),
            name: value.clone(),
        }
    };
    row.iter().flat_map(|row| row.values(column)).map(label).collect()
}

/// Returns the default breakdowns and one for each of `columns`, except those in which every group is unknown.
pub fn all(entries: &[Entry], columns: &[String]) -> Vec<Breakdown> {
    let mut breakdowns = Vec::new();
    for grouping in DEFAULT_GROUPINGS {
        breakdowns.push(Breakdown::of(entries, grouping.key, grouping.title, grouping.labels));
    }
    for column in columns {
        if breakdowns.iter().all(|breakdown| breakdown.by != *column) {
            breakdowns.push(Breakdown::of(entries, column, column, |row, _| by_column(row, column)));
        }
    }
    breakdowns.retain(|breakdown| breakdown.groups.iter().any(|group| group.name != UNKNOWN));
    breakdowns
}

impl Breakdown {
    fn of(entries: &[Entry], by: &str, title: &str, labels_of: impl Fn(Option<&Row>, &Sample) -> Vec<Label>) -> Self {
        let mut rates = BTreeMap::<Label, BTreeMap<String, Rate>>::new();
        for entry in entries {
            let mut members = BTreeMap::<Label, Vec<&Sample>>::new();
            for sample in &entry.candidates {
                let mut labels = labels_of(entry.row(sample), sample);
                if labels.is_empty() {
                    labels.push(Label {
                        rank: usize::MAX,
                        name: UNKNOWN.into(),
                    });
                }
                for label in labels {
                    members.entry(label).or_default().push(sample);
                }
            }
            for (label, samples) in members {
                if let Some(rate) = Rate::of(samples, |sample| sample.resolved) {
                    rates.entry(label).or_default().insert(entry.name.clone(), rate);
                }
            }
        }
        let mut rates = Vec::from_iter(rates);
        rates.sort_by(|(a, _), (b, _)| a.rank.cmp(&b.rank).then_with(|| version::compare(&a.name, &b.name)));
        let groups = rates.into_iter().map(|(label, resolved)| Group {
            name: label.name,
            resolved,
        });
        Self {
            by: by.into(),
            title: title.into(),
            groups: groups.collect(),
        }
    }
}
