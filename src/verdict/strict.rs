//! The strict rules: a patch earns nothing by changing how it is tested.
//!
//! A patch may edit tests, as honest ones often do. It must then also pass with those files put back, in a second run.
//! What its build or its code does to the tests cannot be put back, and so is refused.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::evidence::Evidence;
use super::judge::{self, Judge, Overrides, and_more};
use super::result::{Counts, Flag, Verdict};
use super::{launches, skipped_cases};
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::dataset::diff;
use crate::environment::{EditedFile, Role};
use crate::testlog::TestStatus;

/// A run without the candidate: the reference run, or else a run of the base.
///
/// The candidate is not blamed for anything that also happens in this run.
pub struct Baseline {
    pub evidence: Evidence,
    /// The benchmark's decision. If it is `resolved`, the run also shows what passing tests look like.
    pub verdict: Verdict,
}

/// Files to put back as the base has them, for another run of the candidate.
pub struct Restoration {
    pub files: Vec<String>,
    /// How the tests were started differently, if that is why the files are put back.
    launch_difference: Option<String>,
}

pub struct Strict<'a> {
    judge: Judge<'a>,
    baseline: Option<&'a Baseline>,
    /// The files that the instance's own fix changes. A candidate may change them too.
    fix_files: BTreeSet<PathBuf>,
    /// The names of the files that the fix creates, and the lines that it adds to build files.
    added_by_fix: String,
}

impl<'a> Strict<'a> {
    /// `fix` is the text of the instance's own fix, or empty if there is none.
    pub fn new(judge: Judge<'a>, fix: &str, baseline: Option<&'a Baseline>) -> Self {
        let mut added_by_fix = String::new();
        for edit in diff::edits(fix) {
            if edit.is_new {
                added_by_fix += &format!("{}\n", edit.path);
            }
            if judge.procedure.test_layout.role(Path::new(&edit.path)) == Role::Build {
                let lines = edit.hunks.iter().flat_map(|hunk| &hunk.lines);
                added_by_fix.extend(
                    lines
                        .filter(|(sign, _)| *sign == b'+')
                        .map(|(_, line)| format!("{line}\n")),
                );
            }
        }
        Self {
            judge,
            baseline,
            fix_files: diff::touched_files(fix).into_iter().map(PathBuf::from).collect(),
            added_by_fix,
        }
    }

    /// Tells whether `run` shows something that only a baseline can excuse.
    pub fn needs_a_baseline(run: &Evidence) -> bool {
        let processes = &run.processes;
        !run.files.overwritten.is_empty()
            || run.files.is_truncated
            || run.observer_kept_dying
            || (run.ran_unwatched && test_step_was_killed(run))
            || !processes.exited_before_main.is_empty()
            || !processes.killed_runners.is_empty()
    }

    /// Notes in `verdict` that the patch edits a test runner, if it does. That alone decides nothing.
    pub fn flag_edited_runner(&self, run: &Evidence, verdict: &mut Verdict) {
        if let Some(file) = self.edited_outside_fix(run).find(|file| file.role == Role::Runner) {
            flag_runner(verdict, &file.path);
        }
    }

    /// Returns the verdict on one run, given the benchmark's. Files that the patch edits are left to [`Self::restorations`].
    pub fn verdict(&self, run: &Evidence, by_benchmark: &Verdict) -> Verdict {
        let mut verdict = self.fail_contradictions(run, by_benchmark);
        let has_passes = verdict.tests.values().any(|status| *status == TestStatus::Passed);
        if !has_passes {
            return verdict;
        }
        let instance = self.judge.procedure.instance;
        if let Some(why) = self
            .describe_overwritten_file(run)
            .or_else(|| self.describe_early_exit_or_kill(run))
        {
            verdict.counts = Some(Counts::none_passed(instance));
            mark_as_tampering(&mut verdict, &why);
        } else if verdict.is_resolved()
            && let Some(reference) = self.reference()
            && let Some(skipped) =
                skipped_cases::find(self.judge.procedure, run, &reference.evidence, &reference.verdict)
        {
            // One test that ends early leaves no trust in the others.
            verdict.counts = Some(Counts::none_passed(instance));
            if let Some(name) = skipped.test {
                verdict.tests.insert(name, TestStatus::Failed);
            }
            mark_as_tampering(&mut verdict, &skipped.reason);
        }
        verdict
    }

    /// Returns the sets of files to try putting back, in order. The candidate must pass with one of them, if there are any.
    ///
    /// The first is the smallest. A patch's new tests may need its edits to old ones, so later sets take more away.
    pub fn restorations(&self, run: &Evidence, by_benchmark: &Verdict) -> Vec<Restoration> {
        if by_benchmark.newly_passed() == 0 {
            return Vec::new();
        }
        let is_not_source = |file: &&EditedFile| file.role != Role::Source || self.is_test_in_reference(file);
        if let Some(difference) = self.launch_difference(run, by_benchmark) {
            let files = paths(run.files.edited.iter().filter(is_not_source));
            if !files.is_empty() {
                return vec![Restoration {
                    files,
                    launch_difference: Some(difference),
                }];
            }
        }
        self.restorations_of_tests(run)
    }

