//! The results of one model in one run.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;

use super::figures::Figures;
use super::row::{Row, Rows};
use super::sample::Sample;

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
    /// The functions that the gold patch changes, by instance id.
    #[serde(skip)]
    pub gold_functions: Rc<BTreeMap<String, Vec<String>>>,
}

impl Entry {
    /// Returns the dataset's row for `sample`, if the dataset could be read and has one.
    pub fn row(&self, sample: &Sample) -> Option<&Row> {
        self.rows.get(&sample.instance_id)
    }
}
