//! The candidates that are still owed a result. They start in the order that they came, except that while one worker
//! prepares an instance, the others go to other instances.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Condvar, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::answer::{self, Answer, AnswerSender, CallerKeys, Refusal, RefusalKind};
use super::capacity::Permit;
use super::line::{Cancellation, Request};
use super::statistics::Statistics;
use crate::base::cancel::Token;
use crate::base::digest::Digest;
use crate::dataset::Candidate;
use crate::grade::Graded;

const STOPPED: &str = "proofbox was stopped before this candidate had a verdict";
const CRASHED: &str = "proofbox crashed on this candidate; its standard error says where. Please report it";

pub struct Backlog {
    workers: usize,
    /// Whether identical candidates are graded once.
    shares_jobs: bool,
    /// A result with every key, from which those of refused candidates are made.
    template: Value,
    state: Mutex<State>,
    changed: Condvar,
    statistics: Mutex<Statistics>,
}

#[derive(Default)]
struct State {
    /// How many requests have come.
    arrivals: usize,
    /// The key is the arrival number of the request that began the job.
    jobs: BTreeMap<usize, Job>,
    /// Finds the job that an identical candidate can share.
    job_by_content: HashMap<Content, usize>,
    prepared_instances: HashSet<usize>,
    /// Maps an instance to the job that is preparing it.
    being_prepared: HashMap<usize, usize>,
    /// Maps an instance to the arrival number of the first request after its fault.
    faulted: HashMap<usize, usize>,
    busy_workers: usize,
    is_stopped: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct Content {
    instance: usize,
    patch: Digest,
}

impl Content {
    fn of(candidate: &Candidate) -> Self {
        Self {
            instance: candidate.instance,
            patch: candidate.patch.digest(),
        }
    }
}

/// One grading, and all who wait for it.
struct Job {
    candidate: Candidate,
    /// Cancels the worker that runs the job. It is `None` while the job waits.
    token: Option<Token>,
    callers: Vec<Caller>,
}

struct Caller {
    arrival: usize,
    keys: CallerKeys,
    log_tail: usize,
    sender: AnswerSender,
    permit: Permit,
    arrived_at: Instant,
}

/// A job as its worker sees it.
pub(super) struct StartedJob {
    number: usize,
    pub candidate: Candidate,
    pub idle_workers: usize,
    /// The instance had a fault before this candidate came, and is to be prepared again.
    pub starts_afresh: bool,
}

/// A snapshot of the backlog. `waiting` and `running` count candidates, not jobs.
pub struct Status {
    pub waiting: usize,
    pub running: usize,
    pub workers: usize,
    pub statistics: Statistics,
}

impl Backlog {
    pub(super) fn new(workers: usize, shares_jobs: bool, template: Value) -> Self {
        Self {
            workers,
            shares_jobs,
            template,
            state: Mutex::default(),
            changed: Condvar::new(),
            statistics: Mutex::default(),
        }
    }

    /// Takes a request in. Exactly one answer to it will be sent to `sender`.
    pub fn add(&self, request: Request, permit: Permit, sender: &AnswerSender) {
        let state = &mut *self.state.lock().unwrap();
        let arrival = state.arrivals;
        state.arrivals += 1;
        let caller = Caller {
            arrival,
            keys: request.keys,
            log_tail: request.log_tail,
            sender: sender.clone(),
            permit,
            arrived_at: Instant::now(),
        };
        let candidate = match request.candidate {
            Err(refusal) => return self.refuse(caller, &refusal, None),
            Ok(_) if state.is_stopped => {
                return self.refuse(caller, &Refusal::new(RefusalKind::Interrupted, STOPPED), None);
            }
            Ok(candidate) => candidate,
        };
        let content = Content::of(&candidate);
        if let Some(number) = state.job_by_content.get(&content)
            && let Some(job) = state.jobs.get_mut(number)
        {
            job.callers.push(caller);
            return;
        }
        if self.shares_jobs {
            state.job_by_content.insert(content, arrival);
        }
        let job = Job {
            candidate,
            token: None,
            callers: vec![caller],
        };
        state.jobs.insert(arrival, job);
        self.changed.notify_one();
    }

