//! The steps of one grading, in one sandbox, with what was seen of each from outside.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::apply::{self, Method};
use super::fail_fast::{TestLog, Watch};
use super::image::{carried, pip};
use super::plan::{Plan, Steps};
use super::record::Logs;
use super::script::{self, Transcript, Until};
use crate::base::notice;
use crate::recipe::Cases;
use crate::reuse::{Findings, Mode, Request, Scope};
use crate::rootfs::Built;
use crate::sandbox::{Command, Input, Isolation, Network, Observed, Report, Sandbox, Session, Status};
use crate::testlog::TestStatus;
use crate::tree;

/// With the word for each in a log. Slurm's SIGTERM reaches a job's deepest processes first, and proofbox last.
const KILLS: [(i32, &str); 2] = [(libc::SIGKILL, "Killed"), (libc::SIGTERM, "Terminated")];

const MOST_CASE_BYTES: usize = 16 << 20;
const SCRIPT_PATH: &str = "/eval.sh";
/// Puts a script before each of GCC's names on the PATH. The last of the LTO options wins.
const WITHOUT_LTO: &str = r#"cd /usr/bin && for name in {,x86_64-linux-gnu-}{cc,c++,gcc,g++}{,-[0-9]*}; do
    [ -x "$name" ] || continue
    rm -f "/usr/local/bin/$name"
    printf '#!/bin/sh\nexec /usr/bin/%s "$@" -fno-lto -fno-whole-program\n' "$name" > "/usr/local/bin/$name" || exit
