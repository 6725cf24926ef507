//! A run as a Slurm job array, one task a shard, and a job that merges the shards once every task has ended.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::{printable, shell_quote};
use crate::store::writer_name;

/// sbatch would pass the login node's scratch on to the job, or read these as options that break the pair of jobs.
const WITHHELD: [&str; 5] = [
    "PROOFBOX_SCRATCH",
    "SLURM_TMPDIR",
    "TMPDIR",
    "SBATCH_ARRAY_INX",
    "SBATCH_WAIT",
];

/// Options of sbatch that would break the pair of jobs: their spellings, and what to do instead.
const REFUSED: [(&[&str], &str); 5] = [
    (&["--array", "-a"], "use --shards, --only and --at-once"),
    (
        &["--wait", "-W"],
        "the merge could not be submitted until the array had ended; leave it out",
    ),
    (&["--test-only"], "use --dry-run"),
    (&["--wrap"], "proofbox writes the scripts; leave it out"),
    (&["--quiet", "-Q"], "it would hide the job's number; leave it out"),
];

/// Stands for the array's number before there is one.
const SOME_ARRAY: &str = "ARRAY";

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
    /// The user's options for sbatch, and those for the merge alone.
    pub options: Vec<OsString>,
    pub merge_options: Vec<OsString>,
}

pub struct JobId {
    pub number: u64,
    /// Only where the user chose among several.
    pub cluster: Option<String>,
}

struct Job {
    options: Vec<OsString>,
    script: String,
}

/// Refuses what sbatch would take for a script, and options that would break the pair of jobs.
pub fn check_options(options: &[OsString]) -> Result<()> {
    let mut may_be_a_value = false;
    for word in options.iter().map(|word| word.to_string_lossy()) {
        let (is_option, is_long) = (word.starts_with('-') && word != "--", word.starts_with("--"));
        if !is_option && (!may_be_a_value || word == ":" || word == "--") {
            return Err(bad_input!(
                "{word:?} is not an option of sbatch; only those go after `--`"
            ));
        }
        let name = if is_long { word.split('=').next() } else { word.get(..2) }.unwrap_or_default();
        if let Some((_, cure)) = REFUSED.iter().find(|(spellings, _)| spellings.contains(&name)) {
            return Err(bad_input!("sbatch's {name} cannot be passed on: {cure}"));
        }
        may_be_a_value = is_option && name == word;
    }
    Ok(())
}

impl Submission {
    /// Returns the array and the merge. If the merge is refused, the array is cancelled.
    pub fn submit(&self) -> Result<(JobId, JobId)> {
        fs_err::create_dir_all(self.output())
            .and_then(|()| fs_err::write(self.receipt(), self.describe()))
            .map_err(|error| bad_input!("{error}; choose another --out"))?;
        let array = self.array().submit().context("nothing was submitted")?;
        match self.merge(&array.number.to_string(), array.cluster.as_deref()).submit() {
            Ok(merge) => Ok((array, merge)),
            Err(error) => Err(error.context(match array.cancel() {
                Ok(()) => format!("the merge was not submitted, so array {} was cancelled", array.number),
                Err(why) => format!(
                    "the merge was not submitted; cancel array {} yourself ({why:#})",
                    array.number
                ),
            })),
        }
    }

    /// The folder for what the jobs print.
    pub fn output(&self) -> PathBuf {
        self.run_directory.join("slurm")
    }

    /// What was submitted; and when, by the clock that also dates the tasks' files.
    fn receipt(&self) -> PathBuf {
        self.output().join(format!("submitted-{}.txt", writer_name()))
    }

    /// Each call of sbatch, and the script that it would be given.
    pub fn describe(&self) -> String {
        let describe = |what: &str, Job { options, script }| format!("# {what}: sbatch {}\n{script}", words(&options));
        format!(
            "{}\n{}",
            describe("The array", self.array()),
            describe("The merge", self.merge(SOME_ARRAY, None))
        )
    }

    // Of two like options the later wins, and any wins over a line of the script.
    fn array(&self) -> Job {
        let at_once = self.at_once.map(|most| format!("%{most}")).unwrap_or_default();
        let mut options = vec![self.output_option("%A_%a.out", "shards.out")];
        options.extend(self.options.iter().cloned());
        let only = self.only.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let tasks = if only.is_empty() {
            format!("1-{}", self.shards)
        } else {
            only
        };
        options.push(format!("--array={tasks}{at_once}").into());
        let (eval, shards, requeues) = (words(&self.eval), self.shards, self.requeues);
        // SLURM_JOB_ID will not do for requeueing: for one of the tasks it names the whole array.
        let script = format!(
            r#"{}#SBATCH --signal=B:USR1@60
# USR1 warns of the time limit. TERM comes when Slurm itself cancels or requeues the task.
signal=
trap 'signal=${{signal:-USR1}}' USR1
trap 'signal=TERM' TERM
{}{eval} --shard "$SLURM_ARRAY_TASK_ID/{shards}" &
[ -n "$signal" ] || wait $!
status=$?
[ -n "$signal" ] || exit $status
kill -TERM $!
wait $!
status=$?
[ $status -gt 128 ] && [ $signal = USR1 ] || exit $status
if [ "${{SLURM_RESTART_COUNT:-0}}" -ge {requeues} ]; then
    echo "proofbox: out of time, with all {requeues} of --requeues used; submit again with --only $SLURM_ARRAY_TASK_ID" >&2
elif ! scontrol requeue "${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID"; then
    echo "proofbox: out of time, and Slurm would not requeue this task; submit again with --only $SLURM_ARRAY_TASK_ID" >&2
fi
exit $status
"#,
            header("proofbox"),
            self.preamble()
        );
        Job { options, script }
    }

