//! The threads that grade a stream's backlog.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::backlog::{Backlog, StartedJob};
use super::capacity::Capacity;
use super::images::Images;
use super::line::Parser;
use crate::base::cancel::{self, Token};
use crate::base::notice;
use crate::batch::journal::Journal;
use crate::dataset::{Candidate, Patch};
use crate::grade::{Graded, Grader, ScheduleHints, Task};

pub struct Settings {
    pub workers: usize,
    /// How many candidates may be owed a result at once.
    pub queue: usize,
    /// Whether identical candidates are graded once.
    pub shares_jobs: bool,
    pub parser: Parser,
    pub journal: Option<Journal>,
}

/// The way in for candidates.
pub struct Intake {
    pub parser: Parser,
    pub capacity: Capacity,
    pub backlog: Backlog,
}

struct Pool<'a> {
    grader: &'a Grader<'a>,
    tasks: Vec<Mutex<Arc<Task<'a>>>>,
    images: Images<'a>,
    intake: Arc<Intake>,
    /// Holds the error instead, once a write has failed.
    journal: Mutex<io::Result<Option<Journal>>>,
}

/// Grades what `feed` puts into the intake.
///
/// When `feed` returns, or on Ctrl-C, the intake is closed and whatever is left in it is answered as interrupted.
pub fn grade<'a, T>(
    grader: &'a Grader<'a>,
    tasks: Vec<Task<'a>>,
    settings: Settings,
    feed: impl FnOnce(&Arc<Intake>) -> Result<T>,
) -> Result<T> {
    let template = result_template(grader, &tasks)?;
    let intake = Arc::new(Intake {
        parser: settings.parser,
        capacity: Capacity::new(settings.queue),
        backlog: Backlog::new(settings.workers, settings.shares_jobs, template),
    });
    let pool = Pool {
        grader,
        tasks: tasks.into_iter().map(|task| Mutex::new(Arc::new(task))).collect(),
        images: Images::new(grader.store(), settings.workers),
        intake: intake.clone(),
        journal: Mutex::new(Ok(settings.journal)),
    };
    let tokens: io::Result<Vec<Token>> = (0..settings.workers).map(|_| Token::new()).collect();
    let tokens = tokens.context("lower -j")?;
    let feed_ended = Token::new()?;
    let fed = std::thread::scope(|scope| {
        for token in &tokens {
            scope.spawn(|| pool.work(token));
        }
        scope.spawn(|| {
            feed_ended.wait();
            intake.capacity.close();
            intake.backlog.stop();
        });
        let fed = feed(&intake);
        feed_ended.cancel();
        fed
    });
    let journal = pool.journal.into_inner().unwrap();
    if let Some(journal) = journal.context("the journal is incomplete")? {
        journal.finish()?;
    }
    fed
}

impl<'a> Pool<'a> {
    /// Grades one job after another until the backlog is stopped.
    fn work(&self, token: &Token) {
        let backlog = &self.intake.backlog;
        while let Some(job) = backlog.next(token) {
            if job.starts_afresh {
                // The task may hold the cause of the fault, such as a reference run that failed in an outage.
                self.reset_task(job.candidate.instance);
            }
            let graded = catch_unwind(AssertUnwindSafe(|| self.with_image(&job, || self.grade(&job, token))));
            let graded = graded.as_ref().ok();
            let has_verdict = graded.is_some_and(|graded| graded.result.verdict.resolved.is_some());
            if cancel::signal().is_some() && !has_verdict {
                // Ctrl-C cut the job short, so its callers are told `interrupted` rather than of a fault.
                backlog.stop();
            }
            backlog.finish(&job, graded, &|result| self.save(result));
        }
    }

    /// Runs `work` while the job's image, if it has one, is held.
    fn with_image<T>(&self, job: &StartedJob, work: impl FnOnce() -> T) -> T {
        let instance = job.candidate.instance;
        let task = self.task(instance);
        let Some(image) = task.plan.as_ref().ok().and_then(|plan| plan.rootfs.image()) else {
            return work();
        };
        self.images.hold(image, instance).during(|| {
            let must_pull = self.grader.must_pull(&self.task(instance), &job.candidate);
            self.images.release_idle(must_pull, |instance| {
                self.reset_task(instance);
                self.intake.backlog.forget_preparation(instance);
            });
            work()
        })
    }

    fn grade(&self, job: &StartedJob, token: &Token) -> Graded {
        let hints = ScheduleHints {
            idle_workers: job.idle_workers,
            is_audited: false,
        };
        // A cancellation takes effect only once the instance is prepared, since other candidates need that.
        // If it stops a reference run, the next candidate that needs one takes over.
        let mut heeding = None;
        let task = self.task(job.candidate.instance);
        self.grader.grade(&task, &job.candidate, hints, || {
            self.intake.backlog.prepared(job);
            heeding = Some(token.heed());
        })
    }

    fn task(&self, instance: usize) -> Arc<Task<'a>> {
        self.tasks[instance].lock().unwrap().clone()
    }

    /// Drops all that was made for an instance. Jobs that are under way keep their own copy.
    fn reset_task(&self, instance: usize) {
        let mut task = self.tasks[instance].lock().unwrap();
        *task = Arc::new(Task::new(task.instance, task.plan.clone()));
    }

    /// Appends a result to the journal. If that fails, candidates already taken still get their results.
    fn save(&self, result: &Value) {
        let mut state = self.journal.lock().unwrap();
        if let Ok(Some(journal)) = &mut *state
            && let Err(error) = journal.append_line(&format!("{result}\n"))
        {
            notice::say(format!("{error}; no more candidates are taken"));
            self.intake.capacity.close();
            *state = Err(error);
        }
    }
}

/// Returns a result with every key, from the one grading that needs no work: that of an empty patch.
fn result_template(grader: &Grader, tasks: &[Task]) -> Result<Value> {
    let task = tasks.first().context("there is no instance to grade")?;
    let empty = Candidate::new(0, 0, "", Patch::new(None));
    let hints = ScheduleHints {
        idle_workers: 0,
        is_audited: false,
    };
    Ok(json!(grader.grade(task, &empty, hints, || ()).result))
}
