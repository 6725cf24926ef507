//! Standard error: notices, and a bar beneath them on a terminal.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::text::{one_line, printable};
use crate::base::units::show_duration;
use crate::grade::Record;

/// A larger run gets a line now and then, and one for each fault.
const MOST_LINES: usize = 5000;

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Runs `write` with the bar out of the way.
pub fn suspended<T>(write: impl FnOnce() -> T) -> T {
    match &*BAR.lock().unwrap() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub fn say(message: &str) {
    let _ = suspended(|| std::io::stderr().write_all((printable(message) + "\n").as_bytes()));
}

pub struct Progress {
    began: Instant,
    said: Instant,
    total: usize,
    done: usize,
    workers: usize,
    instances: usize,
    instances_seen: HashSet<String>,
    /// Those that needed a sandbox, and their seconds. The others come at once, and would make the estimate too hopeful.
    worked: (usize, f64),
}

impl Progress {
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
            said: Instant::now(),
            total,
            done: 0,
            workers,
            instances,
            instances_seen: HashSet::new(),
            worked: (0, 0.0),
        }
    }

    /// Grading costs time for each candidate, and the rest, which is preparing, for each instance.
    fn time_left(&self) -> Option<Duration> {
        let ((worked, seconds), left, seen) = (self.worked, self.total - self.done, self.instances_seen.len());
        let grading = seconds / self.workers.min(worked) as f64;
        let preparing = (self.began.elapsed().as_secs_f64() - grading).max(0.0) * (self.instances - seen) as f64
            / seen.max(self.workers.min(self.instances)) as f64;
        (worked > 0 && left > 0)
            .then(|| Duration::from_secs_f64(seconds / worked as f64 * left.div_ceil(self.workers) as f64 + preparing))
    }

    pub fn finished(&mut self, record: &Record) {
        self.finished_as(record, &format!("#{} {}", record.index, record.verdict.outcome));
    }

    pub fn finished_as(&mut self, record: &Record, what: &str) {
        let verdict = &record.verdict;
        self.done += 1;
        self.instances_seen.insert(record.instance_id.clone());
        if verdict.isolation.is_some() && !verdict.reused.result {
            self.worked = (
                self.worked.0 + 1,
                self.worked.1 + verdict.seconds.get("total").copied().unwrap_or_default(),
            );
        }
        let estimate = self
            .time_left()
            .map(|time| format!("about {} left", show_duration(time)))
            .unwrap_or_default();
        let note = match verdict.resolved {
            None => format!(": {}", verdict.reason),
            Some(_) if verdict.reused.result => " (stored)".to_owned(),
            Some(_) => String::new(),
        };
        let line = format!(
            "[{}/{}] {} {what}{note}  {estimate}",
            self.done,
            self.total,
            one_line(&record.instance_id, 80),
        );
        if self.total <= MOST_LINES || verdict.resolved.is_none() || self.said.elapsed() > Duration::from_secs(10) {
            say(line.trim_end());
            self.said = Instant::now();
        }
        if let Some(bar) = &*BAR.lock().unwrap() {
            bar.set_message(estimate);
            bar.inc(1);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = BAR.lock().unwrap().take() {
            bar.finish_and_clear();
        }
    }
}
