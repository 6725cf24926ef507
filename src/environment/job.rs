//! One run in one sandbox: starts commands in the checkout, and keeps what was seen of them from outside.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::fail_fast::{FailFast, TestLog};
use super::file_changes::{ChangeContext, FileChanges, Snapshots};
use super::procedure::Procedure;
use super::progress::{Logs, Progress, error_line};
use crate::base::notice;
use crate::dataset::diff;
use crate::reuse::{Findings, Mode, Request, Scope, WatchOptions};
use crate::rootfs::Built;
use crate::sandbox::{ChangeQuery, Changes, Command, Input, Network, Observed, Sandbox, Session, Status};
use crate::tree;

/// People and schedulers end processes with these. A program that crashes gets others.
const KILL_SIGNALS: [i32; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGKILL,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGTERM,
];

/// Whether a command's processes belong to the tests from its start.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Build,
    Tests,
}

/// What an environment decides about how scripts start.
pub struct ScriptSettings {
    pub directory: PathBuf,
    pub variables: Vec<(&'static str, &'static str)>,
    /// Whether a failed `pip install` in the script counts as a failed build.
    pub needs_install: bool,
}

pub struct Job<'a> {
    pub sandbox: Sandbox,
    pub procedure: &'a Procedure<'a>,
    pub rootfs: &'a Built,
    /// The mode of the observer, which watches a command's processes and can record or replay them. `None` runs without
    /// it.
    pub observer_mode: Option<Mode>,
    pub script: ScriptSettings,
    /// Whether changed files are listed as the run goes on. Work on the base alone has no need of that.
    pub takes_snapshots: bool,
    /// The files that git tracked before the run, where the checkout also holds built ones.
    pub tracked_files: Option<HashSet<PathBuf>>,

    pub progress: Progress,
    pub logs: Logs,
    pub snapshots: Snapshots,
    pub findings: Findings,
    /// Why the observer broke off, if it did. The run cannot be trusted then.
    pub observer_failure: Option<String>,
    /// Whether some command ran with no observer, so that less is known about its processes.
    pub ran_unwatched: bool,
}

impl<'a> Job<'a> {
    pub fn new(sandbox: Sandbox, procedure: &'a Procedure<'a>, rootfs: &'a Built, observer_mode: Option<Mode>) -> Self {
        Self {
            sandbox,
            procedure,
            rootfs,
            observer_mode,
            script: ScriptSettings {
                directory: procedure.directory.clone(),
                variables: Vec::new(),
                needs_install: true,
            },
            takes_snapshots: false,
            tracked_files: None,
            progress: Progress::default(),
            logs: Logs::default(),
            snapshots: Snapshots::default(),
            findings: Findings::default(),
            observer_failure: None,
            ran_unwatched: false,
        }
    }

    /// Runs one of our own commands. Its output goes to the set-up log, which is never parsed for results.
    pub fn run_internal(&mut self, command: &str, input: &[u8]) -> Result<(Status, Vec<u8>)> {
        let mut output = Vec::new();
        let status = self.exec(
            self.root_shell(command),
            Scope::Nothing,
            Phase::Build,
            Input::Bytes(input),
            &mut output,
        )?;
        let could_not_start = matches!(status.code(), 126 | 127);
        let was_killed = status.code() > 128;
        if could_not_start || was_killed {
            self.progress.lacked_a_tool = true;
        }
        if !output.is_empty() {
            // The first line of a longer command is a comment that says what it does.
            let title = command.lines().next().unwrap_or_default();
            self.logs.internal_output.extend(format!("+ {title}\n").as_bytes());
            self.logs.internal_output.extend(&output);
        }
        Ok((status, output))
    }

    /// Runs one of our own commands, and returns its error message if it fails.
    pub fn try_internal(&mut self, command: &str, input: &[u8]) -> Result<Option<String>> {
        let (status, output) = self.run_internal(command, input)?;
        if status.success() {
            return Ok(None);
        }
        Ok(Some(error_line(&output, status)))
    }

