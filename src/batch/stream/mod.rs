//! Candidates that keep coming. Each takes a seat, waits in the backlog, and gets exactly one record.

mod answer;
mod backlog;
mod line;
mod room;
mod tally;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

pub use answer::{Answer, Refusal, Reply};
use anyhow::{Context, Result};
use backlog::Assignment;
pub use backlog::{Backlog, Status};
pub use line::{Entry, Line, Parser};
pub use room::{NoRoom, Room};
use serde_json::Value;
pub use tally::Tally;

use crate::base::cancel::{self, Token};
use crate::dataset::{Candidate, Patch};
use crate::grade::{Grader, Occasion, Task};

/// Keeps `workers` threads grading what `feed` puts into the backlog. When it returns, or on Ctrl-C, the room is closed
/// and whatever is left is answered as interrupted. With `shares_jobs`, identical candidates in it are graded once.
pub fn grade<T>(
    grader: &Grader,
    tasks: Vec<Task>,
    workers: usize,
    shares_jobs: bool,
    room: &Room,
    feed: impl FnOnce(&Arc<Backlog>) -> T,
) -> Result<T> {
    let backlog = Arc::new(Backlog::new(workers, shares_jobs, blank_record(grader, &tasks)?));
    let tasks: Vec<_> = tasks.into_iter().map(|task| Mutex::new(Arc::new(task))).collect();
    let tokens = (0..workers)
        .map(|_| Token::new())
        .collect::<Result<Vec<_>, _>>()
        .context("lower -j")?;
    let fed = Token::new()?;
    Ok(std::thread::scope(|scope| {
        for token in &tokens {
            scope.spawn(|| {
                while let Some(assignment) = backlog.next(token) {
                    work(
                        grader,
                        &tasks[assignment.candidate.instance],
                        &backlog,
                        &assignment,
                        token,
                    );
                }
            });
        }
        scope.spawn(|| {
            fed.wait();
            room.close();
            backlog.stop();
        });
        let result = feed(&backlog);
        fed.cancel();
        result
    }))
}

fn work(grader: &Grader, task: &Mutex<Arc<Task>>, backlog: &Backlog, assignment: &Assignment, token: &Token) {
    let task = {
        let mut task = task.lock().unwrap();
        if assignment.starts_afresh {
            // A task remembers its failures, and they may have passed.
            *task = Arc::new(Task::new(task.instance, task.plan.clone()));
        }
        task.clone()
    };
    let occasion = Occasion {
        idle_workers: assignment.idle_workers,
        is_audited: false,
    };
    let graded = catch_unwind(AssertUnwindSafe(|| {
        // Not before the instance is ready: its other candidates need that work.
        let mut heeding = None;
        grader.grade(&task, &assignment.candidate, occasion, || {
            backlog.prepared(assignment);
            heeding = Some(token.heed());
        })
    }));
    let record = graded.ok().map(|graded| graded.record);
    if cancel::signal().is_some() && record.as_ref().is_none_or(|record| record.verdict.resolved.is_none()) {
        // What was cut short by Ctrl-C has no verdict.
        backlog.stop();
    }
    backlog.finish(assignment, record.map(|record| serde_json::json!(record)));
}

/// Every key of a record, from the one grading that needs no work: that of no patch.
fn blank_record(grader: &Grader, tasks: &[Task]) -> Result<Value> {
    let task = tasks.first().context("there is no instance to grade")?;
    let nothing = Candidate::new(0, 0, "", Patch::new(None));
    let occasion = Occasion {
        idle_workers: 0,
        is_audited: false,
    };
    Ok(serde_json::json!(grader.grade(task, &nothing, occasion, || ()).record))
}
