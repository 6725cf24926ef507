//! One attempt of a command-line agent at one instance, and the files that it leaves.

use std::ffi::OsString;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::command::{Completion, Exec};
use super::cost;
use super::handle::Handle;
use super::local::Workspace;
use super::patch::{Changes, changes};
use super::script::Script;
use super::spec::WorkspaceSpec;
use super::transfer::{self, Links};
use crate::base::cancel;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::{decode, file_name, one_line, replace_file};
use crate::base::units::rounded;
use crate::benchmark::Draft;
use crate::sandbox::{Command, Input, Session, Stream};
use crate::store::Store;

const FORMAT: u32 = 1;
const ATTEMPT_FILE: &str = "attempt.json";
pub const STATEMENT: &str = "/.proofbox/statement.md";
const ARTIFACTS: &str = "/.proofbox/artifacts";
const TRANSCRIPT_FILE: &str = "transcript.log";
const PLACEHOLDER: &str = "{statement}";
/// The kernel takes no longer argument.
const MAX_ARGUMENT_LENGTH: usize = (128 << 10) - 1;
const MAX_ARTIFACT_BYTES: u64 = 256 << 20;
/// How much of a transcript's end is searched for a cost.
const TAIL_BYTES: u64 = 1 << 20;

pub struct Agent<'a> {
    pub command: &'a [String],
    /// In seconds.
    pub timeout: f64,
    /// A hash of whatever else the agent is given that may change its work.
    pub settings: Digest,
}

/// What an attempt came to. Its file is written last, so an attempt that has one is done.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    format: u32,
    instance_id: String,
    /// A hash of the command and of what it was given.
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

/// The problem of one attempt, and where its files go.
pub struct Assignment<'a> {
    pub instance_id: &'a str,
    base_commit: &'a str,
    statement: &'a str,
    /// Counts the attempts at this instance, from 1.
    pub number: usize,
    folder: PathBuf,
}

impl<'a> Assignment<'a> {
    /// Returns attempt `number` at the problem in `row`, with a folder of its own below `run_folder`.
    pub fn new(row: &'a Draft, number: usize, run_folder: &Path) -> Result<Self> {
        let instance = &row.instance;
        let Some(statement) = statement_of(row) else {
            return Err(bad_input!(
                "{}: has no `problem_statement` for the agent; add one, or give --skips {}",
                instance.place,
                instance.id
            ));
        };
        Ok(Self {
            instance_id: &instance.id,
            base_commit: &instance.base_commit,
            statement,
            number,
            folder: run_folder.join(file_name(&instance.id)).join(number.to_string()),
        })
    }

    /// Returns the path of the attempt's transcript, starting from the run's folder.
    pub fn relative_transcript(&self) -> String {
        format!("{}/{}/{TRANSCRIPT_FILE}", file_name(self.instance_id), self.number)
    }
}

