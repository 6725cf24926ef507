//! The steps of one grading, in one sandbox, with what was seen of each from outside.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::apply::{self, Applied};
use super::plan::{Plan, Steps};
use super::record::Logs;
use super::script::{self, Transcript, Until};
use crate::base::notice;
use crate::reuse::Mode;
use crate::sandbox::{Command, Input, Isolation, Observed, Report, Sandbox, Session, Status};
use crate::tree;

const SCRIPT_PATH: &str = "/eval.sh";

/// One command of the build or the test step.
pub struct Step {
    pub command: String,
    pub status: Status,
    /// Its part of the log.
    pub output: Range<usize>,
}

/// How far the steps got.
#[derive(Default)]
pub struct Progress {
    /// Why a patch did not apply.
    pub rejection: Option<String>,
    /// The first build command that failed.
    pub failed_build: Option<Step>,
    pub test: Option<Step>,
    /// A script ended inside its test step.
    pub test_cut_short: bool,
    pub has_forged_markers: bool,
    pub times: BTreeMap<&'static str, Duration>,
}

pub struct Evidence {
    pub progress: Progress,
    pub logs: Logs,
    pub applied_fuzzily: bool,
    pub compiler_runs: u64,
    pub observer_failure: Option<String>,
    pub rerun_alone: bool,
    pub isolation: Isolation,
    pub report: Report,
    saw_sigkill: bool,
}

impl Evidence {
    /// Whether something other than the candidate and its limits may have had a hand in the result.
    pub fn was_disturbed(&self) -> bool {
        self.report.breach.is_none() && (self.report.interference.is_some() || self.saw_sigkill)
    }
}

pub struct Job<'a> {
    pub sandbox: Sandbox,
    pub plan: &'a Plan<'a>,
    mode: Option<Mode>,
    progress: Progress,
    logs: Logs,
    compiler_runs: u64,
    observer_failure: Option<String>,
    saw_sigkill: bool,
}

impl<'a> Job<'a> {
    pub fn new(sandbox: Sandbox, plan: &'a Plan<'a>, mode: Option<Mode>) -> Self {
        let (progress, logs) = Default::default();
        Self { sandbox, plan, mode, progress, logs, compiler_runs: 0, observer_failure: None, saw_sigkill: false }
    }

    pub fn grade(mut self, patch: &str) -> Result<Evidence> {
        let began = Instant::now();
        let applied = self.install_script(Until::End).and_then(|()| apply::candidate(&mut self, patch));
        self.progress.times.insert("apply", began.elapsed());
        let applied_fuzzily = matches!(applied, Ok(Applied::Fuzzily));
        let ran = applied.and_then(|applied| match applied {
            Applied::Rejected(why) => {
                self.progress.rejection = Some(why);
                Ok(())
            }
            _ => self.build_and_test(),
        });
        self.progress.times.insert("total", began.elapsed());
        crate::base::cancel::check()?;
        let Self { sandbox, progress, logs, compiler_runs, observer_failure, mut saw_sigkill, .. } = self;
        let isolation = sandbox.isolation().clone();
        let report = sandbox.finish()?;
        // A step of ours fails too when the sandbox is ended under it, and then the report says why.
        if report.breach.is_none() && report.interference.is_none() {
            ran?;
        }
        // A shell reports a killed command by this status. Deeper down, only the word of make or gcc tells of it: enough to
        // run the job again, though never to decide a cause.
        saw_sigkill |= [&progress.failed_build, &progress.test].into_iter().flatten().any(|step| {
            let says =
                |words: &str| memchr::memmem::find(&logs.output[step.output.clone()], words.as_bytes()).is_some();
            step.status.code() == 128 + libc::SIGKILL || says("Killed") || says("Error 137")
        });
        Ok(Evidence {
            progress,
            logs,
            applied_fuzzily,
            compiler_runs,
            observer_failure,
            rerun_alone: false,
            isolation,
            report,
            saw_sigkill,
        })
    }

    /// Why the test patch does not apply to the base, by itself or in the way that the row's script applies it.
    pub fn try_test_patch(&mut self) -> Result<Option<String>> {
        self.progress.rejection = apply::test_patch(self)?;
        if let (None, Steps::Script(script)) = (&self.progress.rejection, &self.plan.steps)
            && script::applies_a_patch(script)
        {
            self.install_script(Until::TestPatch)?;
            self.run_script(script)?;
        }
        Ok(self.progress.rejection.take())
    }

