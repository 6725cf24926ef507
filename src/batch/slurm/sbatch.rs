//! Calls sbatch and scancel, and checks the options that the user passes on to sbatch.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, ensure};

use crate::base::error::bad_input;
use crate::base::notice;

/// sbatch would pass the login node's scratch on to the job, or read these as options that break the pair of jobs.
const WITHHELD_VARIABLES: [&str; 5] = [
    "PROOFBOX_SCRATCH",
    "SLURM_TMPDIR",
    "TMPDIR",
    "SBATCH_ARRAY_INX",
    "SBATCH_WAIT",
];

/// These options would break the pair of jobs. Each has its spellings, and what to do instead.
const REFUSED_OPTIONS: [(&[&str], &str); 5] = [
    (&["--array", "-a"], "use --shards, --only and --at-once"),
    (
        &["--wait", "-W"],
        "the merge could not be submitted until the array had ended; leave it out",
    ),
    (&["--test-only"], "use --dry-run"),
    (&["--wrap"], "proofbox writes the scripts; leave it out"),
    (&["--quiet", "-Q"], "it would hide the job's number; leave it out"),
];

pub struct Job {
    pub options: Vec<OsString>,
    pub script: String,
}

pub struct JobId {
    pub number: u64,
    /// Slurm names the cluster only where the user chose among several.
    pub cluster: Option<String>,
}

/// Refuses what sbatch would take for a script, and options that would break the pair of jobs.
pub fn check_options(options: &[OsString]) -> Result<()> {
    let mut follows_a_bare_option = false;
    for word in options {
        let word = word.to_string_lossy();
        let is_option = word.starts_with('-') && word != "--";
        let is_value = follows_a_bare_option && word != ":" && word != "--";
        if !is_option && !is_value {
            return Err(bad_input!(
                "{word:?} is not an option of sbatch; only those go after `--`"
            ));
        }
        let name = option_name(&word);
        if let Some((_, cure)) = REFUSED_OPTIONS.iter().find(|(spellings, _)| spellings.contains(&name)) {
            return Err(bad_input!("sbatch's {name} cannot be passed on: {cure}"));
        }
        follows_a_bare_option = is_option && name == word;
    }
    Ok(())
}

/// Returns an option without its value: `--time` of `--time=5`, and `-t` of `-t5`.
fn option_name(word: &str) -> &str {
    if word.starts_with("--") {
        word.split_once('=').map_or(word, |(name, _)| name)
    } else {
        word.get(..2).unwrap_or_default()
    }
}

impl Job {
    pub fn submit(&self) -> Result<JobId> {
        let mut script = tempfile::tempfile()?;
        script.write_all(self.script.as_bytes())?;
        script.rewind()?;
        let mut sbatch = Command::new("sbatch");
        for name in WITHHELD_VARIABLES {
            sbatch.env_remove(name);
        }
        let printed = run(sbatch.arg("--parsable").args(&self.options).stdin(script))?;
        // A site's wrapper may print more.
        printed.lines().rev().find_map(JobId::parse).ok_or_else(|| {
            anyhow!(
                "sbatch printed no job number, but {:?}; see with squeue whether it took the job",
                printed.trim()
            )
        })
    }
}

impl JobId {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.trim().splitn(2, ';');
        Some(Self {
            number: fields.next()?.parse().ok()?,
            cluster: fields.next().map(str::to_owned),
        })
    }

    pub(super) fn cancel(&self) -> Result<()> {
        let mut scancel = Command::new("scancel");
        if let Some(cluster) = &self.cluster {
            scancel.arg(format!("--clusters={cluster}"));
        }
        run(scancel.arg(self.number.to_string()).stdin(Stdio::null()))?;
        Ok(())
    }
}

/// Runs a program of Slurm's, and returns its standard output.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            bad_input!("{program} is not on PATH; submit from a Slurm cluster's login node, or use eval --shard K/N")
        }
        _ => anyhow!("cannot run {program}: {error}"),
    })?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} refused ({}):\n{}",
        output.status,
        stderr.trim()
    );
    stderr.lines().for_each(notice::say_once);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
