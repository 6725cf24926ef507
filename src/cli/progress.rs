//! Standard error, which shows notices and, on a terminal, a progress bar beneath them.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::text::{one_line, printable};
use crate::base::units::show_duration;
use crate::grade::CandidateResult;

/// A run with more candidates than this does not print a line for each, but only for faults and now and then.
const MAX_LINES: usize = 5000;
/// How often such a run prints a line.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Runs `write` with the progress bar out of the way.
pub fn suspended<T>(write: impl FnOnce() -> T) -> T {
    match &*BAR.lock().unwrap() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Writes `message` to standard error as a line, with its control characters spelled out.
pub fn say(message: &str) {
    let line = printable(message) + "\n";
    let _ = suspended(|| std::io::stderr().write_all(line.as_bytes()));
}

/// Reports a run's results as they finish. The bar is shown until this is dropped.
pub struct Progress {
    began: Instant,
    last_line: Instant,
    total: usize,
    done: usize,
    workers: usize,
    instances: usize,
    instances_seen: HashSet<String>,
    /// How many candidates needed a sandbox. The others finish at once, and would make the estimate too hopeful.
    sandboxed: usize,
    /// The time that those took, added up.
    sandboxed_seconds: f64,
}

impl Progress {
    /// Shows the bar for a run of `total` candidates.
    pub fn start(total: usize, instances: usize, workers: usize) -> Self {
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} graded {bar:30} {elapsed} {msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(total as u64).with_style(style);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        *BAR.lock().unwrap() = Some(bar);
        Self {
            began: Instant::now(),
            last_line: Instant::now(),
            total,
            done: 0,
            workers,
            instances,
            instances_seen: HashSet::new(),
            sandboxed: 0,
            sandboxed_seconds: 0.0,
        }
    }

    /// Reports a result by its index and outcome.
    pub fn finished(&mut self, result: &CandidateResult) {
        self.finished_as(result, &format!("#{} {}", result.index, result.verdict.outcome));
    }

    /// Reports a result with the caller's own `summary`.
    pub fn finished_as(&mut self, result: &CandidateResult, summary: &str) {
        self.count(result);
        let verdict = &result.verdict;
        let is_fault = verdict.resolved.is_none();
        let estimate = match self.time_left() {
            Some(time) => format!("about {} left", show_duration(time)),
            None => String::new(),
        };
        if is_fault || self.total <= MAX_LINES || self.last_line.elapsed() > LINE_INTERVAL {
            let note = if is_fault {
                format!(": {}", verdict.reason)
            } else if verdict.reused.result {
                " (stored)".to_owned()
            } else {
                String::new()
            };
            let instance = one_line(&result.instance_id, 80);
            let line = format!("[{}/{}] {instance} {summary}{note}  {estimate}", self.done, self.total);
            say(line.trim_end());
            self.last_line = Instant::now();
        }
        if let Some(bar) = &*BAR.lock().unwrap() {
            bar.set_message(estimate);
            bar.inc(1);
        }
    }

    fn count(&mut self, result: &CandidateResult) {
        let verdict = &result.verdict;
        self.done += 1;
        self.instances_seen.insert(result.instance_id.clone());
        if verdict.isolation.is_some() && !verdict.reused.result {
            self.sandboxed += 1;
            self.sandboxed_seconds += verdict.seconds.get("total").copied().unwrap_or_default();
        }
    }

    /// Estimates the time left, as a cost for grading each candidate plus a cost for preparing each instance.
    fn time_left(&self) -> Option<Duration> {
        let candidates_left = self.total - self.done;
        if self.sandboxed == 0 || candidates_left == 0 {
            return None;
        }
        let per_candidate = self.sandboxed_seconds / self.sandboxed as f64;
        let grading_left = per_candidate * candidates_left.div_ceil(self.workers) as f64;

        // Whatever time was not spent on grading was spent on preparing.
        let spent_grading = self.sandboxed_seconds / self.workers.min(self.sandboxed) as f64;
        let spent_preparing = (self.began.elapsed().as_secs_f64() - spent_grading).max(0.0);
        // Each worker starts on an instance at once, before any result names it.
        let instances_begun = self.instances_seen.len().max(self.workers.min(self.instances));
        let instances_left = self.instances - self.instances_seen.len();
        let preparing_left = spent_preparing / instances_begun as f64 * instances_left as f64;
        Some(Duration::from_secs_f64(grading_left + preparing_left))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = BAR.lock().unwrap().take() {
            bar.finish_and_clear();
        }
    }
}
