//! What a run still has to do, and how long that will take.

use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct WorkLeft {
    /// How many gradings may still come.
    pub most: usize,
    /// How many of those are likely to.
    pub likely: usize,
    /// How many instances have been prepared.
    pub prepared: usize,
    pub to_prepare: usize,
}

/// What a run has spent so far.
#[derive(Default)]
pub struct Spent {
    pub elapsed: Duration,
    /// How many gradings needed a sandbox. The others finish at once, and would make the estimate too hopeful.
    pub gradings: usize,
    /// The time that those took, added up.
    pub grading_seconds: f64,
}

impl WorkLeft {
    /// Estimates the time left, as a cost for each grading plus a cost for preparing each instance.
    pub fn time(&self, spent: &Spent, workers: usize) -> Option<Duration> {
        if spent.gradings == 0 || self.most == 0 {
            return None;
        }
        let per_grading = spent.grading_seconds / spent.gradings as f64;
        let grading_left = per_grading * self.likely.div_ceil(workers) as f64;

        // Whatever time was not spent on grading was spent on preparing.
        let spent_grading = spent.grading_seconds / workers.min(spent.gradings) as f64;
        let spent_preparing = (spent.elapsed.as_secs_f64() - spent_grading).max(0.0);
        // Each worker starts on an instance at once, before any result names it.
        let begun = self.prepared.max(workers.min(self.prepared + self.to_prepare)).max(1);
        let preparing_left = spent_preparing / begun as f64 * self.to_prepare as f64;
        Some(Duration::from_secs_f64(grading_left + preparing_left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_spent_on_preparing_counts_only_for_instances_still_to_prepare() {
        // Two workers took ten minutes to prepare ten instances, and 100 s for 100 gradings.
        let spent = Spent {
            elapsed: Duration::from_secs(700),
            gradings: 100,
            grading_seconds: 200.0,
        };
        let seconds_left = |to_prepare| {
            let left = WorkLeft {
                most: 40,
                likely: 28,
                prepared: 10,
                to_prepare,
            };
            left.time(&spent, 2).unwrap().as_secs()
        };
        assert_eq!(seconds_left(0), 28);
        assert_eq!(seconds_left(2), 148);
    }
}
