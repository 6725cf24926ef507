//! The candidates that are still owed a record. They start in the order that they came, except that while one worker
//! prepares an instance, the others go to other instances.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Condvar, Mutex};
use std::time::Instant;

use serde_json::Value;

use super::answer::{self, Answer, Label, Refusal, Reply};
use super::line::Entry;
use super::room::Seat;
use super::tally::Tally;
use crate::base::cancel::Token;
use crate::base::digest::Digest;
use crate::dataset::Candidate;

const STOPPED: &str = "proofbox was stopped before this candidate had a verdict";

pub struct Backlog {
    workers: usize,
    shares_jobs: bool,
    blank: Value,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By a number that counts up.
    jobs: BTreeMap<u64, Job>,
    next_number: u64,
    by_content: HashMap<(usize, Digest), u64>,
    ready: HashSet<usize>,
    /// An instance, and the job that prepares it.
    being_prepared: HashMap<usize, u64>,
    /// An instance, and the first job to come after its fault.
    faulted: HashMap<usize, u64>,
    busy: usize,
    is_stopped: bool,
    tally: Tally,
}

/// One grading, and all who wait for it.
struct Job {
    work: Candidate,
    /// That of its worker, once it has one.
    token: Option<Token>,
    callers: Vec<Caller>,
}

struct Caller {
    label: Label,
    reply: Reply,
    seat: Seat,
    since: Instant,
}

pub(super) struct Assignment {
    number: u64,
    pub candidate: Candidate,
    pub idle_workers: usize,
    /// The instance had a fault before this candidate came, and is to be prepared again.
    pub starts_afresh: bool,
}

pub struct Status {
    /// Candidates, in both.
    pub waiting: usize,
    pub running: usize,
    pub workers: usize,
    pub tally: Tally,
}