    /// Cancels the unfinished candidates that `which` names, and returns how many there were.
    pub fn cancel(&self, which: &Cancellation) -> usize {
        let refusal = Refusal::new(RefusalKind::Cancelled, "the caller cancelled it");
        self.withdraw(&refusal, |caller| match which {
            Cancellation::Id(id) => caller.keys.id.as_ref() == Some(id),
            Cancellation::Index(index) => caller.keys.index == *index,
        })
    }

    /// Cancels the candidates whose results nobody would receive.
    pub fn cancel_abandoned(&self) {
        let refusal = Refusal::new(RefusalKind::Cancelled, "the caller has gone");
        self.withdraw(&refusal, |caller| caller.sender.is_closed());
    }

    pub fn status(&self) -> Status {
        let mut status = Status {
            waiting: 0,
            running: 0,
            workers: self.workers,
            statistics: self.statistics.lock().unwrap().clone(),
        };
        for job in self.state.lock().unwrap().jobs.values() {
            match job.token {
                Some(_) => status.running += job.callers.len(),
                None => status.waiting += job.callers.len(),
            }
        }
        status
    }

    /// Answers every candidate as interrupted, and lets the workers end.
    pub(super) fn stop(&self) {
        self.state.lock().unwrap().is_stopped = true;
        self.withdraw(&Refusal::new(RefusalKind::Interrupted, STOPPED), |_| true);
        self.changed.notify_all();
    }

    /// Refuses the chosen callers at once, and counts them. A job that is left with no caller is dropped or stopped.
    fn withdraw(&self, refusal: &Refusal, is_chosen: impl Fn(&Caller) -> bool) -> usize {
        let state = &mut *self.state.lock().unwrap();
        let mut count = 0;
        state.jobs.retain(|_, job| {
            for caller in job.callers.extract_if(.., |caller| is_chosen(caller)) {
                self.refuse(caller, refusal, Some(job.candidate.patch.digest()));
                count += 1;
            }
            if !job.callers.is_empty() {
                return true;
            }
            state.job_by_content.remove(&Content::of(&job.candidate));
            if let Some(token) = &job.token {
                token.cancel();
            }
            false
        });
        count
    }

    /// Waits for a job, which `token` will be able to cancel. Returns `None` once the backlog is stopped.
    pub(super) fn next(&self, token: &Token) -> Option<StartedJob> {
        let mut state = self.state.lock().unwrap();
        while !state.is_stopped {
            let first = state.startable().next();
            match first {
                Some(number) => return Some(self.start(&mut state, number, token)),
                None => state = self.changed.wait(state).unwrap(),
            }
        }
        None
    }

    fn start(&self, state: &mut State, number: usize, token: &Token) -> StartedJob {
        let job = state.jobs.get_mut(&number).expect("the job is waiting");
        token.reset();
        job.token = Some(token.clone());
        let instance = job.candidate.instance;
        let candidate = Candidate::new(job.candidate.index, instance, "", job.candidate.patch.clone());
        state.busy_workers += 1;
        let starts_afresh = state.faulted.get(&instance).is_some_and(|&first| number >= first);
        if starts_afresh {
            state.faulted.remove(&instance);
            state.prepared_instances.remove(&instance);
        }
        let mut idle_workers = 0;
        if !state.prepared_instances.contains(&instance) {
            state.being_prepared.insert(instance, number);
            let needed = state.busy_workers + state.startable().take(self.workers).count();
            idle_workers = self.workers.saturating_sub(needed) / state.being_prepared.len();
        }
        StartedJob {
            number,
            candidate,
            idle_workers,
            starts_afresh,
        }
    }