/// Returns the problem statement in `row`, unless that is missing or blank.
pub fn statement_of(row: &Draft) -> Option<&str> {
    Some(row.statement.as_str()).filter(|text| !text.trim().is_empty())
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
        let words = self.command.iter();
        words
            .map(|word| word.replace(PLACEHOLDER, assignment.statement))
            .collect()
    }

    /// Refuses a statement that the command would have to take as an argument, and cannot.
    pub fn check(&self, assignment: &Assignment) -> Result<()> {
        let is_impossible = |word: &String| word.len() > MAX_ARGUMENT_LENGTH || word.contains('\0');
        if self.argv(assignment).iter().any(is_impossible) {
            return Err(bad_input!(
                "{}: its statement cannot be an argument; have the agent read standard input or $PROOFBOX_STATEMENT",
                assignment.instance_id
            ));
        }
        Ok(())
    }

    /// Returns the attempt, if it has been made. One made with other settings is an error, so it is never overwritten.
    pub fn finished(&self, assignment: &Assignment) -> Result<Option<Attempt>> {
        let path = assignment.folder.join(ATTEMPT_FILE);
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

    /// Runs the agent in a new workspace. An error is a fault of ours, and leaves the attempt to be made again.
    pub fn attempt(&self, store: &Store, spec: &WorkspaceSpec, assignment: &Assignment) -> Result<Attempt> {
        let folder = &assignment.folder;
        crate::tree::remove(folder)?;
        fs_err::create_dir_all(folder)?;
        let workspace = Workspace::open(store, spec)?;
        let exec = self.exec(&workspace, assignment);
        prepare(&workspace, &exec.command, assignment.statement)?;

        let transcript = folder.join(TRANSCRIPT_FILE);
        let started_at = Instant::now();
        let completion = exec.run(&workspace, &mut Transcript(fs_err::File::create(&transcript)?))?;
        let seconds = rounded(started_at.elapsed().as_secs_f64());
        if let Some(cause) = completion.host_fault() {
            bail!("{}", cause.describe());
        }

        // What the agent left running would change files as they are read.
        kill_all_processes(&workspace)?;
        let Changes { patch, omission } = changes(&workspace, None)?.unwrap_or_else(|failure| Changes {
            patch: String::new(),
            omission: Some(format!("its changes cannot be read: {failure}")),
        });
        let tail = tail_of(&transcript)?;
        let mut reasons = Vec::new();
        reasons.extend(why_it_stopped(&completion, &patch, &tail));
        reasons.extend(omission);
        // An agent that has removed its artifacts, or made too many, still has its patch.
        let artifacts = Path::new(ARTIFACTS);
        if let Err(error) = transfer::copy_out(&workspace, artifacts, folder, MAX_ARTIFACT_BYTES, Links::Inward) {
            reasons.push(format!("{error:#}"));
        }
        cancel::check()?;

        let attempt = Attempt {
            format: FORMAT,
            instance_id: assignment.instance_id.to_owned(),
            assignment: self.digest(assignment),
            exit_status: completion.status.code(),
            reason: if reasons.is_empty() {
                None
            } else {
                Some(reasons.join("; "))
            },
            seconds,
            cost: cost::from_file(&folder.join("artifacts/cost")).or_else(|| cost::from_transcript(&tail)),
            refused_hosts: workspace.proxy.refused.list(),
            unreachable_hosts: workspace.proxy.unreachable.list(),
            patch,
        };
        replace_file(&folder.join(ATTEMPT_FILE), &serde_json::to_vec_pretty(&attempt)?)?;
        Ok(attempt)
    }

    fn exec<'a>(&self, workspace: &Workspace, assignment: &Assignment<'a>) -> Exec<'a> {
        let command = workspace
            .command(self.argv(assignment).into_iter().map(OsString::from))
            .env("PROOFBOX_INSTANCE_ID", assignment.instance_id)
            .env("PROOFBOX_ATTEMPT", assignment.number.to_string())
            .env("PROOFBOX_STATEMENT", STATEMENT)
            .env("PROOFBOX_ARTIFACTS", ARTIFACTS);
        Exec {
            command,
            input: Input::Bytes(assignment.statement.as_bytes()),
            timeout: Some(self.timeout),
            most_output: workspace.info().limits.output,
        }
    }
}

/// Writes the statement, makes the folder for artifacts, and checks that the agent can be started.
///
/// The check comes before any of the agent's code has run, so that code cannot pose as a fault of ours.
fn prepare(workspace: &Workspace, agent: &Command, statement: &str) -> Result<()> {
    let search_path = agent.environment.iter().rfind(|(name, _)| name == "PATH");
    let search_path = search_path.map_or(Path::new(""), |(_, value)| Path::new(value));
    let program = Path::new(&agent.argv[0]);
    let script = Script {
        text: include_str!("prepare_agent.sh"),
        arguments: &[
            Path::new(STATEMENT),
            Path::new(ARTIFACTS),
            &agent.directory,
            search_path,
            program,
        ],
        input: Input::Bytes(statement.as_bytes()),
        most_output: 1 << 16,
    };
    if let Err(failure) = script.run(workspace, &mut io::sink())? {
        bail!("the agent cannot be started: {failure}; show it with --ro-bind");
    }
    Ok(())
}

fn kill_all_processes(workspace: &Workspace) -> Result<()> {
    let kill = Exec {
        command: Command::new(["/bin/bash", "-c", "kill -KILL -1"], "/"),
        input: Input::Nothing,
        timeout: Some(60.0),
        most_output: 4096,
    };
    // Its status says nothing, since it also kills the process that would report it.
    kill.run(workspace, &mut Vec::new())?;
    Ok(())
}

/// Names the limit that the agent broke, or else quotes its last line if it failed without making a patch.
fn why_it_stopped(completion: &Completion, patch: &str, transcript: &str) -> Option<String> {
    if let Some(limit) = completion.report.exceeded_limit {
        let why = limit
            .describe(&completion.limits)
            .replace("--timeout", "--agent-timeout");
        return Some(format!("the agent {why}"));
    }
    if completion.status.success() || !patch.is_empty() {
        return None;
    }
    let last_line = transcript.lines().next_back()?;
    Some(format!("the agent failed: {}", one_line(last_line, 300)))
}

fn tail_of(path: &Path) -> io::Result<String> {
    let mut file = fs_err::File::open(path)?;
    file.seek(io::SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(decode(&bytes).into_owned())
}
