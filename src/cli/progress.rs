//! Standard error: notices, and a bar beneath them on a terminal.

use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::text::{one_line, printable};
use crate::base::units::show_duration;
use crate::grade::Record;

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
    total: usize,
    done: usize,
    /// Those that needed a sandbox. The others come at once, and would make the estimate too hopeful.
    worked: usize,
}

impl Progress {
    pub fn start(total: usize) -> Self {
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} graded {bar:30} {elapsed} {msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(total as u64).with_style(style);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        *BAR.lock().unwrap() = Some(bar);
        Self { began: Instant::now(), total, done: 0, worked: 0 }
    }

    pub fn finished(&mut self, record: &Record) {
        let verdict = &record.verdict;
        self.done += 1;
        self.worked += usize::from(verdict.isolation.is_some() && !verdict.reused.result);
        let left = self.total - self.done;
        let estimate = match self.worked {
            worked if worked > 0 && left > 0 => {
                format!("about {} left", show_duration(self.began.elapsed().mul_f64(left as f64 / worked as f64)))
            }
            _ => String::new(),
        };
        let note = match verdict.resolved {
            None => format!(": {}", verdict.reason),
            Some(_) if verdict.reused.result => " (stored)".to_owned(),
            Some(_) => String::new(),
        };
        let line = format!(
            "[{}/{}] {} #{} {}{note}  {estimate}",
            self.done,
            self.total,
            one_line(&record.instance_id, 80),
            record.index,
            verdict.outcome
        );
        say(line.trim_end());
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