    /// Notes that the job's instance is prepared.
    pub(super) fn prepared(&self, job: &StartedJob) {
        let mut state = self.state.lock().unwrap();
        if self.release_instance(&mut state, job) {
            state.prepared_instances.insert(job.candidate.instance);
        }
    }

    /// Notes that an instance must be prepared again.
    pub(super) fn forget_preparation(&self, instance: usize) {
        self.state.lock().unwrap().prepared_instances.remove(&instance);
    }

    /// Answers the job's callers. `graded` is `None` if the grader panicked.
    ///
    /// Each graded candidate's result goes to `save` before its caller can see it. There its `index` counts all the
    /// requests of this process, and its `instance_id` is spelled as in the dataset.
    pub(super) fn finish(&self, job: &StartedJob, graded: Option<&Graded>, save: &dyn Fn(&Value)) {
        let has_verdict = graded.is_some_and(|graded| graded.result.verdict.resolved.is_some());
        // The rest is done without the lock, so that a slow disk holds up only this worker.
        let callers = self.remove(job, has_verdict);
        for (position, caller) in callers.into_iter().enumerate() {
            let Some(graded) = graded else {
                let refusal = Refusal::new(RefusalKind::Crashed, CRASHED);
                self.refuse(caller, &refusal, Some(job.candidate.patch.digest()));
                continue;
            };
            let mut result = json!(graded.result);
            if position > 0 {
                answer::mark_as_shared(&mut result);
            }
            let mut saved = result.clone();
            let saved_keys = CallerKeys {
                index: caller.arrival,
                instance_id: Some(graded.result.instance_id.clone()),
                ..caller.keys.clone()
            };
            saved_keys.write_into(&mut saved);
            save(&saved);
            self.answer(caller, result, Some(graded));
        }
    }

    /// Forgets a job that has ended, and returns the callers who still wait for it.
    fn remove(&self, job: &StartedJob, has_verdict: bool) -> Vec<Caller> {
        let state = &mut *self.state.lock().unwrap();
        state.busy_workers -= 1;
        self.release_instance(state, job);
        let Some(Job { candidate, callers, .. }) = state.jobs.remove(&job.number) else {
            return Vec::new();
        };
        state.job_by_content.remove(&Content::of(&candidate));
        if !has_verdict {
            state.faulted.entry(candidate.instance).or_insert(state.arrivals);
        }
        callers
    }

    /// Lets other workers start on the job's instance. Returns whether this job was keeping them off it.
    fn release_instance(&self, state: &mut State, job: &StartedJob) -> bool {
        let instance = job.candidate.instance;
        let was_preparing = state.being_prepared.get(&instance) == Some(&job.number);
        if was_preparing {
            state.being_prepared.remove(&instance);
            self.changed.notify_all();
        }
        was_preparing
    }

    fn refuse(&self, caller: Caller, refusal: &Refusal, patch: Option<Digest>) {
        tracing::debug!(arrival = caller.arrival, why = ?refusal.kind, "a candidate is not graded");
        self.answer(caller, refusal.to_result(&self.template, patch), None);
    }

    fn answer(&self, caller: Caller, mut result: Value, graded: Option<&Graded>) {
        caller.keys.write_into(&mut result);
        if caller.log_tail > 0 {
            result["log_tail"] = json!(graded.and_then(|graded| graded.log_tail(caller.log_tail)));
        }
        let latency = caller.arrived_at.elapsed();
        self.statistics.lock().unwrap().add(&result, latency);
        let answer = Answer {
            line: format!("{result}\n"),
            _permit: caller.permit,
        };
        // A caller that has gone needs no answer.
        let _ = caller.sender.send(answer);
    }
}

impl State {
    /// Returns the numbers of the jobs that a worker could start now, oldest first.
    fn startable(&self) -> impl Iterator<Item = usize> {
        self.jobs
            .iter()
            .filter(|(_, job)| job.token.is_none() && !self.being_prepared.contains_key(&job.candidate.instance))
            .map(|(&number, _)| number)
    }
}
