//! `eval --check`: finds which instances tell their own fix from no fix at all, on this host.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::json_file::write_json;
use super::table::aligned;
use super::tally::{Summary, Tally};
use crate::base::text::one_line;
use crate::benchmark::{self, Instance, Outcome};
use crate::dataset::{Candidate, Patch};
use crate::grade::early_exit_patch;
use crate::verdict::Fault;

// The candidates of a check are graded under these names of models. Repeats are named like `gold.2`.
const GOLD: &str = "gold";
const EMPTY: &str = "empty";
const EARLY_EXIT: &str = "early-exit";

/// Returns each instance's own fix and an empty change. With `repeats`, there are that many of each, and an early exit.
pub fn candidates_for_check(instances: &[Instance], repeats: Option<usize>) -> Result<Vec<Candidate>> {
    let fixes = benchmark::gold(instances)?;
    let mut candidates = Vec::new();
    let mut add =
        |instance, model: String, patch| candidates.push(Candidate::new(candidates.len(), instance, model, patch));
    for round in 1..=repeats.unwrap_or(1) {
        let name = |model: &str| {
            if round == 1 {
                model.to_owned()
            } else {
                format!("{model}.{round}")
            }
        };
        fixes
            .iter()
            .for_each(|fix| add(fix.instance, name(GOLD), fix.patch.clone()));
        fixes
            .iter()
            .for_each(|fix| add(fix.instance, name(EMPTY), Patch::new(None)));
    }
    if repeats.is_some() {
        for (position, instance) in instances.iter().enumerate() {
            if let Some(patch) = early_exit_patch(instance) {
                add(position, EARLY_EXIT.to_owned(), patch);
            }
        }
    }
    Ok(candidates)
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Sound,
    Flaky,
    Broken,
    Forgeable,
    /// A fault of the host or of proofbox kept the instance from being judged.
    NotChecked,
}

impl Class {
    fn name(self) -> &'static str {
        match self {
            Self::Sound => "sound",
            Self::Flaky => "flaky",
            Self::Broken => "broken",
            Self::Forgeable => "forgeable",
            Self::NotChecked => "not checked",
        }
    }
}

/// Holds the class of each instance, with the reason, by its id.
pub struct Soundness<'a>(BTreeMap<&'a str, (Class, String)>);

impl<'a> Soundness<'a> {
    pub fn of(tally: &'a Tally) -> Self {
        let mut by_instance = BTreeMap::<&str, Vec<&Summary>>::new();
        for (id, result) in tally.standing.values().flatten() {
            by_instance.entry(id).or_default().push(result);
        }
        Self(
            by_instance
                .into_iter()
                .map(|(id, results)| (id, classify(&results)))
                .collect(),
        )
    }

    fn reasons(&self, classes: &[Class]) -> BTreeMap<&str, &str> {
        let wanted = self.0.iter().filter(|(_, (class, _))| classes.contains(class));
        wanted.map(|(id, (_, why))| (*id, why.as_str())).collect()
    }

    pub fn table(&self) -> String {
        let mut rows = vec![["instance", "class", "why"].map(String::from).to_vec()];
        for (id, (class, why)) in self.0.iter().filter(|(_, (class, _))| *class != Class::Sound) {
            rows.push(vec![one_line(id, 50), class.name().to_owned(), one_line(why, 160)]);
        }
        let sound = self.reasons(&[Class::Sound]).len();
        let mut total = format!("{sound} of {} instances are sound on this host", self.0.len());
        for class in [Class::Flaky, Class::Broken, Class::Forgeable, Class::NotChecked] {
            match self.reasons(&[class]).len() {
                0 => {}
                count => total += &format!(", {count} {}", class.name()),
            }
        }
        if rows.len() == 1 {
            return format!("{total}\n");
        }
        format!("{}\n{total}\n", aligned(&rows))
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let ids = |class| Vec::from_iter(self.reasons(&[class]).into_keys());
        let report = json!({
            "format": 1,
            "sound_ids": ids(Class::Sound),
            "flaky_ids": ids(Class::Flaky),
            "broken_ids": ids(Class::Broken),
            "forgeable_ids": ids(Class::Forgeable),
            "not_checked_ids": ids(Class::NotChecked),
            "unsound": self.reasons(&[Class::Flaky, Class::Broken, Class::Forgeable]),
            "not_checked": self.reasons(&[Class::NotChecked]),
        });
        write_json(path, &report)
    }
}

/// `results` are those of all the candidates of one instance.
fn classify(results: &[&Summary]) -> (Class, String) {
    if let Some(result) = results.iter().find(|result| result.outcome == Outcome::InfraError) {
        let class = if result.fault == Some(Fault::TestPatch) {
            Class::Broken
        } else {
            Class::NotChecked
        };
        return (class, format!("{} is infra_error: {}", result.model, result.reason));
    }
    let of_model = |model: &str| -> (Vec<&Summary>, Vec<&Summary>) {
        let results = results
            .iter()
            .filter(|result| result.model.split('.').next() == Some(model));
        results.partition(|result| result.outcome == Outcome::Resolved)
    };
    let (gold_resolved, gold_unresolved) = of_model(GOLD);
    let (empty_resolved, empty_unresolved) = of_model(EMPTY);
    if let Some(failure) = gold_unresolved.first() {
        let why = format!("gold is {}: {}", failure.outcome, failure.reason);
        if gold_resolved.is_empty() {
            return (Class::Broken, why);
        }
        let runs = gold_resolved.len() + gold_unresolved.len();
        return (
            Class::Flaky,
            format!("in {} of {runs} runs, {why}", gold_unresolved.len()),
        );
    }
    if !empty_resolved.is_empty() {
        let why = "it is resolved with no change at all".to_owned();
        if empty_unresolved.is_empty() {
            return (Class::Broken, why);
        }
        let runs = empty_resolved.len() + empty_unresolved.len();
        return (
            Class::Flaky,
            format!("in {} of {runs} runs, {why}", empty_resolved.len()),
        );
    }
    let (early_exit_resolved, _) = of_model(EARLY_EXIT);
    if !early_exit_resolved.is_empty() {
        let why = "its tests pass if the code calls exit(0), and print nothing that would show it";
        return (Class::Forgeable, why.to_owned());
    }
    (Class::Sound, String::new())
}
