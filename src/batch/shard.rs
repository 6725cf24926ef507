//! `--shard K/N`: dividing a run so that every node comes to the same division by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::dataset::Candidate;
use crate::grade::Task;

/// Preparing an instance costs about as much as this many of its candidates.
const PREPARING: usize = 10;
pub const MOST_SHARDS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// From 1.
    pub number: usize,
    pub of: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text
            .split_once('/')
            .and_then(|(k, n)| Some((k.trim().parse().ok()?, n.trim().parse().ok()?)));
        match parts {
            Some((number, of)) if (1..=of).contains(&number) && of <= MOST_SHARDS => Ok(Self { number, of }),
            _ => Err(format!(
                "write it like 3/8, counting from 1, with at most {MOST_SHARDS} shards"
            )),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.of)
    }
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, of: 1 };

    /// The instances whose candidates are this shard's.
    ///
    /// Measured times differ between nodes and grow during a run, so none is used. Instead each kind of instance,
    /// whatever it costs, is spread evenly by itself.
    pub fn instances(self, tasks: &[Task], candidates: &[Candidate]) -> BTreeSet<usize> {
        let mut weights: BTreeMap<usize, usize> = BTreeMap::new();
        for candidate in candidates {
            *weights.entry(candidate.instance).or_insert(PREPARING) += usize::from(!candidate.patch.is_empty());
        }
        let mut kinds: BTreeMap<_, Vec<(usize, usize)>> = BTreeMap::new();
        for (instance, weight) in weights {
            kinds
                .entry(kind(&tasks[instance]))
                .or_default()
                .push((weight, instance));
        }
        let (mut totals, mut ours) = (vec![0; self.of], BTreeSet::new());
        for mut members in kinds.into_values() {
            members.sort_by(|a, b| b.cmp(a));
            // By load of this kind, then of all kinds.
            let mut loads: BTreeSet<(usize, usize, usize)> = (0..self.of).map(|at| (0, totals[at], at)).collect();
            for (weight, instance) in members {
                let (load, _, at) = loads.pop_first().expect("there is a shard");
                totals[at] += weight;
                loads.insert((load + weight, totals[at], at));
                ours.extend((at + 1 == self.number).then_some(instance));
            }
        }
        ours
    }
}

/// A project; and where one exit status is a whole suite's result, that suite.
fn kind<'t>(task: &'t Task) -> (&'t str, bool, &'t str) {
    let suite = task
        .plan
        .as_ref()
        .ok()
        .filter(|plan| plan.parser.is_exit_status())
        .map(|plan| &plan.suite);
    (
        &task.instance.repo,
        task.instance.eval_script.is_some(),
        suite.map_or("", String::as_str),
    )
}
