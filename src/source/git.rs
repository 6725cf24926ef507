//! Running the host's git.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A repository, read without the user's or the system's settings, so that they cannot change a snapshot.
pub struct Git {
    pub dir: PathBuf,
}

impl Git {
    /// The clone that `folder` is the top of, bare or not.
    pub fn at(folder: &Path) -> Option<Self> {
        let is_repository = |dir: &PathBuf| dir.is_file() || dir.join("HEAD").exists();
        [folder.join(".git"), folder.to_owned()]
            .into_iter()
            .find(is_repository)
            .map(|dir| Self { dir })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.env_clear().envs(
            ["PATH", "LD_LIBRARY_PATH", "GIT_EXEC_PATH"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.envs(
            [
                "GIT_CONFIG_NOSYSTEM",
                "GIT_ATTR_NOSYSTEM",
                "GIT_NO_REPLACE_OBJECTS",
                "GIT_NO_LAZY_FETCH",
            ]
            .map(|name| (name, "1")),
        );
        command.env("GIT_DIR", &self.dir).args(arguments);
        command
    }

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

    pub fn has_commit(&self, commit: &str) -> bool {
        self.output(&["cat-file", "-e", &format!("{commit}^{{commit}}")], &[])
            .is_ok()
    }
}

pub fn run(mut command: Command, input: &[u8]) -> Result<Vec<u8>> {
    crate::base::cancel::check()?;
    crate::sandbox::die_with_this_thread(&mut command);
    let spawned = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = spawned.context("cannot run git, which proofbox needs to read repositories; install it")?;
    let (mut stdin, mut stdout, stderr) = (
        child.stdin.take().unwrap(),
        child.stdout.take().unwrap(),
        child.stderr.take().unwrap(),
    );
    let mut output = Vec::new();
    let complaint = std::thread::scope(|scope| {
        // Git's own complaint says more than a broken pipe would.
        scope.spawn(move || drop(stdin.write_all(input)));
        let complaint = scope.spawn(|| std::io::read_to_string(stderr).unwrap_or_default());
        stdout
            .read_to_end(&mut output)
            .map(|_| complaint.join().unwrap_or_default())
    })?;
    let verb = command.get_args().next().unwrap_or_default().display();
    ensure!(child.wait()?.success(), "git {verb} failed: {}", complaint.trim());
    Ok(output)
}
