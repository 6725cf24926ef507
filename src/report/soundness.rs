//! `eval --check`: which instances tell their fix from no change at all, on this host.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::json;

use super::{Tally, aligned, write_json};
use crate::base::text::one_line;
use crate::grade::Outcome;

/// By instance id, why it is not sound.
pub struct Soundness<'a>(BTreeMap<&'a str, Option<String>>);

impl<'a> Soundness<'a> {
    /// The models under whose names the two candidates of each instance are graded.
    pub const MODELS: [&'static str; 2] = ["gold", "empty"];

    pub fn of(tally: &'a Tally) -> Self {
        let [gold, empty] = Self::MODELS.map(|model| tally.standing.get(model).into_iter().flatten());
        let faults = gold.zip(empty).map(|((id, gold), (_, empty))| {
            let fault = match (gold.outcome, empty.outcome) {
                (Outcome::Resolved, Outcome::Resolved) => Some("it is resolved with no change at all".to_owned()),
                (Outcome::Resolved, Outcome::InfraError) => Some(format!("no change is infra_error: {}", empty.reason)),
                (Outcome::Resolved, _) => None,
                (outcome, _) => Some(format!("gold is {outcome}: {}", gold.reason)),
            };
            (id.as_str(), fault)
        });
        Self(faults.collect())
    }

    fn unsound(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(id, fault)| Some((*id, fault.as_deref()?)))
    }

    pub fn table(&self) -> String {
        let rows: Vec<_> = self
            .unsound()
            .map(|(id, why)| vec![one_line(id, 50), one_line(why, 160)])
            .collect();
        let total = format!(
            "{} of {} instances are sound on this host\n",
            self.0.len() - rows.len(),
            self.0.len()
        );
        let heading = vec![vec!["unsound".to_owned(), "why".to_owned()]];
        if rows.is_empty() {
            total
        } else {
            format!("{}\n{total}", aligned(&[heading, rows].concat()))
        }
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let sound: Vec<_> = self
            .0
            .iter()
            .filter(|(_, fault)| fault.is_none())
            .map(|(id, _)| id)
            .collect();
        let unsound: BTreeMap<_, _> = self.unsound().collect();
        write_json(path, &json!({"format": 1, "sound_ids": sound, "unsound": unsound}))
    }
}