    /// Builds the base with its test patch for the record. The build may fail part-way, as when a test needs the fix.
    pub fn build_base(&mut self) -> Result<()> {
        self.install_script(Until::Tests)?;
        ensure!(apply::test_patch(self)?.is_none(), "the test patch does not apply");
        match &self.plan.steps {
            Steps::Script(script) => self.run_script(script)?,
            Steps::Commands { build, .. } => self.build(build)?,
        }
        self.build(&self.plan.test_build)?;
        match self.observer_failure.take() {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    fn build_and_test(&mut self) -> Result<()> {
        match &self.plan.steps {
            Steps::Script(script) => {
                self.run_script(script)?;
                self.progress.rejection = self.progress.rejection.as_deref().map(apply::blocked_tests);
            }
            Steps::Commands { build, test } => {
                self.build(build)?;
                if self.progress.failed_build.is_none() {
                    self.progress.test = Some(self.step("test", test, self.follows_tests())?);
                }
            }
        }
        Ok(())
    }

    /// Tests are never replayed, but the compiler runs among them can be if the base's were recorded.
    fn follows_tests(&self) -> bool {
        !self.plan.test_build.is_empty()
    }

    /// Stops at the first command that fails.
    fn build(&mut self, commands: &[String]) -> Result<()> {
        for command in commands {
            let step = self.step("build", command, true)?;
            if !step.status.success() {
                self.progress.failed_build.get_or_insert(step);
                break;
            }
        }
        Ok(())
    }

    fn step(&mut self, name: &'static str, command: &str, observed: bool) -> Result<Step> {
        let began = Instant::now();
        let mut log = std::mem::take(&mut self.logs.output);
        log.extend(script::heading(command, name == "test").as_bytes());
        let start = log.len();
        let status = self.exec(self.shell(command), observed, Input::Nothing, &mut log);
        let output = start..log.len();
        log.extend(script::ending(name == "test").as_bytes());
        self.logs.output = log;
        *self.progress.times.entry(name).or_default() += began.elapsed();
        Ok(Step { command: command.to_owned(), status: status?, output })
    }

    /// Puts the row's script in place before any of the candidate's doing can get in the way.
    fn install_script(&mut self, until: Until) -> Result<()> {
        let Steps::Script(script) = &self.plan.steps else { return Ok(()) };
        let script = script::instrumented(script, until, self.mode.is_some() && !self.follows_tests());
        self.sandbox.import(|out| Ok(tree::one_file(out, &SCRIPT_PATH[1..], script.as_bytes())?))
    }

    fn run_script(&mut self, script: &str) -> Result<()> {
        let mut transcript = Transcript::new();
        let command = Command::new(["/bin/bash", SCRIPT_PATH], &self.plan.directory);
        let status = self.exec(command, true, Input::Nothing, &mut transcript)?;
        self.logs.output = transcript.finish(script, status, &mut self.progress);
        Ok(())
    }

    /// Runs one of our own commands, whose output goes to the set-up log and is never parsed.
    pub fn set_up(&mut self, command: &str, input: &str) -> Result<(Status, Vec<u8>)> {
        let mut output = Vec::new();
        let status = self.exec(self.shell(command), false, Input::Bytes(input.as_bytes()), &mut output)?;
        if !output.is_empty() {
            self.logs.set_up.extend([format!("+ {command}\n").as_bytes(), &output].concat());
        }
        Ok((status, output))
    }

    /// Like [`Self::set_up`], for a command that runs before the candidate can have made it fail.
    pub fn housekeep(&mut self, command: &str) -> Result<()> {
        let (status, output) = self.set_up(command, "")?;
        ensure!(status.success(), "cannot set up the sandbox: {}", String::from_utf8_lossy(&output).trim());
        Ok(())
    }

    /// The test patch's files are the command's `"$@"`.
    fn shell(&self, command: &str) -> Command {
        let words = ["/bin/bash", "-o", "pipefail", "-c", command, "bash"].map(OsString::from);
        Command::new(words.into_iter().chain(self.plan.test_files.iter().cloned()), &self.plan.directory)
    }

    fn exec(&mut self, command: Command, observed: bool, input: Input, session: &mut impl Session) -> Result<Status> {
        let observe = self.mode.filter(|_| observed).map(Mode::request);
        let exit = self.sandbox.exec(&Command { observe, ..command }, input, session)?;
        match exit.observed {
            Some(Observed::Done(count)) => self.compiler_runs += count.parse().unwrap_or(0),
            Some(Observed::Unavailable(why)) if self.mode == Some(Mode::Record) => bail!("{why}"),
            Some(Observed::Unavailable(why)) => notice::say_once(format!("{why}, so no compiler run is reused")),
            Some(Observed::Failed(why)) => self.observer_failure = Some(why),
            None => {}
        }
        self.saw_sigkill |= exit.status == Status::Signalled(libc::SIGKILL);
        Ok(exit.status)
    }
}
