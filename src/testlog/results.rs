//! Gathers reports into one result for each test, in bounded memory.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::report::{Report, Sink, TestStatus};

/// Tested code can print any number of results, so those that the instance does not list are kept within these limits.
pub const MAX_UNLISTED_NAMES: usize = 100_000;
pub const MAX_UNLISTED_BYTES: usize = 8 << 20;
pub const MAX_UNLISTED_NAME_LENGTH: usize = 4096;

#[derive(Debug, Default, PartialEq)]
pub struct Results {
    pub tests: BTreeMap<String, TestStatus>,
    /// Names that were reported as both passed and failed.
    pub contradicted: BTreeSet<String>,
    /// How many reports of unlisted tests were left out for want of room.
    pub omitted: u64,
}

impl Results {
    /// Gathers what `read` reports. The last report of a name gives its status.
    ///
    /// Listed names are always kept. A name that is kept has exactly the result that it would have without limits.
    pub(super) fn gather(read: impl Fn(Sink), is_listed: &dyn Fn(&str) -> bool) -> Self {
        let results = Self::gather_within(Room::default(), &read, is_listed);
        if results.omitted == 0 {
            return results;
        }
        drop(results);

        // Not everything fits, so read again, with failures choosing their places first.
        let mut room = Room::default();
        read(&mut |report| {
            if report.status == TestStatus::Failed && !is_listed(&report.name) {
                room.admit(&report.name);
            }
        });
        Self::gather_within(room, &read, is_listed)
    }

    fn gather_within(mut room: Room, read: impl Fn(Sink), is_listed: &dyn Fn(&str) -> bool) -> Self {
        let mut results = Self::default();
        let mut histories = BTreeMap::<String, History>::new();
        read(&mut |Report { name, status }| {
            if is_listed(&name) || room.admit(&name) {
                histories.entry(name.into_owned()).or_default().add(status);
            } else {
                results.omitted += 1;
            }
        });
        for (name, history) in histories {
            if history.has_passed && history.has_failed {
                results.contradicted.insert(name.clone());
            }
            results.tests.extend(history.last.map(|status| (name, status)));
        }
        results
    }

    /// Marks as failed each test that was reported as both passed and failed.
    pub fn fail_contradicted(&mut self) {
        for name in &self.contradicted {
            self.tests.insert(name.clone(), TestStatus::Failed);
        }
    }
}

/// What has been reported for one name.
#[derive(Default)]
struct History {
    last: Option<TestStatus>,
    has_passed: bool,
    has_failed: bool,
}

impl History {
    fn add(&mut self, status: TestStatus) {
        self.last = Some(status);
        self.has_passed |= status == TestStatus::Passed;
        self.has_failed |= status == TestStatus::Failed;
    }
}

/// The unlisted names that are kept. None ever leaves, so a name is either admitted every time or never.
#[derive(Default)]
struct Room {
    names: HashSet<String>,
    bytes: usize,
}

impl Room {
    fn admit(&mut self, name: &str) -> bool {
        if self.names.contains(name) {
            return true;
        }
        let fits = self.names.len() < MAX_UNLISTED_NAMES
            && self.bytes + name.len() <= MAX_UNLISTED_BYTES
            && name.len() <= MAX_UNLISTED_NAME_LENGTH;
        if fits {
            self.names.insert(name.to_owned());
            self.bytes += name.len();
        }
        fits
    }
}