    /// It runs however the tasks ended, so as to name the shards that did not finish.
    fn merge(&self, array: &str, cluster: Option<&str>) -> Job {
        let mut options = vec![self.output_option("%j_merge.out", "merge.out")];
        options.extend(self.options.iter().cloned());
        options.push("--cpus-per-task=1".into());
        options.extend(self.merge_options.iter().cloned());
        options.push(format!("--dependency=afterany:{array}").into());
        options.extend(cluster.map(|cluster| format!("--clusters={cluster}").into()));
        let (writers, receipt) = (word(self.run_directory.join("writers")), word(self.receipt()));
        let script = format!(
            r#"{}{}# An earlier run in the same folder must not pass for this one.
for manifest in {writers}/*.json; do
    [ "$manifest" -ot {receipt} ] || exec {}
done
echo "proofbox: no task began to grade, so there is nothing to merge" >&2
exit 1
"#,
            header("proofbox-merge"),
            self.preamble(),
            words(&self.merge)
        );
        Job { options, script }
    }

    fn preamble(&self) -> String {
        format!("cd {} || exit\n", word(&self.directory))
    }

    /// Slurm expands `%` in a path, unless the path has a backslash: then it expands nothing, and tasks share a file.
    fn output_option(&self, pattern: &str, plain: &str) -> OsString {
        let folder = self.output().into_os_string().into_vec();
        let (special, name) = if folder.contains(&b'\\') {
            (b'\\', plain)
        } else {
            (b'%', pattern)
        };
        let folder = folder
            .iter()
            .flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == special)))
            .collect();
        let mut option = OsString::from("--output=");
        option.push(Path::new(&OsString::from_vec(folder)).join(name));
        option
    }
}

fn header(name: &str) -> String {
    format!("#!/bin/bash\n#SBATCH --job-name={name}\n#SBATCH --nodes=1\n#SBATCH --ntasks=1\n")
        + "#SBATCH --requeue\n#SBATCH --open-mode=append\n"
}

impl Job {
    fn submit(&self) -> Result<JobId> {
        let mut script = tempfile::tempfile()?;
        script.write_all(self.script.as_bytes())?;
        script.rewind()?;
        let mut sbatch = Command::new("sbatch");
        for name in WITHHELD {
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

    fn cancel(&self) -> Result<()> {
        let cluster = self.cluster.iter().map(|cluster| format!("--clusters={cluster}"));
        run(Command::new("scancel")
            .args(cluster)
            .arg(self.number.to_string())
            .stdin(Stdio::null()))
        .map(drop)
    }
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            bad_input!("{program} is not on PATH; submit from a Slurm cluster's login node, or use eval --shard K/N")
        }
        _ => anyhow!("cannot run {program}: {error}"),
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} refused ({}):\n{}",
        output.status,
        said.trim()
    );
    said.lines().for_each(notice::say_once);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// As bash reads them, on one line: sbatch looks for directives at the start of any line, and refuses CRLF.
pub fn words(words: &[OsString]) -> String {
    words.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let plain = word
        .to_str()
        .filter(|text| !text.contains('\n') && printable(text) == *text);
    match plain.map(|text| (text, text.strip_prefix("--").and_then(|flag| flag.split_once('=')))) {
        Some((_, Some((name, value)))) => format!("--{}={}", shell_quote(name), shell_quote(value)),
        Some((text, None)) => shell_quote(text),
        None => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..crate::base::seeded() })]

        #[test]
        fn bash_reads_back_any_words(
            bytes in prop::collection::vec(prop::collection::vec(1u8.., 0..12), 8),
            texts in prop::collection::vec("(--)?[a=$'\"\\\\%!*~ \n\r\té`;#]{0,8}", 24),
        ) {
            let given: Vec<Vec<u8>> = bytes.into_iter().chain(texts.into_iter().map(String::into_bytes)).collect();
            let line = words(&given.iter().cloned().map(OsString::from_vec).collect::<Vec<_>>());
            prop_assert!(!line.contains(['\n', '\r', '\x1b']));
            let output = Command::new("bash").arg("-c").arg(format!("printf '%s\\0' {line}")).output().unwrap();
            prop_assert_eq!(output.stdout, [given.join(&0), vec![0]].concat());
        }
    }
}