impl Backlog {
    pub(super) fn new(workers: usize, shares_jobs: bool, blank: Value) -> Self {
        Self {
            workers,
            shares_jobs,
            blank,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    pub fn add(&self, Entry { label, work, .. }: Entry, seat: Seat, reply: &Reply) {
        let caller = Caller {
            label,
            reply: reply.clone(),
            seat,
            since: Instant::now(),
        };
        let state = &mut *self.state.lock().unwrap();
        let work = match work.and_then(|work| match state.is_stopped {
            true => Err((Refusal::Interrupted, STOPPED.into())),
            false => Ok(work),
        }) {
            Ok(work) => work,
            Err((why, reason)) => {
                return caller.answer(answer::refused(&self.blank, why, &reason, None), &mut state.tally);
            }
        };
        let content = (work.instance, work.patch.digest());
        if let Some(twin) = state
            .by_content
            .get(&content)
            .and_then(|number| state.jobs.get_mut(number))
        {
            return twin.callers.push(caller);
        }
        if self.shares_jobs {
            state.by_content.insert(content, state.next_number);
        }
        state.jobs.insert(
            state.next_number,
            Job {
                work,
                token: None,
                callers: vec![caller],
            },
        );
        state.next_number += 1;
        self.changed.notify_one();
    }

    /// Cancels every candidate that has this id, and counts them.
    pub fn cancel(&self, id: &Value) -> usize {
        self.withdraw(Refusal::Cancelled, "the caller cancelled it", |caller| {
            caller.label.id.as_ref() == Some(id)
        })
    }

    /// Cancels the candidates whose records nobody would receive.
    pub fn cancel_abandoned(&self) {
        self.withdraw(Refusal::Cancelled, "the caller has gone", |caller| {
            caller.reply.is_closed()
        });
    }

    pub fn status(&self) -> Status {
        let state = self.state.lock().unwrap();
        let count = |running: bool| {
            state
                .jobs
                .values()
                .filter(|job| job.token.is_some() == running)
                .map(|job| job.callers.len())
                .sum()
        };
        Status {
            waiting: count(false),
            running: count(true),
            workers: self.workers,
            tally: state.tally.clone(),
        }
    }

    pub(super) fn stop(&self) {
        self.state.lock().unwrap().is_stopped = true;
        self.withdraw(Refusal::Interrupted, STOPPED, |_| true);
        self.changed.notify_all();
    }

    /// Answers the chosen callers at once. A job that no caller is left to wait for is dropped, or stopped.
    fn withdraw(&self, why: Refusal, reason: &str, is_chosen: impl Fn(&Caller) -> bool) -> usize {
        let State {
            jobs,
            by_content,
            tally,
            ..
        } = &mut *self.state.lock().unwrap();
        let mut count = 0;
        jobs.retain(|_, Job { work, token, callers }| {
            for caller in callers.extract_if(.., |caller| is_chosen(caller)) {
                caller.answer(
                    answer::refused(&self.blank, why, reason, Some(work.patch.digest())),
                    tally,
                );
                count += 1;
            }
            if callers.is_empty() {
                by_content.remove(&(work.instance, work.patch.digest()));
                token.iter().for_each(Token::cancel);
            }
            !callers.is_empty()
        });
        count
    }

    /// Waits for a job, which `token` will cancel. `None` once the backlog is stopped.
    pub(super) fn next(&self, token: &Token) -> Option<Assignment> {
        let is_idle = |state: &mut State| !state.is_stopped && state.startable().next().is_none();
        let state = &mut *self.changed.wait_while(self.state.lock().unwrap(), is_idle).unwrap();
        let (number, instance) = state.startable().next().filter(|_| !state.is_stopped)?;
        let job = state.jobs.get_mut(&number)?;
        token.reset();
        job.token = Some(token.clone());
        let (index, patch) = (job.work.index, job.work.patch.clone());
        state.busy += 1;
        let starts_afresh = state.faulted.get(&instance).is_some_and(|&first| number >= first);
        if starts_afresh {
            state.faulted.remove(&instance);
            state.ready.remove(&instance);
        }
        let mut idle_workers = 0;
        if !state.ready.contains(&instance) {
            state.being_prepared.insert(instance, number);
            let wanted = state.busy + state.startable().take(self.workers).count();
            idle_workers = self.workers.saturating_sub(wanted) / state.being_prepared.len();
        }
        let candidate = Candidate::new(index, instance, "", patch);
        Some(Assignment {
            number,
            candidate,
            idle_workers,
            starts_afresh,
        })
    }

    pub(super) fn prepared(&self, assignment: &Assignment) {
        let mut state = self.state.lock().unwrap();
        if self.end_turn(&mut state, assignment) {
            state.ready.insert(assignment.candidate.instance);
        }
    }

    /// `record` is `None` if the grader panicked.
    pub(super) fn finish(&self, assignment: &Assignment, record: Option<Value>) {
        let state = &mut *self.state.lock().unwrap();
        state.busy -= 1;
        self.end_turn(state, assignment);
        let Some(Job { work, mut callers, .. }) = state.jobs.remove(&assignment.number) else {
            return;
        };
        state.by_content.remove(&(work.instance, work.patch.digest()));
        let crashed = "proofbox crashed on this candidate; its standard error says where. Please report it";
        let record = record
            .unwrap_or_else(|| answer::refused(&self.blank, Refusal::Crashed, crashed, Some(work.patch.digest())));
        if record["resolved"].is_null() {
            state.faulted.entry(work.instance).or_insert(state.next_number);
        }
        let others: Vec<_> = callers
            .drain(1..)
            .map(|caller| (caller, answer::shared(&record)))
            .collect();
        for (caller, record) in callers.into_iter().zip([record]).chain(others) {
            caller.answer(record, &mut state.tally);
        }
    }

    /// Lets other workers at the instance, if it was this job that kept them off.
    fn end_turn(&self, state: &mut State, Assignment { number, candidate, .. }: &Assignment) -> bool {
        let had_turn = state.being_prepared.get(&candidate.instance) == Some(number);
        if had_turn {
            state.being_prepared.remove(&candidate.instance);
            self.changed.notify_all();
        }
        had_turn
    }
}

impl State {
    /// The number and the instance of each job that a worker could take now.
    fn startable(&self) -> impl Iterator<Item = (u64, usize)> {
        let waiting = self.jobs.iter().filter(|(_, job)| job.token.is_none());
        waiting
            .map(|(&number, job)| (number, job.work.instance))
            .filter(|(_, instance)| !self.being_prepared.contains_key(instance))
    }
}

impl Caller {
    fn answer(self, record: Value, tally: &mut Tally) {
        let record = self.label.put_on(record);
        tally.add(&record, self.since.elapsed());
        let _ = self.reply.send(Answer {
            line: format!("{record}\n"),
            _seat: self.seat,
        });
    }
}