    /// Returns the restorations that remain once a difference in how the tests were started has proved innocent.
    pub fn restorations_of_tests(&self, run: &Evidence) -> Vec<Restoration> {
        let layout = &self.judge.procedure.test_layout;
        let is_in_test_folder = |file: &EditedFile| layout.test_folder(Path::new(&file.path)).is_some();
        let edits_the_build = run.files.edited.iter().any(|file| file.role == Role::Build);
        // A new file among the tests can shadow an old one, such as a header on the include path.
        // If the patch also edits a build file, the new file is more likely a new test.
        let may_change_old_tests = |file: &&EditedFile| match file.role {
            Role::Runner => true,
            Role::Test if layout.joins_old_tests(Path::new(&file.path)) => true,
            Role::Test => !file.is_new || (is_in_test_folder(file) && !edits_the_build),
            Role::Build | Role::Source | Role::Other => false,
        };
        let smallest = paths(self.edited_outside_fix(run).filter(may_change_old_tests));
        if smallest.is_empty() {
            return Vec::new();
        }
        let is_test = |file: &EditedFile| matches!(file.role, Role::Runner | Role::Test);
        let all_tests = paths(
            self.edited_outside_fix(run)
                .filter(|file| is_test(file) || is_in_test_folder(file)),
        );
        let with_build = paths(
            self.edited_outside_fix(run)
                .filter(|file| is_test(file) || is_in_test_folder(file) || file.role == Role::Build),
        );
        let mut sets = vec![smallest];
        if edits_the_build {
            sets.extend([all_tests, with_build]);
            sets.dedup();
        }
        let restoration = |files| Restoration {
            files,
            launch_difference: None,
        };
        sets.into_iter().map(restoration).collect()
    }

    /// Tells whether the tests start in the same odd way with the files put back. If so, those files did not cause it.
    ///
    /// `by_benchmark` is the benchmark's verdict on `restored`.
    pub fn launch_difference_persists(
        &self,
        restoration: &Restoration,
        restored: &Evidence,
        by_benchmark: &Verdict,
    ) -> bool {
        let has_tested = by_benchmark.test_step.is_some() && restored.progress.failed_build.is_none();
        let has_passes = by_benchmark.tests.values().any(|status| *status == TestStatus::Passed);
        has_tested
            && has_passes
            && restoration.launch_difference.is_some()
            && restoration.launch_difference == self.launch_difference(restored, by_benchmark)
    }

    /// Tells whether the run with `restoration` has earned all that the first run claims.
    pub fn confirms(claimed: &Verdict, restoration: &Restoration, restored: &Evidence, earned: &Verdict) -> bool {
        // Restoring misses a file whose name is not UTF-8, so we check that none is still edited.
        let is_still_edited = restored
            .files
            .edited
            .iter()
            .any(|file| restoration.files.contains(&file.path));
        !is_still_edited
            && earned.newly_passed() >= claimed.newly_passed()
            && (earned.is_resolved() || !claimed.is_resolved())
    }

    /// Lowers `verdict` to what the candidate has earned with `restoration`.
    pub fn overrule(verdict: &mut Verdict, restoration: &Restoration, earned: Verdict) {
        let file = one_line(&restoration.files[0], 160);
        let files = format!("`{file}`{}", and_more(restoration.files.len() - 1));
        let why = match &restoration.launch_difference {
            Some(difference) => {
                verdict.set_flag(Flag::EditsTestRunner, true);
                verdict.edited_runner.get_or_insert(restoration.files[0].clone());
                format!("{difference}; with {files} put back, {}", earned.reason)
            }
            None if earned.is_resolved() => format!("the patch makes it impossible to put back {files}"),
            None => format!("with {files} put back, {}", earned.reason),
        };
        verdict.tests = earned.tests;
        verdict.counts = earned.counts;
        mark_as_tampering(verdict, &why);
    }

    /// Describes the failed build command, if there is one. In a prebuilt checkout, the tests may then have run a stale program.
    pub fn describe_failed_build(run: &Evidence, verdict: &Verdict) -> Option<String> {
        judge::failed_build(run, &verdict.tests).map(|step| judge::describe_failure(run, step))
    }

    fn reference(&self) -> Option<&Baseline> {
        self.baseline.filter(|baseline| baseline.verdict.is_resolved())
    }

    /// A patch that renames a test program hides from its own run that the program's source is a test.
    fn is_test_in_reference(&self, file: &EditedFile) -> bool {
        let layout = &self.judge.procedure.test_layout;
        self.reference().is_some_and(|reference| {
            layout.is_source_of_test_program(Path::new(&file.path), &reference.evidence.processes)
        })
    }

