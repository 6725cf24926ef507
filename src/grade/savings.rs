//! What replaying has saved over a whole run, and what stood in its way.

use crate::reuse::{Findings, Miss};

/// Nobody wonders why a run that took less CPU time than this was not quicker.
const WORTH_EXPLAINING: f64 = 10.0;

/// Sums over the jobs that had a trace to replay. All are seconds of CPU time.
#[derive(Default)]
pub struct Savings {
    spent: f64,
    saved: f64,
    /// The part of `spent` that went to commands which could not be replayed.
    missed: f64,
    costliest: Option<Miss>,
}

impl Savings {
    pub fn add(&mut self, findings: &Findings, cpu_seconds: f64) {
        self.spent += cpu_seconds;
        self.saved += findings.saved_seconds;
        for miss in findings.misses.iter().filter(|miss| !miss.may_run_tests) {
            self.missed += miss.cpu_seconds;
            if self
                .costliest
                .as_ref()
                .is_none_or(|it| it.cpu_seconds < miss.cpu_seconds)
            {
                self.costliest = Some(miss.clone());
            }
        }
    }

    /// Returns one line that says why, if replaying has saved less than half of the work.
    pub fn explain_if_small(&self) -> Option<String> {
        if self.spent < WORTH_EXPLAINING || self.saved >= self.spent {
            return None;
        }
        let percent = 100.0 * self.saved / (self.saved + self.spent);
        let cause = match &self.costliest {
            Some(miss) if self.missed > self.spent / 2.0 => format!("the costliest command {}", miss.describe()),
            _ => "most of the rest went to tests and other work that always runs".to_owned(),
        };
        Some(format!("reuse saved only about {percent:.0}% of the CPU time; {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(spent: f64, saved: f64, missed: &[f64]) -> Option<String> {
        let miss = |&cpu_seconds: &f64| Miss {
            command: format!("`cc {cpu_seconds}`"),
            why: "a.c has changed".into(),
            cpu_seconds,
            may_run_tests: false,
        };
        let findings = Findings {
            saved_seconds: saved,
            misses: missed.iter().map(miss).collect(),
            ..Findings::default()
        };
        let mut savings = Savings::default();
        savings.add(&findings, spent);
        savings.explain_if_small()
    }

    #[test]
    fn only_a_small_saving_on_a_long_run_is_explained() {
        assert_eq!(explain(30.0, 31.0, &[25.0]), None);
        assert_eq!(explain(3.0, 0.0, &[2.0]), None);
        assert_eq!(
            explain(30.0, 10.0, &[5.0, 20.0, 1.0]).unwrap(),
            "reuse saved only about 25% of the CPU time; the costliest command ran `cc 20` for 20.00 s: a.c has changed"
        );
        assert!(explain(30.0, 10.0, &[5.0]).unwrap().contains("went to tests"));
    }
}
