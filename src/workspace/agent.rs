//! One attempt of a command-line agent at one instance, and the files that it leaves.

use std::ffi::OsString;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command::Chore;
use super::patch::{Changes, changes};
use super::transfer::{self, Links};
use super::{Blueprint, Reach, Run, Workspace};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::{one_line, replace_file};
use crate::base::units::rounded;
use crate::sandbox::{Command, Input, Session, Stream};
use crate::store::Store;

const FORMAT: u32 = 1;
const RECORD: &str = "attempt.json";
const STATEMENT: &str = "/.proofbox/statement.md";
const ARTIFACTS: &str = "/.proofbox/artifacts";
const PLACEHOLDER: &str = "{statement}";
/// The kernel takes no longer argument.
const LONGEST_ARGUMENT: usize = (128 << 10) - 1;
const MOST_ARTIFACT_BYTES: u64 = 256 << 20;
/// How much of a transcript's end is searched for a cost.
const TAIL: u64 = 1 << 20;

pub struct Agent<'a> {
    pub command: &'a [String],
    /// In seconds.
    pub timeout: f64,
    /// Of what else it is given that may change its work.
    pub settings: Digest,
}

/// Written last, so its presence says that the attempt is done.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    format: u32,
    instance_id: String,
    /// Of the command and what it was given.
    assignment: Digest,
    pub exit_status: i32,
    /// Why the agent was stopped, or why it has no patch.
    pub reason: Option<String>,
    seconds: f64,
    pub cost: Option<f64>,
    pub refused_hosts: Vec<String>,
    pub unreachable_hosts: Vec<String>,
    pub patch: String,
}

/// What one attempt is at, and where its files go.
pub struct Assignment<'a> {
    pub instance_id: &'a str,
    pub base_commit: &'a str,
    pub statement: &'a str,
    /// From 1.
    pub number: usize,
    pub folder: PathBuf,
}

struct Transcript(fs_err::File);

impl Session for Transcript {
    fn output(&mut self, _: Stream, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }
}

