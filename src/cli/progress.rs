//! Standard error, which shows notices and, on a terminal, a progress bar beneath them.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::text::{one_line, printable};
use crate::base::units::show_duration;
use crate::batch::{Spent, WorkLeft};
use crate::grade::CandidateResult;

/// A run with more candidates than this does not print a line for each, but only for faults and now and then.
const MAX_LINES: usize = 5000;
/// How often such a run prints a line.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// Where there is no bar, a line says that the run is alive after this long without a result.
const MAX_SILENCE: Duration = Duration::from_secs(60);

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
    spent: Spent,
    /// Takes the number of results so far to the thread that breaks long silences.
    counts: Sender<usize>,
}

impl Progress {
    /// Shows the bar for a run of `total` candidates.
    pub fn start(total: usize, instances: usize, workers: usize) -> Self {
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} graded {bar:30} {elapsed} {msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(total as u64).with_style(style);
        let (counts, received) = mpsc::channel();
        if bar.is_hidden() {
            thread::spawn(move || break_silences(&received, MAX_SILENCE, say));
        } else {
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
            spent: Spent::default(),
            counts,
        }
    }

    /// Reports a result by its index and outcome.
    pub fn finished(&mut self, result: &CandidateResult) {
        self.instances_seen.insert(result.instance_id.clone());
        let candidates_left = self.total.saturating_sub(self.done + 1);
        let left = WorkLeft {
            most: candidates_left,
            likely: candidates_left,
            prepared: self.instances_seen.len(),
            to_prepare: self.instances.saturating_sub(self.instances_seen.len()),
        };
        self.finished_as(result, &format!("#{} {}", result.index, result.verdict.outcome), left);
    }

    /// Reports a result with the caller's own `summary`, and its own count of what is `left` after it.
    pub fn finished_as(&mut self, result: &CandidateResult, summary: &str, left: WorkLeft) {
        self.count(result);
        self.total = self.done + left.most;
        let verdict = &result.verdict;
        let is_fault = verdict.resolved.is_none();
        let estimate = match left.time(&self.spent, self.workers) {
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
            bar.set_length(self.total as u64);
            bar.inc(1);
        }
    }

    fn count(&mut self, result: &CandidateResult) {
        let verdict = &result.verdict;
        self.done += 1;
        // Nothing listens where there is a bar.
        let _ = self.counts.send(self.done);
        self.spent.elapsed = self.began.elapsed();
        if verdict.isolation.is_some() && !verdict.reused.result {
            self.spent.gradings += 1;
            self.spent.grading_seconds += verdict.seconds.get("total").copied().unwrap_or_default();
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

/// Says a line whenever no count arrives for `max_silence`. Returns when the sender is dropped.
fn break_silences(counts: &Receiver<usize>, max_silence: Duration, say: impl Fn(&str)) {
    let began = Instant::now();
    let mut done = 0;
    loop {
        match counts.recv_timeout(max_silence) {
            Ok(count) => done = count,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let elapsed = show_duration(began.elapsed());
                say(&format!("still building and testing: {done} graded in {elapsed}"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silence_is_broken_with_the_latest_count() {
        let (counts, received) = mpsc::channel();
        let (lines, said) = mpsc::channel();
        counts.send(3).unwrap();
        let say = move |line: &str| lines.send(line.to_owned()).unwrap();
        let speaker = thread::spawn(move || break_silences(&received, Duration::from_millis(1), say));
        let line = said.recv().unwrap();
        drop(counts);
        speaker.join().unwrap();
        assert!(line.contains(": 3 graded in "), "{line}");
    }
}
