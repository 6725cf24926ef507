//! Names for cases that share a title.

use std::collections::HashMap;
use std::hash::BuildHasher;

/// Tells cases of one title apart by their order among themselves, which no other case can change.
#[derive(Default)]
pub struct Namer {
    /// The keys are randomly keyed hashes of the titles, which keeps a flood of titles small.
    counts: HashMap<u64, u64>,
}

impl Namer {
    /// Returns `title` the first time, then `title (2)`, and so on.
    pub fn name(&mut self, title: String) -> String {
        let hash = self.counts.hasher().hash_one(&title);
        let count = self.counts.entry(hash).or_default();
        *count += 1;
        if *count == 1 {
            title
        } else {
            format!("{title} ({count})")
        }
    }
}