    /// Runs one of our own commands, and fails if it does. Use it only where no candidate can cause that.
    pub fn run_checked(&mut self, command: &str, input: &[u8]) -> Result<()> {
        let (status, output) = self.run_internal(command, input)?;
        let output = String::from_utf8_lossy(&output);
        ensure!(status.success(), "cannot set up the sandbox: {}", output.trim());
        Ok(())
    }

    /// Returns the standard output of one of our own commands, and logs nothing.
    pub fn output_of(&mut self, command: &str, input: &[u8]) -> Result<Vec<u8>> {
        let command = self.root_shell(&format!("exec 2> /dev/null\n{command}"));
        let mut output = Vec::new();
        self.exec(command, Scope::Nothing, Phase::Build, Input::Bytes(input), &mut output)?;
        Ok(output)
    }

    /// `path` is absolute.
    pub fn write_file(&mut self, path: &str, content: &[u8]) -> Result<()> {
        self.sandbox.import(|out| Ok(tree::one_file(out, &path[1..], content)?))
    }

    /// Returns `command` as bash would run it in the checkout, with the test patch's files as its `"$@"`.
    pub fn shell(&self, command: &str) -> Command {
        Command {
            user: self.user(),
            ..self.root_shell(command)
        }
    }

    fn user(&self) -> Option<String> {
        self.procedure.user_on(self.rootfs).map(str::to_owned)
    }

    /// Our own commands are root's, so that no mode which a candidate sets can stop them.
    fn root_shell(&self, command: &str) -> Command {
        let words = ["/bin/bash", "-o", "pipefail", "-c", command, "bash"].map(OsString::from);
        let arguments = words.into_iter().chain(self.procedure.test_files.iter().cloned());
        self.rootfs.command(arguments, &self.procedure.directory)
    }

    /// Runs the instrumented script at `path`.
    pub fn exec_script(&mut self, path: &str, scope: Scope, phase: Phase, log: &mut impl TestLog) -> Result<Status> {
        let mut command = self.rootfs.command(["/bin/bash", path], &self.script.directory);
        command.user = self.user();
        for (name, value) in &self.script.variables {
            command = command.env(name, value);
        }
        if self.takes_snapshots {
            command.checkpoint = Some(self.change_query());
        }
        self.exec_tests(command, scope, phase, log)
    }

    /// Runs a command that has tests in it, under `--fail-fast` if that is on.
    pub fn exec_tests(
        &mut self,
        command: Command,
        scope: Scope,
        phase: Phase,
        log: &mut impl TestLog,
    ) -> Result<Status> {
        let kills_before = self.findings.processes.unexplained_kills;
        let mut session = FailFast::new(self.procedure, log)?;
        let status = self.exec(command, scope, phase, Input::Nothing, &mut session)?;
        if session.failed_test.is_some() {
            self.progress.stopped_at = session.failed_test;
            // The kills were our own.
            self.findings.processes.unexplained_kills = kills_before;
        }
        Ok(status)
    }

    /// Runs a command under the observer, which may trace or replay as much of it as `scope` allows.
    pub fn exec(
        &mut self,
        mut command: Command,
        scope: Scope,
        phase: Phase,
        input: Input,
        session: &mut impl Session,
    ) -> Result<Status> {
        if let Some(user) = &command.user
            && self.sandbox.isolation().user.is_none()
        {
            // This comes before any code of the candidate's, so a missing user is not its fault.
            self.sandbox.prepare_for_user(user, &command.directory)?;
        }
        command.observe = self.observer_request(scope, phase).map(|request| request.to_observe());
        let exit = self.sandbox.exec(&command, input, session)?;
        match exit.observed {
            Some(Observed::Done(findings)) => self.findings.add(&findings),
            Some(Observed::Failed(why)) => self.observer_failure = Some(why),
            Some(Observed::Unavailable(why)) if self.is_recording() => bail!("{why}"),
            Some(Observed::Unavailable(why)) => {
                notice::say_once(format!("{why}, so no command is reused and no process is watched"));
                self.note_unwatched(exit.status);
            }
            None if exit.status == Status::Stopped => {}
            None => self.note_unwatched(exit.status),
        }
        Ok(exit.status)
    }

