//! Divides a run for `--shard K/N`, in a way that every node arrives at by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::dataset::Candidate;
use crate::grade::Task;

/// Preparing an instance costs about as much as this many of its candidates.
const PREPARATION_COST: usize = 10;
pub const MAX_SHARDS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// Counts from 1.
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
            Some((number, of)) if (1..=of).contains(&number) && of <= MAX_SHARDS => Ok(Self { number, of }),
            _ => Err(format!(
                "write it like 3/8, counting from 1, with at most {MAX_SHARDS} shards"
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

    /// Returns the instances whose candidates are this shard's.
    ///
    /// Measured times differ between nodes and grow during a run, so none is used. Instead each kind of instance,
    /// whatever it costs, is spread evenly by itself.
    pub fn instances(self, tasks: &[Task], candidates: &[Candidate]) -> BTreeSet<usize> {
        let mut totals = vec![0; self.of];
        let mut ours = BTreeSet::new();
        for mut items in items_by_kind(tasks, candidates).into_values() {
            // The heaviest instance left goes to the shard with the least load.
            items.sort_by(|a, b| b.cmp(a));
            let unloaded = |shard| Load {
                of_this_kind: 0,
                total: totals[shard],
                shard,
            };
            let mut loads: BTreeSet<Load> = (0..self.of).map(unloaded).collect();
            for Item { weight, instance } in items {
                let mut load = loads.pop_first().expect("there is a shard");
                load.of_this_kind += weight;
                load.total += weight;
                totals[load.shard] = load.total;
                if load.shard + 1 == self.number {
                    ours.insert(instance);
                }
                loads.insert(load);
            }
        }
        ours
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    weight: usize,
    instance: usize,
}

/// The work that a shard has so far. Loads are compared by their fields, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    of_this_kind: usize,
    total: usize,
    /// Counts from 0.
    shard: usize,
}

/// Instances of one kind cost about the same.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind<'t> {
    repo: &'t str,
    has_script: bool,
    /// The test command, where one exit status is a whole suite's result. Otherwise it is empty.
    suite: &'t str,
}

fn items_by_kind<'t>(tasks: &'t [Task], candidates: &[Candidate]) -> BTreeMap<Kind<'t>, Vec<Item>> {
    let mut weights = BTreeMap::new();
    for candidate in candidates {
        *weights.entry(candidate.instance).or_insert(PREPARATION_COST) += usize::from(!candidate.patch.is_empty());
    }
    let mut items: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (instance, weight) in weights {
        let task = &tasks[instance];
        let kind = Kind {
            repo: &task.instance.repo,
            has_script: task.instance.eval_script.is_some(),
            suite: match &task.plan {
                Ok(plan) if plan.procedure.parser.is_exit_status() => &plan.procedure.suite,
                _ => "",
            },
        };
        items.entry(kind).or_default().push(Item { weight, instance });
    }
    items
}
