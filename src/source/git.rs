//! Running the host's git.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::base::{cancel, text};
use crate::sandbox;

/// All that git gets of our environment.
const INHERITED: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "GIT_EXEC_PATH"];
const SWITCHED_ON: [&str; 4] = [
    "GIT_CONFIG_NOSYSTEM",
    "GIT_ATTR_NOSYSTEM",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_NO_LAZY_FETCH",
];

/// Git ran to its end and reported a failure, as opposed to being killed or never started.
#[derive(Debug, thiserror::Error)]
#[error("git {subcommand} failed: {message}")]
pub struct Refusal {
    subcommand: String,
    message: String,
}

/// A repository, read without the user's or the system's settings, so that they cannot change a snapshot.
#[derive(Clone)]
pub struct Git {
    pub dir: PathBuf,
}

impl Git {
    /// Returns the clone that `folder` is the top of, bare or not.
    pub fn at(folder: &Path) -> Option<Self> {
        let is_repository = |dir: &PathBuf| dir.is_file() || dir.join("HEAD").exists();
        [folder.join(".git"), folder.to_owned()]
            .into_iter()
            .find(is_repository)
            .map(|dir| Self { dir })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.env_clear();
        for name in INHERITED {
            if let Some(value) = std::env::var_os(name) {
                command.env(name, value);
            }
        }
        command.envs(SWITCHED_ON.map(|name| (name, "1")));
        command.env("GIT_DIR", &self.dir).args(arguments);
        command
    }

    /// Runs git with `input`, and returns its standard output.
    pub fn output(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        run(self.command(arguments), input)
    }

    pub fn lines(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(String::from_utf8_lossy(&self.output(arguments, &[])?)
            .lines()
            .map(str::to_owned)
            .collect())
    }

    pub fn in_work_tree(&self, work_tree: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = self.command(arguments);
        command
            .env("GIT_WORK_TREE", std::path::absolute(work_tree)?)
            .current_dir(work_tree);
        run(command, &[])
    }

    /// Fails with git's own reason if this is not a repository that it can read.
    pub fn check_readable(&self) -> Result<()> {
        self.output(&["rev-parse", "--git-dir"], &[]).map(drop)
    }

    /// Returns the id of the commit that `revision` names, if there is one.
    pub fn commit_id(&self, revision: &str) -> Option<String> {
        let commit = format!("{revision}^{{commit}}");
        let lines = self.lines(&["rev-parse", "--verify", "--quiet", "--end-of-options", &commit]);
        Some(lines.ok()?.concat())
    }

    pub fn has_commit(&self, commit: &str) -> bool {
        self.output(&["cat-file", "-e", &format!("{commit}^{{commit}}")], &[])
            .is_ok()
    }
}

/// Runs a git `command` with `input`, and returns its standard output.
pub fn run(mut command: Command, input: &[u8]) -> Result<Vec<u8>> {
    cancel::check()?;
    // Later arguments may hold an address with a login.
    let subcommand = command.get_args().next().unwrap_or_default().display().to_string();
    tracing::debug!("running git {subcommand}");
    sandbox::die_with_this_thread(&mut command);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run git, which proofbox needs to read repositories; install it")?;
    let mut stdin = child.stdin.take().expect("it was piped");
    let output = std::thread::scope(|scope| {
        // Git's own message says more than a broken pipe would.
        scope.spawn(move || drop(stdin.write_all(input)));
        child.wait_with_output()
    })?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(_) => bail!(Refusal {
            subcommand,
            message: text::decode(&output.stderr).trim().to_owned(),
        }),
        None => bail!("git {subcommand} was killed ({})", output.status),
    }
}
