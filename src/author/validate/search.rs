//! Finding the toolchain for one row, by running its fix under one after another.

use std::collections::VecDeque;

use super::toolchain::Toolchain;
use crate::benchmark::Outcome;
use crate::testlog::TestStatus;
use crate::verdict::Verdict;

pub const MAX_ATTEMPTS: usize = 16;
/// The shipped root filesystems, from the newest to the oldest.
const BY_AGE: [&str; 3] = ["trixie-gcc14", "bookworm-gcc12", "bullseye-gcc10"];

pub struct Search {
    /// The toolchain to try next, until the search is over.
    next: Option<Toolchain>,
    /// What to start over with, once no workaround is left for the present root filesystem.
    fallbacks: VecDeque<Toolchain>,
    first_rootfs: Option<String>,
    pub attempts: usize,
    best: Option<Attempt>,
    /// Says which toolchain could not be tried, and why.
    obstacle: Option<String>,
}

struct Attempt {
    toolchain: Toolchain,
    passes: usize,
    /// It is taken away when the search is over.
    verdict: Option<Verdict>,
}

impl Search {
    /// Starts with `first`. If `rootfs` is a shipped root filesystem, the older ones are tried too.
    pub fn new(first: Toolchain, rootfs: Option<&str>) -> Self {
        let older = BY_AGE.into_iter().skip_while(|name| Some(*name) != rootfs).skip(1);
        let mut fallbacks = VecDeque::from_iter(older.map(|name| first.on(Some(name))));
        // A feature that a workaround has turned on may be what does not build.
        let plain = Toolchain::default().on(first.rootfs.as_deref());
        if plain != first {
            fallbacks.push_front(plain);
        }
        Self {
            first_rootfs: first.rootfs.clone(),
            next: Some(first),
            fallbacks,
            attempts: 0,
            best: None,
            obstacle: None,
        }
    }

    /// Returns what to add to the reason for rejecting a row that no toolchain served.
    pub fn remark(&self) -> String {
        let has_served = self.best.as_ref().is_none_or(|best| best.passes > 0);
        match &self.obstacle {
            Some(obstacle) => format!("; {obstacle}"),
            None if self.attempts > 1 && !has_served => format!("; {} toolchains were tried", self.attempts),
            None => String::new(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.next.is_none()
    }

    /// Returns the toolchain to try next or, once the search is over, the first under which the most tests passed.
    pub fn toolchain(&self) -> &Toolchain {
        let best = self.best.as_ref().map(|best| &best.toolchain);
        self.next.as_ref().or(best).expect("a search ends only after a run")
    }

    /// Takes the run of the fix under [`Self::toolchain`]. If that ends the search, returns the best run's verdict.
    pub fn add(&mut self, verdict: &Verdict, log: &[u8]) -> Option<Verdict> {
        let toolchain = self.next.take()?;
        self.attempts += 1;
        let has_failed = matches!(verdict.outcome, Outcome::BuildFailed | Outcome::TestsFailed);
        // The test step may be what compiles, so a failure there can be the toolchain's too.
        let cured = if has_failed { toolchain.with_cure_for(log) } else { None };
        let mut is_undecided = verdict.outcome == Outcome::InfraError;
        // An older root filesystem may lack the recipe's packages for good, so it must not hold the row up.
        if is_undecided && toolchain.rootfs != self.first_rootfs {
            let name = toolchain.name().unwrap_or_default();
            self.obstacle = Some(format!("{name} could not be tried: {}", verdict.reason));
            is_undecided = false;
        }

        let passes = match verdict.outcome {
            Outcome::Resolved | Outcome::TestsFailed => {
                verdict.tests.values().filter(|it| **it == TestStatus::Passed).count()
            }
            _ => 0,
        };
        if is_undecided || self.best.as_ref().is_none_or(|best| best.passes < passes) {
            let verdict = Some(verdict.clone());
            self.best = Some(Attempt {
                toolchain,
                passes,
                verdict,
            });
        }
        let best = self.best.as_mut()?;
        if has_failed && self.attempts < MAX_ATTEMPTS {
            self.next = cured;
            if self.next.is_none() && best.passes == 0 {
                self.next = self.fallbacks.pop_front();
            }
        }
        if self.next.is_some() { None } else { best.verdict.take() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_shipped_root_filesystem_has_its_place_by_age() {
        assert!(crate::rootfs::shipped_names().all(|name| super::BY_AGE.contains(&name)));
    }
}
