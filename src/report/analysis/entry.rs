//! The results of one model in one run.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;

use super::figures::{Figures, shares};
use super::row::{Row, Rows};
use super::sample::Sample;
use super::statistics::Share;

/// One model in one run. Entries are what a report compares.
#[derive(Serialize)]
pub struct Entry {
    /// No two entries of an analysis have the same name.
    pub name: String,
    pub run_id: String,
    pub model: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// They are sorted by instance, and then by their position in the input.
    pub candidates: Vec<Sample>,
    #[serde(skip)]
    pub(super) rows: Rc<Rows>,
    /// The instances that the run was asked to grade, with or without a candidate.
    #[serde(skip)]
    pub(super) instance_ids: Rc<Vec<String>>,
    /// The functions that the gold patch changes, by instance id.
    #[serde(skip)]
    pub gold_functions: Rc<BTreeMap<String, Vec<String>>>,
}

impl Entry {
    /// Returns the dataset's row for `sample`, if the dataset could be read and has one.
    pub fn row(&self, sample: &Sample) -> Option<&Row> {
        self.rows.get(&sample.instance_id)
    }

    /// Returns the share of each instance's candidates that are resolved.
    pub fn resolved_shares(&self) -> BTreeMap<&str, Share> {
        shares(&self.candidates, |sample| sample.resolved)
    }
}