impl Agent<'_> {
    fn digest(&self, assignment: &Assignment) -> Digest {
        Digest::of_json(&(
            self.command,
            self.timeout,
            self.settings,
            assignment.base_commit,
            assignment.statement,
        ))
    }

    fn argv(&self, assignment: &Assignment) -> Vec<String> {
        self.command
            .iter()
            .map(|word| word.replace(PLACEHOLDER, assignment.statement))
            .collect()
    }

    pub fn check(&self, assignment: &Assignment) -> Result<()> {
        match self
            .argv(assignment)
            .iter()
            .any(|word| word.len() > LONGEST_ARGUMENT || word.contains('\0'))
        {
            true => Err(bad_input!(
                "{}: its statement cannot be an argument; have the agent read standard input or $PROOFBOX_STATEMENT",
                assignment.instance_id
            )),
            false => Ok(()),
        }
    }

    /// The attempt, if it has been made. One that was made of something else is never overwritten.
    pub fn finished(&self, assignment: &Assignment) -> Result<Option<Attempt>> {
        let path = assignment.folder.join(RECORD);
        let bytes = match fs_err::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let refuse = |why: &str| Err(bad_input!("{}: {why}", path.display()));
        match serde_json::from_slice::<Attempt>(&bytes) {
            Ok(attempt) if attempt.format > FORMAT => refuse("is of a later release; upgrade proofbox"),
            Ok(attempt) if attempt.assignment == self.digest(assignment) => Ok(Some(attempt)),
            Ok(_) => refuse(
                "was made with another command, --env, mount, --agent-timeout or statement; choose another --run-id",
            ),
            Err(error) => refuse(&format!("{error}; remove it, and the attempt is made again")),
        }
    }

    /// An error is a fault of ours, and leaves the attempt to be made again.
    pub fn attempt(&self, store: &Store, blueprint: &Blueprint, assignment: &Assignment) -> Result<Attempt> {
        let Assignment { folder, statement, .. } = assignment;
        crate::tree::remove(folder)?;
        fs_err::create_dir_all(folder)?;
        let workspace = Workspace::open(store, blueprint)?;
        let input = Input::Bytes(statement.as_bytes());
        let command = workspace
            .command(self.argv(assignment).into_iter().map(OsString::from))
            .env("PROOFBOX_INSTANCE_ID", assignment.instance_id)
            .env("PROOFBOX_ATTEMPT", assignment.number.to_string())
            .env("PROOFBOX_STATEMENT", STATEMENT)
            .env("PROOFBOX_ARTIFACTS", ARTIFACTS);
        furnish(&workspace, &command, input)?;
        let (began, log) = (Instant::now(), folder.join("transcript.log"));
        let run = Run {
            command,
            input,
            timeout: Some(self.timeout),
            most_output: blueprint.about.limits.output,
        };
        let ending = run.on(&workspace, &mut Transcript(fs_err::File::create(&log)?))?;
        let (seconds, tail) = (rounded(began.elapsed().as_secs_f64()), tail_of(&log)?);
        if let Some(cause) = ending.fault() {
            bail!("{}", cause.describe());
        }
        // What it left running would change files as they are read. This kills the command's own relay too.
        let command = Command::new(["/bin/bash", "-c", "kill -KILL -1"], "/");
        Run {
            command,
            input: Input::Nothing,
            timeout: Some(60.0),
            most_output: 4096,
        }
        .on(&workspace, &mut Vec::new())?;
        let stopped = ending.report.breach.map(|limit| limit.describe(&ending.limits));
        let stopped = stopped.map(|why| format!("the agent {}", why.replace("--timeout", "--agent-timeout")));
        let (patch, lost) = match changes(&workspace, None)? {
            Ok(Changes { patch, remark }) => (patch, remark),
            Err(why) => (String::new(), Some(format!("its changes cannot be read: {why}"))),
        };
        let last_words = tail
            .lines()
            .next_back()
            .filter(|_| patch.is_empty() && !ending.status.success());
        let stopped = stopped.or(last_words.map(|words| format!("the agent failed: {}", one_line(words, 300))));
        // An agent that has removed its artifacts, or made too many, still has its patch.
        let kept = transfer::copy_out(
            &workspace,
            Path::new(ARTIFACTS),
            folder,
            MOST_ARTIFACT_BYTES,
            Links::Inward,
        );
        crate::base::cancel::check()?;
        let reasons: Vec<String> = [stopped, lost, kept.err().map(|error| format!("{error:#}"))]
            .into_iter()
            .flatten()
            .collect();
        let reported = std::fs::read_to_string(folder.join("artifacts/cost")).ok();
        let attempt = Attempt {
            format: FORMAT,
            instance_id: assignment.instance_id.to_owned(),
            assignment: self.digest(assignment),
            exit_status: ending.status.code(),
            reason: Some(reasons.join("; ")).filter(|reason| !reason.is_empty()),
            seconds,
            cost: reported.as_deref().and_then(dollars).or_else(|| cost_in(&tail)),
            refused_hosts: workspace.proxy.refused.list(),
            unreachable_hosts: workspace.proxy.unreachable.list(),
            patch,
        };
        replace_file(&folder.join(RECORD), &serde_json::to_vec_pretty(&attempt)?)?;
        Ok(attempt)
    }
}

/// Whether the agent can be started is found out here, before any of its code could pose as a fault of ours.
fn furnish(workspace: &Workspace, command: &Command, statement: Input) -> Result<()> {
    let path = command
        .environment
        .iter()
        .rfind(|(name, _)| name == "PATH")
        .map_or("".as_ref(), |(_, it)| it.as_ref());
    let arguments: &[&Path] = &[
        STATEMENT.as_ref(),
        ARTIFACTS.as_ref(),
        &command.directory,
        path,
        command.argv[0].as_ref(),
    ];
    let chore = Chore {
        script: include_str!("furnish.sh"),
        arguments,
        input: statement,
        most_output: 1 << 16,
    };
    let furnished = chore.on(workspace, &mut io::sink())?;
    furnished
        .map(drop)
        .map_err(|why| anyhow!("the agent cannot be started: {why}; show it with --ro-bind"))
}

fn tail_of(log: &Path) -> io::Result<String> {
    let (mut file, mut bytes) = (fs_err::File::open(log)?, Vec::new());
    file.seek(io::SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn dollars(text: &str) -> Option<f64> {
    let number = text.trim_start_matches('\u{feff}').trim().trim_start_matches('$');
    number
        .parse()
        .ok()
        .filter(|cost: &f64| cost.is_finite() && *cost >= 0.0)
}

/// From the last line that is a JSON object with one.
fn cost_in(transcript: &str) -> Option<f64> {
    transcript
        .lines()
        .rev()
        .filter(|line| line.starts_with('{'))
        .find_map(|line| {
            let object: Value = serde_json::from_str(line).ok()?;
            ["total_cost_usd", "cost"]
                .iter()
                .find_map(|key| object[key].as_f64())
                .filter(|cost| *cost >= 0.0)
        })
}