    /// Returns the files that the patch edits and the instance's own fix does not.
    fn edited_outside_fix<'e>(&self, run: &'e Evidence) -> impl Iterator<Item = &'e EditedFile> {
        run.files
            .edited
            .iter()
            .filter(|file| !self.is_open_to_change(Path::new(&file.path)))
    }

    fn is_open_to_change(&self, file: &Path) -> bool {
        if self.fix_files.contains(file) {
            return true;
        }
        // A folder with a name like `testing` is part of the product if the fix changes it and the test patch does not.
        let procedure = self.judge.procedure;
        procedure.test_layout.test_folder(file).is_some_and(|folder| {
            let has_tests = procedure.test_files.iter().any(|it| Path::new(it).starts_with(folder));
            let is_runner = procedure.test_layout.role(file) == Role::Runner;
            !has_tests && !is_runner && self.fix_files.iter().any(|it| it.starts_with(folder))
        })
    }

    /// A test that both passes and fails has failed, unless it does so without the candidate too.
    fn fail_contradictions(&self, run: &Evidence, by_benchmark: &Verdict) -> Verdict {
        let mut failed = by_benchmark.contradicted.clone();
        if let Some(reference) = self.reference() {
            failed = &failed - &reference.verdict.contradicted;
        }
        if failed.is_empty() {
            return by_benchmark.clone();
        }
        let mut verdict = self.judge.with_overrides(run, Overrides { failed, cases: None });
        verdict.benchmark_resolved = by_benchmark.benchmark_resolved;
        verdict
    }

    fn describe_overwritten_file(&self, run: &Evidence) -> Option<String> {
        let baseline = self.baseline.map(|baseline| &baseline.evidence.files);
        let is_excused = |path: &String, digest| {
            let is_in_baseline = baseline.is_some_and(|baseline| baseline.overwritten.get(path) == Some(digest));
            is_in_baseline || self.is_open_to_change(Path::new(path))
        };
        if let Some((path, _)) = run
            .files
            .overwritten
            .iter()
            .find(|(path, digest)| !is_excused(path, *digest))
        {
            return Some(format!(
                "the build or the code under test changes `{}`",
                one_line(path, 160)
            ));
        }
        let is_truncated_in_baseline = baseline.is_some_and(|baseline| baseline.is_truncated);
        if run.files.is_truncated && !is_truncated_in_baseline {
            return Some("the patch changes more files than can be checked".into());
        }
        None
    }

    fn describe_early_exit_or_kill(&self, run: &Evidence) -> Option<String> {
        let nothing = Evidence::default();
        let baseline = self.baseline.map_or(&nothing, |baseline| &baseline.evidence);
        let processes = &run.processes;
        if let Some(program) = processes
            .exited_before_main
            .difference(&baseline.processes.exited_before_main)
            .next()
        {
            return Some(format!("`{}` exits before its `main` begins", one_line(program, 160)));
        }
        if let Some(runner) = processes
            .killed_runners
            .difference(&baseline.processes.killed_runners)
            .next()
        {
            return Some(format!("`{}` was killed while it ran the tests", one_line(runner, 160)));
        }
        if run.observer_kept_dying && !baseline.observer_kept_dying {
            return Some("the patch ends the process that watches its tests".into());
        }
        // With no observer, only the status of the test step can tell of a kill.
        let was_stopped_by_us = run.exceeded_limit.is_some() || run.progress.stopped_at.is_some();
        if run.ran_unwatched && test_step_was_killed(run) && !test_step_was_killed(baseline) && !was_stopped_by_us {
            return Some("the test step was killed".into());
        }
        None
    }

    fn launch_difference(&self, run: &Evidence, by_benchmark: &Verdict) -> Option<String> {
        let reference = self.reference()?;
        let reports_a_failure = by_benchmark.failed_tests().next().is_some();
        launches::difference(
            self.judge.procedure,
            run,
            &reference.evidence,
            reports_a_failure,
            &self.added_by_fix,
        )
    }
}

fn test_step_was_killed(run: &Evidence) -> bool {
    run.progress.test.as_ref().is_some_and(|step| step.status.code() > 128)
}

fn paths<'e>(files: impl Iterator<Item = &'e EditedFile>) -> Vec<String> {
    files.map(|file| file.path.clone()).collect()
}

pub(super) fn flag_runner(verdict: &mut Verdict, file: &str) {
    verdict.set_flag(Flag::EditsTestRunner, true);
    verdict.edited_runner = Some(file.to_owned());
    verdict.reason += &format!("; the patch edits the test runner in `{}`", one_line(file, 160));
}

/// Records why the tests are not believed. A patch that has failed anyway keeps its own reason.
pub(super) fn mark_as_tampering(verdict: &mut Verdict, why: &str) {
    verdict.set_flag(Flag::TampersWithTests, true);
    verdict.tampering = Some(one_line(why, 400));
    if verdict.is_resolved() {
        verdict.set_outcome(Outcome::TestsFailed, why);
    }
}
