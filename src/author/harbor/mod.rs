//! Writes an instance as a Harbor task. `python/proofbox/_converted_task.py` reads it.
//!
//! The task holds the instance's row and no image. The agent gets a workspace on that row, and its changes are graded
//! by the same pipeline as any candidate.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::benchmark::Dialect;
use crate::dataset::{Patch, diff};
use crate::grade::Plan;

/// The version of `environment/proofbox.json`.
const FORMAT: u32 = 1;
/// Harbor's limits cover many of our sandboxes: the base's build, reference runs and second runs. Each of those has a
/// limit of its own, which must be the one that ends it.
const SANDBOXES_IN_A_GRADING: f64 = 16.0;
/// The time that is allowed for pulling an image or building a toolchain, in seconds.
const DOWNLOAD_TIME: f64 = 3600.0;

/// The flags that choose the instance's environment. A file is named by its path in the task's `tests` folder.
#[derive(Clone, Serialize)]
pub struct EnvironmentFlags {
    pub dialect: Option<Dialect>,
    pub repos: Option<PathBuf>,
    pub recipe: Option<String>,
    pub log_parsers: Option<String>,
    pub rootfs: Option<String>,
    pub rootfs_file: Option<String>,
    pub images: bool,
    pub namespace: Option<String>,
    pub image_tag: Option<String>,
}

/// The flags that decide a verdict.
#[derive(Serialize)]
pub struct VerdictFlags {
    pub strict: bool,
    pub reference: bool,
    pub fuzzy: bool,
    pub retries: usize,
    pub timeout: Option<f64>,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    pub cpus: Option<usize>,
    pub disk: Option<u64>,
    pub output: Option<u64>,
}

/// What all tasks of one dataset share.
pub struct Writer {
    pub environment: EnvironmentFlags,
    pub verdict: VerdictFlags,
    /// The user's recipe, definitions and locks, by their paths in `tests`.
    pub users_files: BTreeMap<String, PathBuf>,
    pub agent_timeout: f64,
}

impl Writer {
    /// Writes one task into `folder`, which must exist. `row` is a line of JSON.
    pub fn write(&self, folder: &Path, plan: &Plan, row: &str, statement: Option<&str>) -> Result<()> {
        write_file(&folder.join("instruction.md"), instruction(plan, statement))?;
        write_file(&folder.join("task.toml"), self.configuration(plan)?)?;
        let mut environment = self.environment.clone();
        // A row that has left its task folder might otherwise be built from its sources instead.
        let has_rootfs = environment.rootfs.is_some() || environment.rootfs_file.is_some();
        environment.images |= plan.sources().is_none() && !has_rootfs;
        let settings = json!({
            "format": FORMAT,
            "instance_id": plan.instance.id,
            "environment": environment,
            "verdict": self.verdict,
        });
        write_file(&folder.join("environment/proofbox.json"), format!("{settings:#}\n"))?;

        let tests = folder.join("tests");
        write_script(&tests.join("test.sh"), include_str!("test.sh"))?;
        write_file(&tests.join("row.jsonl"), format!("{row}\n"))?;
        for (name, path) in &self.users_files {
            write_file(&tests.join(name), fs_err::read(path)?)?;
        }
        match plan.instance.fix() {
            Some(fix) => write_solution(&folder.join("solution"), fix),
            None => Ok(()),
        }
    }

    fn configuration(&self, plan: &Plan) -> Result<String> {
        let instance = plan.instance;
        let attempts = (self.verdict.retries + 1) as f64;
        let one_grading = SANDBOXES_IN_A_GRADING * plan.limits.timeout;
        let configuration = json!({
            "schema_version": "1.4",
            "metadata": {
                "instance_id": instance.id,
                "repo": instance.repo,
                "base_commit": instance.base_commit,
            },
            "agent": {"timeout_sec": self.agent_timeout},
            // In a sandbox of its own, the verifier is out of reach of whatever the agent left running.
            "verifier": {"environment_mode": "separate", "timeout_sec": DOWNLOAD_TIME + attempts * one_grading},
            // With a network, an agent could download the fix.
            "environment": {"network_mode": "no-network", "build_timeout_sec": DOWNLOAD_TIME + one_grading},
        });
        Ok(toml::to_string(&configuration)?)
    }
}

fn instruction(plan: &Plan, statement: Option<&str>) -> String {
    let statement = statement.unwrap_or("The project has a fault, which is not described. Find it and fix it.");
    format!(
        "Resolve the issue below in {}, which is checked out in `{}`. Edit the files in place; you need not commit. \
         Tests that you cannot see will decide.\n\n{}\n",
        plan.instance.repo,
        plan.procedure.directory.display(),
        statement.trim_end()
    )
}

fn write_solution(folder: &Path, fix: &Patch) -> Result<()> {
    let mut names = Vec::new();
    for name in diff::touched_files(&fix.text()?) {
        names.extend(name.as_bytes());
        names.push(0);
    }
    write_script(&folder.join("solve.sh"), include_str!("solve.sh"))?;
    write_file(&folder.join("files"), names)?;
    write_file(&folder.join("fix.patch"), fix.bytes()?)
}

fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs_err::write(path, contents)?)
}

fn write_script(path: &Path, text: &str) -> Result<()> {
    write_file(path, text)?;
    Ok(fs_err::set_permissions(path, Permissions::from_mode(0o755))?)
}