    fn observer_request(&self, scope: Scope, phase: Phase) -> Option<Request> {
        let mode = match self.observer_mode? {
            Mode::Record if scope == Scope::Nothing => return None,
            Mode::Record => {
                return Some(Request::new(Mode::Record, scope, Scope::TestBuild).dry_run(phase == Phase::Tests));
            }
            // With nothing to replay, the observer need not load the trace.
            Mode::Replay if scope == Scope::Nothing => Mode::Watch,
            mode => mode,
        };
        let watch = WatchOptions {
            checkout: self.procedure.directory.clone(),
            starts_in_tests: phase == Phase::Tests,
        };
        Some(Request::new(mode, scope, Scope::TestBuild).watching(watch))
    }

    /// With no observer, only a command's own status can tell of a kill.
    fn note_unwatched(&mut self, status: Status) {
        self.ran_unwatched = true;
        if KILL_SIGNALS.contains(&(status.code() - 128)) {
            self.findings.processes.unexplained_kills += 1;
        }
    }

    /// Tells whether the base's tests are run only to record what they compile, which is called a dry run.
    ///
    /// With a network, that could have effects outside the sandbox, which the real tests would then meet.
    pub fn makes_a_dry_run(&self) -> bool {
        self.is_recording() && self.sandbox.isolation().network == Network::None
    }

    pub fn is_recording(&self) -> bool {
        self.observer_mode == Some(Mode::Record)
    }

    fn change_query(&self) -> ChangeQuery {
        let Procedure {
            directory, test_files, ..
        } = self.procedure;
        ChangeQuery {
            hash: test_files.iter().map(|file| directory.join(file)).collect(),
        }
    }

    /// Lists all that has changed in the sandbox so far, if this job takes snapshots.
    pub fn snapshot(&mut self) -> Result<Option<Changes>> {
        if !self.takes_snapshots {
            return Ok(None);
        }
        Ok(Some(self.sandbox.changes(&self.change_query())?))
    }

    /// Returns those of `scripts` that the test commands or the test patch's files name.
    fn helpers_among(&mut self, mut scripts: BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
        if scripts.is_empty() {
            return Ok(scripts);
        }
        let mut text = self.output_of(include_str!("shell/print_test_files.sh"), b"")?;
        // A script may have taken the test patch back by now.
        for edit in diff::edits(&self.procedure.instance.test_patch) {
            for (_, line) in edit.hunks.iter().flat_map(|hunk| &hunk.lines) {
                text.extend(format!("{line}\n").as_bytes());
            }
        }
        text.extend(self.procedure.steps.test_commands().as_bytes());
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"/\"'`;&|(){}<>[]".contains(byte);
        let words: HashSet<&[u8]> = text.split(is_separator).collect();
        scripts.retain(|script| {
            script
                .file_name()
                .is_some_and(|name| words.contains(name.as_encoded_bytes()))
        });
        Ok(scripts)
    }

    /// Works out from the snapshots which test files and programs have changed. The sandbox started from `layers`.
    pub fn file_changes(&mut self, layers: &[PathBuf]) -> Result<FileChanges> {
        let helpers = self.helpers_among(self.snapshots.changed_scripts(self.procedure))?;
        let context = ChangeContext {
            helpers: &helpers,
            procedure: self.procedure,
            layers,
            tracked: self.tracked_files.as_ref(),
            processes: &self.findings.processes,
        };
        let mut found = FileChanges::find(&self.snapshots, &context);
        let comparable = found.overwritten_automake_drivers();
        if comparable.is_empty() {
            return Ok(found);
        }
        let checkout = &self.procedure.directory;
        let query = ChangeQuery {
            hash: comparable.iter().map(|file| checkout.join(file)).collect(),
        };
        let changes = self.sandbox.changes(&query)?;
        for file in comparable {
            let digest = changes
                .files
                .get(&checkout.join(&file))
                .and_then(|change| change.digest);
            found.overwritten.insert(file, digest);
        }
        Ok(found)
    }
}