done; chmod +x /usr/local/bin/*"#;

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
    /// The script's own `git apply` is what failed.
    pub script_was_refused: bool,
    pub applied_by: Option<Method>,
    /// A file in which the candidate changes how tests are run.
    pub edited_runner: Option<String>,
    pub binary_files: Vec<String>,
    /// The first build command that failed.
    pub failed_build: Option<Step>,
    /// A script's `pip install` failed.
    pub install_failed: bool,
    pub test: Option<Step>,
    /// What the recipe's command for finer results told, once it has been begun.
    pub cases: Option<BTreeMap<String, TestStatus>>,
    /// A script ended inside its test step.
    pub test_cut_short: bool,
    pub has_forged_markers: bool,
    /// The deciding test at whose failure `--fail-fast` ended the test step.
    pub stopped_at: Option<String>,
    /// A program that applies patches could not be started.
    pub lacked_a_tool: bool,
    pub times: BTreeMap<&'static str, Duration>,
}

pub struct Evidence {
    pub progress: Progress,
    pub logs: Logs,

    pub findings: Findings,
    pub observer_failure: Option<String>,
    pub rerun_alone: bool,
    pub isolation: Isolation,
    pub report: Report,
    saw_a_kill: bool,
}

impl Evidence {
    /// False if the tools ran and turned the patch down before anything was built.
    pub fn may_depend_on_the_rootfs(&self) -> bool {
        self.progress.rejection.is_none() || self.progress.lacked_a_tool || !self.logs.output.is_empty()
    }

    /// Whether something other than the candidate and its limits may have had a hand in the result.
    pub fn was_disturbed(&self) -> bool {
        self.report.breach.is_none()
            && (self.report.interference.is_some() || self.report.was_suspended || self.saw_a_kill)
    }
}

pub struct Job<'a> {
    pub sandbox: Sandbox,
    pub plan: &'a Plan<'a>,
    /// For an image's environment.
    pub rootfs: Built,
    mode: Option<Mode>,
    /// What is tested is right only if pip builds the project again.
    must_build: bool,
    pub progress: Progress,
    pub logs: Logs,
    pub findings: Findings,
    observer_failure: Option<String>,
    saw_a_kill: bool,
}

impl<'a> Job<'a> {
    pub fn new(sandbox: Sandbox, plan: &'a Plan<'a>, mode: Option<Mode>) -> Self {
        let (rootfs, must_build, progress, logs, findings, observer_failure, saw_a_kill) = Default::default();
        Self {
            sandbox,
            plan,
            rootfs,
            mode,
            must_build,
            progress,
            logs,
            findings,
            observer_failure,
            saw_a_kill,
        }
    }

    /// With the environment of the image that `rootfs` is or rests on, if any.
    pub fn on(self, rootfs: &Built) -> Self {
        Self {
            rootfs: rootfs.clone(),
            ..self
        }
    }

    pub fn grade(mut self, patch: &str) -> Result<Evidence> {
        let began = Instant::now();
        self.must_build = self.lacks_pips_index() && pip::need_to_build(&self.plan.steps, patch).is_some();
        let applied = self
            .furnish(Until::End)
            .and_then(|()| apply::candidate(&mut self, patch));
        self.progress.times.insert("apply", began.elapsed());
        let ran = applied.and_then(|()| {
            if self.progress.rejection.is_some() {
                Ok(())
            } else {
                self.build_and_test()
            }
        });
        self.progress.times.insert("total", began.elapsed());
        crate::base::cancel::check()?;
        let Self {
            sandbox,
            progress,
            logs,
            findings,
            observer_failure,
            mut saw_a_kill,
            ..
        } = self;
        let isolation = sandbox.isolation().clone();
        let report = sandbox.finish()?;
        // A step of ours fails too when the sandbox is ended under it, and then the report says why.
        if report.breach.is_none() && report.interference.is_none() {
            ran?;
        }
        // A shell reports a killed command by this status. Deeper down, only the word of make or gcc tells of it: enough to
        // run the job again, though never to decide a cause.
        let test = progress.test.as_ref().filter(|_| progress.stopped_at.is_none());
        saw_a_kill |= [progress.failed_build.as_ref(), test]
            .into_iter()
            .flatten()
            .any(|step| {
                let says =
                    |words: &str| memchr::memmem::find(&logs.output[step.output.clone()], words.as_bytes()).is_some();
                KILLS.iter().any(|&(signal, word)| {
                    step.status.code() == 128 + signal || says(word) || says(&format!("Error {}", 128 + signal))
                })
            });
        Ok(Evidence {
            progress,
            logs,
            findings,
            observer_failure,
            rerun_alone: false,
            isolation,
            report,
            saw_a_kill,
        })
    }

    /// Why the test patch does not apply to the base, by itself or in the way that the row's script applies it.
    pub fn try_test_patch(&mut self) -> Result<Option<String>> {
        self.progress.rejection = apply::test_patch(self)?;
        if let (None, Steps::Script(script)) = (&self.progress.rejection, &self.plan.steps)
            && script::applies_a_patch(script)
        {
            self.furnish(Until::TestPatch)?;
            self.run_script(script)?;
        }
        Ok(self.progress.rejection.take())
    }

    /// A row's script with no candidate, as it is run for one that needs all of the build.
    pub fn run_up_to_the_tests(&mut self) -> Result<()> {
        let Steps::Script(script) = &self.plan.steps else {
            return Ok(());
        };
        self.must_build = true;
        self.furnish(Until::Tests)?;
        self.run_script(script)
    }

    /// Builds the base with its test patch for the record. The build may fail part-way, as when a test needs the fix.
    pub fn build_base(&mut self) -> Result<()> {
        self.furnish(Until::Tests)?;
        ensure!(apply::test_patch(self)?.is_none(), "the test patch does not apply");
        match &self.plan.steps {
            Steps::Script(script) => self.run_script(script)?,
            Steps::Commands { build, .. } => self.build(build, Scope::Commands)?,
        }
        self.build(&self.plan.test_build, Scope::TestBuild)?;
        match self.observer_failure.take() {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    fn build_and_test(&mut self) -> Result<()> {
        match &self.plan.steps {
            _ if self.plan.carries_scripts() => carried::build_and_test(self)?,
            Steps::Script(script) => {
                self.run_script(script)?;
                self.progress.rejection = self.progress.rejection.as_deref().map(apply::blocked_tests);
            }
            Steps::Commands { build, test } => {
                self.build(build, Scope::Commands)?;
                let goes_on = self.plan.runs_on || self.progress.failed_build.is_none();
                if let Some(first) = self.plan.test_first.as_ref().filter(|_| goes_on) {
                    self.try_tests_first(first)?;
                }
                if goes_on && self.progress.stopped_at.is_none() {
                    self.progress.test = Some(self.step("test", test, self.scope_in_tests())?);
                }
            }
        }
        self.ask_for_cases()
    }

    fn ask_for_cases(&mut self) -> Result<()> {
        let Some(Cases {
            parser,
            command: Some(command),
        }) = &self.plan.cases
        else {
            return Ok(());
        };
        let has_ended = self
            .progress
            .test
            .as_ref()
            .is_some_and(|step| matches!(step.status, Status::Exited(_)));
        if has_ended && self.progress.stopped_at.is_none() {
            self.progress.cases = Some(BTreeMap::new());
            match self.ask(&format!("(\n{command}\n) | head -c {MOST_CASE_BYTES}")) {
                Ok(output) => self.progress.cases = Some(parser.parse(&output)),
                Err(error) if self.plan.instance.expected.is_by_case => return Err(error),
                // As when the tests have wrecked their checkout. Detail is not worth a verdict.
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// They count only if one fails; otherwise the whole suite follows, and its log stands alone.
    fn try_tests_first(&mut self, command: &str) -> Result<()> {
        let start = self.logs.output.len();
        let step = self.step("test", command, self.scope_in_tests())?;
        match self.progress.stopped_at {
            Some(_) => self.progress.test = Some(step),
            None => self.logs.set_up.extend(self.logs.output.drain(start..)),
        }
        Ok(())
    }

    /// Tests are never replayed, but what the test step builds can be, if the base's was recorded.
    fn scope_in_tests(&self) -> Scope {
        if self.plan.test_build.is_empty() {
            Scope::Nothing
        } else {
            Scope::TestBuild
        }
    }

    /// Stops at the first command that fails, unless the plan runs on.
    fn build(&mut self, commands: &[String], scope: Scope) -> Result<()> {
        for command in commands {
            let step = self.step("build", command, scope)?;
            if step.status.success() || (self.plan.runs_on && script::is_harmless(command)) {
                continue;
            }
            self.progress.failed_build.get_or_insert(step);
            if !self.plan.runs_on {
                break;
            }
        }
        Ok(())
    }

    fn step(&mut self, name: &'static str, command: &str, scope: Scope) -> Result<Step> {
        let (began, is_test, mut printed) = (Instant::now(), name == "test", Vec::new());
        let status = match is_test {
            true => self.exec_tests(self.shell(command), scope, &mut printed),
            false => self.exec(self.shell(command), scope, Input::Nothing, &mut printed),
        };
        let log = &mut self.logs.output;
        log.extend(script::heading(command, is_test).as_bytes());
        let output = log.len()..log.len() + printed.len();
        log.extend(printed);
        log.extend(script::ending(is_test).as_bytes());
        *self.progress.times.entry(name).or_default() += began.elapsed();
        Ok(Step {
            command: command.to_owned(),
            status: status?,
            output,
        })
    }

    /// Puts the row's script and our wrappers in place, before any of the candidate's doing can get in the way.
    fn furnish(&mut self, until: Until) -> Result<()> {
        if self.plan.trades.no_lto {
            self.housekeep(WITHOUT_LTO)?;
        }
        let Steps::Script(script) = &self.plan.steps else {
            return Ok(());
        };
        let script = script::instrumented(script, until, self.mode.is_some());
        self.sandbox
            .import(|out| Ok(tree::one_file(out, &SCRIPT_PATH[1..], script.as_bytes())?))
    }

    fn run_script(&mut self, script: &str) -> Result<()> {
        let mut transcript = Transcript::new();
        let status = self.exec_script(SCRIPT_PATH, &mut transcript)?;
        let needs_no_install = self.lacks_pips_index() && !self.must_build;
        self.logs.output = transcript.finish(script, status, needs_no_install, &mut self.progress);
        Ok(())
    }

    /// The harnesses start it wherever the image says.
    pub fn exec_script(&mut self, path: &str, transcript: &mut Transcript) -> Result<Status> {
        let directory = self.rootfs.directory().filter(|_| self.plan.is_on_an_image());
        let command = self
            .rootfs
            .command(["/bin/bash", path], directory.unwrap_or(&self.plan.directory));
        let command = if self.lacks_pips_index() {
            pip::offline(command, self.must_build)
        } else {
            command
        };
        self.exec_tests(command, Scope::Commands, transcript)
    }

    fn lacks_pips_index(&self) -> bool {
        self.plan.is_on_an_image() && self.sandbox.isolation().network == Network::None
    }

    /// Runs one of our own commands, whose output goes to the set-up log and is never parsed.
    pub fn set_up(&mut self, command: &str, input: impl AsRef<[u8]>) -> Result<(Status, Vec<u8>)> {
        let mut output = Vec::new();
        let status = self.exec(
            self.shell(command),
            Scope::Nothing,
            Input::Bytes(input.as_ref()),
            &mut output,
        )?;
        self.progress.lacked_a_tool |= matches!(status.code(), 126 | 127 | 129..);
        if !output.is_empty() {
            self.logs
                .set_up
                .extend([format!("+ {command}\n").as_bytes(), &output].concat());
        }
        Ok((status, output))
    }

    /// What a command of ours prints, which is neither logged nor mixed with its complaints.
    pub fn ask(&mut self, command: &str) -> Result<Vec<u8>> {
        self.ask_about(command, Input::Nothing)
    }

    pub fn ask_about(&mut self, command: &str, input: Input) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.exec(
            self.shell(&format!("exec 2> /dev/null; {command}")),
            Scope::Nothing,
            input,
            &mut output,
        )?;
        Ok(output)
    }

    /// Like [`Self::set_up`], for a command that runs before the candidate can have made it fail.
    pub fn housekeep(&mut self, command: &str) -> Result<()> {
        let (status, output) = self.set_up(command, "")?;
        ensure!(
            status.success(),
            "cannot set up the sandbox: {}",
            String::from_utf8_lossy(&output).trim()
        );
        Ok(())
    }

    /// The test patch's files are the command's `"$@"`.
    fn shell(&self, command: &str) -> Command {
        let words = ["/bin/bash", "-o", "pipefail", "-c", command, "bash"].map(OsString::from);
        self.rootfs.command(
            words.into_iter().chain(self.plan.test_files.iter().cloned()),
            &self.plan.directory,
        )
    }

    fn exec_tests(&mut self, command: Command, scope: Scope, log: &mut impl TestLog) -> Result<Status> {
        let (mut watch, saw_a_kill) = (Watch::new(self.plan, log)?, self.saw_a_kill);
        let status = self.exec(command, scope, Input::Nothing, &mut watch)?;
        if watch.failed.is_some() {
            // The signal was our own.
            (self.progress.stopped_at, self.saw_a_kill) = (watch.failed, saw_a_kill);
        }
        Ok(status)
    }

    fn exec(&mut self, command: Command, scope: Scope, input: Input, session: &mut impl Session) -> Result<Status> {
        let request = |mode| Request::new(mode, scope, self.scope_in_tests()).to_observe();
        let observe = self.mode.filter(|_| scope != Scope::Nothing).map(request);
        let exit = self.sandbox.exec(&Command { observe, ..command }, input, session)?;
        match exit.observed {
            Some(Observed::Done(findings)) => self.findings.add(&findings),
            Some(Observed::Unavailable(why)) if self.mode == Some(Mode::Record) => bail!("{why}"),
            Some(Observed::Unavailable(why)) => notice::say_once(format!("{why}, so no command is reused")),
            Some(Observed::Failed(why)) => self.observer_failure = Some(why),
            None => {}
        }
        self.saw_a_kill |= KILLS
            .iter()
            .any(|&(signal, _)| exit.status == Status::Signalled(signal));
        Ok(exit.status)
    }
}
