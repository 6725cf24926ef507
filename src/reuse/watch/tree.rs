//! The processes of a watched command that are still alive, and who started whom.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::main_function::Waypoint;
use crate::reuse::file_state::FileId;
use crate::sandbox::observer::{Pid, Untraced};

const INIT: Pid = Pid::from_raw(1);
/// A reused pid could close a chain of parents into a loop.
const MAX_DEPTH: usize = 256;
/// A program that kills a runner and exits at once may be reported first. The runner's death follows within this time.
const REPORTING_DELAY: Duration = Duration::from_secs(1);
/// A program such as `kill` may be reported gone before its signal is seen. This many are remembered.
const REMEMBERED_SENDERS: usize = 256;

#[derive(Default)]
pub struct Process {
    pub parent: Option<Pid>,
    pub executable: Option<Rc<str>>,
    /// It runs a project program, or was started by one.
    pub is_project: bool,
    /// The run of a project program in the tests, which is counted when the process ends.
    pub run: Option<Run>,
    /// The script of the checkout that it runs in the tests, whose run is counted likewise.
    pub script: Option<String>,
    /// A handle on it, once it is no longer traced.
    pub untraced: Option<Untraced>,
    /// The signals that it got which a project program beneath it may have sent.
    pub suspect_signals: Vec<i32>,
    /// When a project program beneath it last ended, unless it has been seen alive since.
    project_ended: Option<Instant>,
}

pub struct Run {
    pub name: String,
    pub executable: FileId,
    /// Where its breakpoint is, until it has reached `main`.
    pub waypoint: Option<Waypoint>,
}

impl Process {
    /// Returns whether all that it runs is known to be no code of the project's.
    fn is_trusted(&self) -> bool {
        !self.is_project && self.untraced.is_none()
    }
}

#[derive(Default)]
pub struct Tree {
    processes: HashMap<Pid, Process>,
    /// The latest trusted processes that have ended.
    ended_trusted: VecDeque<Pid>,
}

impl Tree {
    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    /// Returns a process that has just been seen alive. The root and orphans are added here, as no fork announces them.
    pub fn alive(&mut self, pid: Pid) -> &mut Process {
        let process = self.processes.entry(pid).or_default();
        process.project_ended = None;
        process
    }

    pub fn add_child(&mut self, parent_pid: Pid, child: Pid) {
        let parent = self.alive(parent_pid);
        let process = Process {
            parent: Some(parent_pid),
            executable: parent.executable.clone(),
            is_project: parent.is_project,
            ..Process::default()
        };
        self.processes.insert(child, process);
    }

    pub fn remove(&mut self, pid: Pid) -> Option<Process> {
        if self.get(pid)?.is_project || self.has_project_beneath(pid) {
            for ancestor in self.ancestors(pid).collect::<Vec<_>>() {
                if let Some(ancestor) = self.processes.get_mut(&ancestor) {
                    ancestor.project_ended = Some(Instant::now());
                }
            }
        }
        let process = self.processes.remove(&pid)?;
        if process.is_trusted() {
            self.ended_trusted.push_front(pid);
            self.ended_trusted.truncate(REMEMBERED_SENDERS);
        }
        Some(process)
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.processes.keys().copied().collect()
    }

    /// Returns the untraced processes that have ended, among those that `is_wanted` picks.
    pub fn ended_untraced(&self, is_wanted: impl Fn(&Process) -> bool) -> Vec<Pid> {
        let has_ended = |process: &Process| process.untraced.as_ref().is_some_and(Untraced::has_ended);
        let wanted = self.processes.iter().filter(|(_, process)| is_wanted(process));
        wanted
            .filter(|(_, process)| has_ended(process))
            .map(|(&pid, _)| pid)
            .collect()
    }

    /// Returns whether a project program runs beneath a process, or did so until a moment ago.
    pub fn has_project_beneath(&self, pid: Pid) -> bool {
        let ended = self.get(pid).and_then(|process| process.project_ended);
        let mut projects = self.processes.iter().filter(|(_, process)| process.is_project);
        ended.is_some_and(|time| time.elapsed() < REPORTING_DELAY)
            || projects.any(|(&project, _)| self.ancestors(project).any(|ancestor| ancestor == pid))
    }

    /// Returns whether the sender of a signal is known to run no code of the project's.
    pub fn is_trusted(&self, sender: Pid) -> bool {
        match self.get(sender) {
            Some(process) => process.is_trusted(),
            None => sender == INIT || self.ended_trusted.contains(&sender),
        }
    }

    fn ancestors(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        let parent_of = |pid: &Pid| self.get(*pid)?.parent;
        std::iter::successors(parent_of(&pid), parent_of).take(MAX_DEPTH)
    }
}
