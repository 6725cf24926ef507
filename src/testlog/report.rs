//! What a log says about one test.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestStatus {
    Passed,
    Failed,
    Skipped,
    /// The instance lists the test, and a test step that ran never mentioned it.
    Missing,
    NotRun,
}

impl TestStatus {
    /// Returns `Passed` or `Failed`.
    pub(super) fn passed_if(condition: bool) -> Self {
        if condition { Self::Passed } else { Self::Failed }
    }
}

/// One mention of a test's outcome. A log may hold several for the same name.
pub struct Report<'a> {
    pub name: Cow<'a, str>,
    pub status: TestStatus,
}

impl<'a> Report<'a> {
    pub fn new(name: impl Into<Cow<'a, str>>, status: TestStatus) -> Self {
        Self {
            name: name.into(),
            status,
        }
    }

    pub fn into_owned(self) -> Report<'static> {
        Report::new(self.name.into_owned(), self.status)
    }
}

/// Receives each report as it is read. Readers keep no list of their own, since a log can hold millions.
pub type Sink<'s> = &'s mut dyn FnMut(Report<'_>);
