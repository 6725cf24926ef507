//! A run as a Slurm job array, with one task for each shard, and a job that merges the shards once every task has ended.

mod quote;
mod sbatch;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use quote::word;
pub use quote::words;
pub use sbatch::check_options;
use sbatch::{Job, JobId};

use crate::base::error::bad_input;
use crate::store::writer_name;

/// Stands for the array's number before there is one.
const ARRAY_PLACEHOLDER: &str = "ARRAY";
const COMMON_DIRECTIVES: [&str; 4] = ["--nodes=1", "--ntasks=1", "--requeue", "--open-mode=append"];

pub struct Submission {
    /// Where both commands run.
    pub directory: PathBuf,
    /// Grades one shard, once `--shard K/N` is added.
    pub eval: Vec<OsString>,
    pub merge: Vec<OsString>,
    pub shards: usize,
    /// The shards to grade; all of them if it is empty.
    pub only: BTreeSet<usize>,
    pub at_once: Option<usize>,
    /// A task that has been restarted this often no longer requeues itself.
    pub requeues: u32,
    /// An absolute path.
    pub run_directory: PathBuf,
    /// The user's options for sbatch, for both jobs.
    pub options: Vec<OsString>,
    /// Further options for the merge alone.
    pub merge_options: Vec<OsString>,
}

impl Submission {
    /// Submits the array and the merge, and returns their ids. If the merge is refused, the array is cancelled.
    pub fn submit(&self) -> Result<(JobId, JobId)> {
        fs_err::create_dir_all(self.output())
            .and_then(|()| fs_err::write(self.receipt(), self.describe()))
            .map_err(|error| bad_input!("{error}; choose another --out"))?;
        let array = self.array_job().submit().context("nothing was submitted")?;
        let number = array.number;
        let error = match self.merge_job(&number.to_string(), array.cluster.as_deref()).submit() {
            Ok(merge) => return Ok((array, merge)),
            Err(error) => error,
        };
        let consequence = match array.cancel() {
            Ok(()) => format!("the merge was not submitted, so array {number} was cancelled"),
            Err(why) => format!("the merge was not submitted; cancel array {number} yourself ({why:#})"),
        };
        Err(error.context(consequence))
    }

    /// Returns the folder for what the jobs print.
    pub fn output(&self) -> PathBuf {
        self.run_directory.join("slurm")
    }

    /// Returns the file that says what was submitted. Its date says when, by the clock that dates the tasks' files.
    fn receipt(&self) -> PathBuf {
        self.output().join(format!("submitted-{}.txt", writer_name()))
    }

    /// Returns each call of sbatch, with the script that it would be given.
    pub fn describe(&self) -> String {
        let describe = |what: &str, job: Job| format!("# {what}: sbatch {}\n{}", words(&job.options), job.script);
        let array = describe("The array", self.array_job());
        let merge = describe("The merge", self.merge_job(ARRAY_PLACEHOLDER, None));
        format!("{array}\n{merge}")
    }

    fn array_job(&self) -> Job {
        let mut tasks = if self.only.is_empty() {
            format!("1-{}", self.shards)
        } else {
            self.only.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
        };
        if let Some(most) = self.at_once {
            tasks += &format!("%{most}");
        }
        // Of two like options the later wins, and any option wins over a directive in the script.
        let mut options = vec![self.output_option("%A_%a.out", "shards.out")];
        options.extend(self.options.iter().cloned());
        options.push(format!("--array={tasks}").into());

        let mut script = self.script_head(&["--job-name=proofbox", "--signal=B:USR1@60"]);
        script += &format!("grade=({})\n", words(&self.eval));
        script += &format!("shards={}\n", self.shards);
        script += &format!("requeues={}\n", self.requeues);
        script += include_str!("task.sh");
        Job { options, script }
    }

    /// Returns the merge. It runs however the tasks ended, so that it can name the shards that did not finish.
    fn merge_job(&self, array: &str, cluster: Option<&str>) -> Job {
        let mut options = vec![self.output_option("%j_merge.out", "merge.out")];
        options.extend(self.options.iter().cloned());
        options.push("--cpus-per-task=1".into());
        options.extend(self.merge_options.iter().cloned());
        options.push(format!("--dependency=afterany:{array}").into());
        if let Some(cluster) = cluster {
            options.push(format!("--clusters={cluster}").into());
        }

        let mut script = self.script_head(&["--job-name=proofbox-merge"]);
        script += &format!("merge=({})\n", words(&self.merge));
        script += &format!("writers={}\n", word(self.run_directory.join("writers")));
        script += &format!("receipt={}\n", word(self.receipt()));
        script += include_str!("merge.sh");
        Job { options, script }
    }

    fn script_head(&self, directives: &[&str]) -> String {
        let mut head = String::from("#!/bin/bash\n");
        for directive in directives.iter().chain(&COMMON_DIRECTIVES) {
            head += &format!("#SBATCH {directive}\n");
        }
        head + &format!("cd {} || exit\n", word(&self.directory))
    }

    /// Returns `--output` for a file named by `pattern`, or `plain_name` where Slurm would not expand that.
    fn output_option(&self, pattern: &str, plain_name: &str) -> OsString {
        let folder = self.output().into_os_string().into_vec();
        // Slurm expands `%` in a path, unless the path has a backslash. Then it expands nothing, and tasks share a file.
        let expands = !folder.contains(&b'\\');
        let escaped_by_doubling = if expands { b'%' } else { b'\\' };
        let mut option = b"--output=".to_vec();
        for byte in folder {
            if byte == escaped_by_doubling {
                option.push(byte);
            }
            option.push(byte);
        }
        option.push(b'/');
        option.extend(if expands { pattern } else { plain_name }.bytes());
        OsString::from_vec(option)
    }
}
