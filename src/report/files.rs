//! Writes each candidate's logs and reports as it finishes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::layout::{Layout, LogPolicy, REPORT_FILE};
use super::log_pack;
use super::roster::Roster;
use super::saved_logs::superseded_folder;
use crate::benchmark::{Instance, Outcome, swe_bench_report};
use crate::dataset::Candidate;
use crate::grade::{Graded, Task};
use crate::store::writer_name;

const RESTORED_LOG: &str = "test_output_with_tests_restored.txt";
pub(super) const FAILED_TESTS_LOG: &str = "test_logs.txt";

pub struct Files<'a> {
    layout: &'a Layout,
    roster: &'a Roster,
    /// The index of the last candidate of each model and instance.
    last_candidates: HashMap<(&'a str, usize), usize>,
    /// Without a pack, each candidate gets a folder.
    pack: Option<log_pack::Writer>,
}

impl<'a> Files<'a> {
    pub fn new(layout: &'a Layout, roster: &'a Roster, candidates: &'a [Candidate]) -> io::Result<Self> {
        let mut files = Self {
            layout,
            roster,
            last_candidates: HashMap::new(),
            pack: None,
        };
        if layout.logs == LogPolicy::Files {
            for candidate in candidates {
                let key = (candidate.model.as_str(), candidate.instance);
                files.last_candidates.insert(key, candidate.index);
            }
        } else {
            // Even an empty pack keeps a reader from taking an earlier run's folders for this one's.
            let path = log_pack::path(&layout.run_directory(), writer_name());
            files.pack = Some(log_pack::Writer::create(&path)?);
        }
        Ok(files)
    }

    /// Saves one candidate's files, unless the log policy drops them.
    pub fn write(&mut self, task: &Task, candidate: &Candidate, graded: &Graded) -> io::Result<()> {
        let result = &graded.result;
        let is_kept = match self.layout.logs {
            LogPolicy::Files | LogPolicy::Packed => true,
            LogPolicy::Unresolved => !result.verdict.is_resolved(),
            LogPolicy::None => false,
        };
        if !is_kept {
            return Ok(());
        }
        let patch = candidate.patch.bytes()?;
        let files = contents(task, &patch, graded);
        if let Some(pack) = &mut self.pack {
            let files = files.iter().map(|(name, bytes)| (name.as_str(), &**bytes));
            return pack.append(result.index, files);
        }

        let instance = task.instance;
        let mut folder = self
            .layout
            .candidate_folder(self.roster, &candidate.model, &instance.id);
        // As in the benchmarks, the folder is the last candidate's. Earlier ones go into subfolders.
        let subfolder = folder.join(superseded_folder(result.index));
        let is_last = self.last_candidates[&(candidate.model.as_str(), candidate.instance)] == candidate.index;
        if is_last {
            // A subfolder from an earlier run would be taken for this candidate's.
            crate::tree::remove(&subfolder)?;
        } else {
            folder = subfolder;
        }
        prepare_folder(&folder)?;
        for (name, bytes) in &files {
            fs_err::write(folder.join(name), bytes)?;
        }
        if is_last {
            self.write_in_benchmarks_layout(instance, &candidate.model, &patch, graded)?;
        }
        self.layout.write_reports(self.roster, &folder, instance, result)
    }

    /// Writes the patch and the log where the benchmark's own harness would, if its layout is not SWE-bench's.
    fn write_in_benchmarks_layout(
        &self,
        instance: &Instance,
        model: &str,
        patch: &[u8],
        graded: &Graded,
    ) -> io::Result<()> {
        if let Some(names) = instance.benchmark().own_layout(instance)
            && let Some(folder) = self.layout.own_folder(self.roster, instance, model)
        {
            prepare_folder(&folder)?;
            let log = [&graded.logs.internal_output[..], &graded.logs.output].concat();
            fs_err::write(folder.join(names.patch_file), patch)?;
            fs_err::write(folder.join(names.log_file), log)?;
        }
        Ok(())
    }
}

/// Creates `folder`, and removes the optional files that an earlier run left there, since this run may not replace them.
fn prepare_folder(folder: &Path) -> io::Result<()> {
    fs_err::create_dir_all(folder)?;
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_optional_log = name.starts_with("attempt-") || name == RESTORED_LOG || name == FAILED_TESTS_LOG;
        if is_optional_log || name.starts_with(REPORT_FILE) {
            fs_err::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Returns the name and the bytes of each of a candidate's files, except its report.
fn contents<'a>(task: &Task, patch: &'a [u8], graded: &'a Graded) -> Vec<(String, Cow<'a, [u8]>)> {
    let verdict = &graded.result.verdict;
    let logs = &graded.logs;
    let plan = task.plan.as_ref().ok();
    // SWE-bench's harness adds these lines to the log, and its graders look for them.
    let ending = match (plan, verdict.test_step) {
        (Some(plan), _) if verdict.outcome == Outcome::Timeout => {
            Some(format!("\n\nTimeout error: {} seconds exceeded.", plan.limits.timeout))
        }
        (_, Some(step)) => swe_bench_report::exit_status_line(task.instance, step.exit_status),
        _ => None,
    };
    let output: Cow<[u8]> = match ending {
        Some(ending) => [&logs.output, ending.as_bytes()].concat().into(),
        None => (&logs.output).into(),
    };
    let script = plan.map(|plan| plan.procedure.as_script()).unwrap_or_default();
    let conclusion = format!("{}: {}\n", verdict.outcome, verdict.reason);
    let mut files = vec![
        ("patch.diff".to_owned(), patch.into()),
        ("eval.sh".to_owned(), script.into_bytes().into()),
        (
            "run_instance.log".to_owned(),
            [&logs.internal_output, conclusion.as_bytes()].concat().into(),
        ),
        ("test_output.txt".to_owned(), output),
    ];
    if !logs.failed_tests.is_empty() {
        files.push((FAILED_TESTS_LOG.to_owned(), (&logs.failed_tests).into()));
    }
    if let Some(log) = &logs.with_tests_restored {
        files.push((RESTORED_LOG.to_owned(), log.into()));
    }
    for (log, number) in logs.earlier_attempts.iter().zip(1..) {
        files.push((format!("attempt-{number}.txt"), log.into()));
    }
    files
}
