//! The resolved rate among instances or candidates of each kind.

use std::collections::BTreeMap;

use serde::Serialize;

use super::figures::Rate;
use super::{Entry, Row, Sample};
use crate::base::version;

const UNKNOWN: &str = "(unknown)";
/// The words of SWE-bench Verified and of Multi-SWE-bench, easiest first.
const DIFFICULTIES: [&str; 7] = [
    "<15 min fix",
    "easy",
    "15 min - 1 hour",
    "medium",
    "1-4 hours",
    "hard",
    ">4 hours",
];
/// Where each range begins.
const WORDS: [usize; 5] = [1, 100, 200, 500, 1000];
const LINES: [usize; 6] = [0, 1, 6, 21, 51, 201];
const FILES: [usize; 5] = [0, 1, 2, 3, 6];

#[derive(Serialize)]
pub struct Breakdown {
    pub by: String,
    pub title: String,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
pub struct Group {
    pub name: String,
    /// By the name of each entry that has a verdict in the group.
    pub resolved: BTreeMap<String, Rate>,
}

/// A group's place in the order, and its name.
type Label = (usize, String);

fn range(starts: &[usize], count: Option<usize>) -> Vec<Label> {
    let Some(rank) = count.and_then(|count| starts.iter().rposition(|start| *start <= count)) else {
        return Vec::new();
    };
    let name = match (starts[rank], starts.get(rank + 1)) {
        (start, None) => format!("{start} or more"),
        (start, Some(next)) if start + 1 == *next => start.to_string(),
        (start, Some(next)) => format!("{start} to {}", next - 1),
    };
    vec![(rank, name)]
}

fn column(row: Option<&Row>, name: &str) -> Vec<Label> {
    let rank = |value: &str| {
        DIFFICULTIES
            .iter()
            .position(|it| it.eq_ignore_ascii_case(value))
            .unwrap_or(DIFFICULTIES.len())
    };
    row.iter()
        .flat_map(|row| row.values(name))
        .map(|value| (rank(value), value.clone()))
        .collect()
}

/// Those of which something is known.
pub fn all(entries: &[Entry], columns: &[String]) -> Vec<Breakdown> {
    type Labels = fn(Option<&Row>, &Sample) -> Vec<Label>;
    let usual: [(&str, &str, Labels); 9] = [
        ("project", "project", |row, _| {
            Vec::from_iter(row.map(|row| (0, row.repo.clone())))
        }),
        ("version", "version", |row, _| {
            let row = row.filter(|row| !row.version.is_empty());
            Vec::from_iter(row.map(|row| (0, format!("{} {}", row.repo, row.version))))
        }),
        ("difficulty", "difficulty", |row, _| column(row, "difficulty")),
        ("issue_type", "issue type", |row, _| column(row, "issue_type")),
        ("statement_words", "words in the statement", |row, _| {
            range(&WORDS, row.and_then(|row| row.statement_words))
        }),
        ("gold_lines", "lines that gold changes", |row, _| {
            range(&LINES, row.and_then(|row| Some(row.gold_size?.lines)))
        }),
        ("gold_files", "files that gold touches", |row, _| {
            range(&FILES, row.and_then(|row| Some(row.gold_size?.files)))
        }),
        ("patch_lines", "lines that the patch changes", |_, sample| {
            range(&LINES, sample.size.map(|size| size.lines))
        }),
        ("patch_files", "files that the patch touches", |_, sample| {
            range(&FILES, sample.size.map(|size| size.files))
        }),
    ];
    let mut breakdowns = Vec::from_iter(usual.map(|(by, title, labels)| Breakdown::of(entries, by, title, labels)));
    for name in columns {
        if breakdowns.iter().all(|known| known.by != *name) {
            breakdowns.push(Breakdown::of(entries, name, name, |row, _| column(row, name)));
        }
    }
    breakdowns.retain(|breakdown| breakdown.groups.iter().any(|group| group.name != UNKNOWN));
    breakdowns
}

impl Breakdown {
    fn of(entries: &[Entry], by: &str, title: &str, labels: impl Fn(Option<&Row>, &Sample) -> Vec<Label>) -> Self {
        let mut rates = BTreeMap::<Label, BTreeMap<String, Rate>>::new();
        for entry in entries {
            let mut members = BTreeMap::<Label, Vec<&Sample>>::new();
            for sample in &entry.candidates {
                let mut labels = labels(entry.row(sample), sample);
                if labels.is_empty() {
                    labels.push((usize::MAX, UNKNOWN.into()));
                }
                labels
                    .into_iter()
                    .for_each(|label| members.entry(label).or_default().push(sample));
            }
            for (label, samples) in members {
                if let Some(rate) = Rate::of(samples, |sample| sample.resolved) {
                    rates.entry(label).or_default().insert(entry.name.clone(), rate);
                }
            }
        }
        let mut groups = Vec::from_iter(rates);
        groups.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then_with(|| version::compare(&a.1, &b.1)));
        let groups = groups
            .into_iter()
            .map(|((_, name), resolved)| Group { name, resolved })
            .collect();
        Self {
            by: by.into(),
            title: title.into(),
            groups,
        }
    }
}
