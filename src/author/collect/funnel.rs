//! How many changes each of `collect`'s filters dropped.

use std::collections::BTreeMap;

use serde::Serialize;

use super::marks::Mark;
use crate::base::notice;

/// A value that has passed the filters so far, or the filter that dropped it.
pub type Filtered<T> = Result<T, Filter>;

/// The reasons to drop a change, in the order in which they are checked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    NotMerged,
    NotInHistory,
    NoParent,
    WithinAMerge,
    NoPullRequest,
    Duplicate,
    NoTests,
    NoCode,
    Submodule,
    TooLarge,
    NotText,
    NoIssue,
    Withheld,
}

impl Filter {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotMerged => "not merged",
            Self::NotInHistory => "not on the clone's branch; fetch it, or try --all-refs",
            Self::NoParent => "has no parent in the clone",
            Self::WithinAMerge => "part of a merged branch",
            Self::NoPullRequest => "names no pull request; --all-commits keeps these",
            Self::Duplicate => "the same change as another",
            Self::NoTests => "changes no test; a recipe's test_paths say which files are",
            Self::NoCode => "changes only tests and documents",
            Self::Submodule => "changes a submodule, which no patch can",
            Self::TooLarge => "its patch is over 8M, or its statement over 256K",
            Self::NotText => "its patch cannot be written in UTF-8",
            Self::NoIssue => "closes no issue",
            Self::Withheld => "GitHub will not serve its commits or its issue",
        }
    }
}

pub struct Funnel {
    pub dropped: BTreeMap<Filter, usize>,
    pub collected: usize,
    /// How many of the collected rows have each mark on their statement.
    pub marked: BTreeMap<Mark, usize>,
    is_verbose: bool,
}

impl Funnel {
    pub fn new(is_verbose: bool) -> Self {
        Self {
            dropped: BTreeMap::new(),
            collected: 0,
            marked: BTreeMap::new(),
            is_verbose,
        }
    }

    /// Counts the change called `name` as dropped by `filter`.
    pub fn reject(&mut self, name: &str, filter: Filter) {
        *self.dropped.entry(filter).or_default() += 1;
        if self.is_verbose {
            notice::say(format!("{name}: {}", filter.reason()));
        }
    }

    pub fn considered(&self) -> usize {
        self.collected + self.dropped.values().sum::<usize>()
    }
}
