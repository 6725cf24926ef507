//! The inputs that an analysis could not find, and the notes that tell its reader so.

use std::collections::BTreeSet;

use super::sample::Sample;
use crate::base::text::one_line;
use crate::report::localise::Localised;

/// If an entry lacks a greater share of its patches, those that are left may not be typical of it.
const MAX_SHARE_OF_MISSING_PATCHES: f64 = 0.05;

#[derive(Default)]
pub struct Gaps {
    pub instances_without_rows: BTreeSet<String>,
    pub instances_without_sources: BTreeSet<String>,
    missing_patches: usize,
    has_withheld_figures: bool,
}

impl Gaps {
    /// Counts the patches of one entry that were not saved. If there are many, it clears what was measured of the rest.
    ///
    /// Under `--logs unresolved`, for example, localisation would otherwise be measured on the failures alone.
    pub fn withhold_biased_measurements(&mut self, samples: &mut [Sample]) {
        let missing = samples.iter().filter(|sample| sample.size.is_none()).count();
        self.missing_patches += missing;
        if missing as f64 > MAX_SHARE_OF_MISSING_PATCHES * samples.len() as f64 {
            self.has_withheld_figures = true;
            for sample in samples {
                sample.size = None;
                sample.localised = Localised::default();
            }
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.missing_patches > 0 {
            let effect = if self.has_withheld_figures {
                "A model that lacks over 5% of its own gets no localisation or patch sizes, which would be biased"
            } else {
                "Localisation and patch sizes leave them out"
            };
            let count = self.missing_patches;
            notes.push(format!(
                "Patches that the logs do not hold: {count}; eval keeps them as its --logs says, and score and serve keep none. {effect}"
            ));
        }
        if let Some(instances) = first_and_count(&self.instances_without_rows) {
            notes.push(format!(
                "The dataset has no row for {instances}, so they are not compared with gold"
            ));
        }
        if let Some(instances) = first_and_count(&self.instances_without_sources) {
            notes.push(format!(
                "No repository is at hand for {instances}, so functions are told from the hunks alone, \
                 and one that cannot be told counts neither way. Name clones with --repos"
            ));
        }
        notes
    }
}

/// Returns a phrase such as `jq-1 and 4 more`, unless there are no ids.
fn first_and_count(ids: &BTreeSet<String>) -> Option<String> {
    let first = one_line(ids.first()?, 80);
    Some(match ids.len() - 1 {
        0 => first,
        others => format!("{first} and {others} more"),
    })
}
