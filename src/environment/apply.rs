//! Applies a candidate and the test patch, inside the sandbox and by the benchmark's own means.

use std::ffi::OsString;

use anyhow::Result;

use super::job::Job;
use super::kind::Environment;
use super::progress::{Rejection, error_line};
use super::saved_checkout::join_names;
use crate::benchmark::ApplyMethod;
use crate::dataset::diff::{self, Binary};

/// What became of an attempt to apply a candidate.
pub enum Applied {
    /// Plain `git apply` of the patch would give the checkout as it is now.
    Verbatim,
    /// It took a fuzzy method, or some of the patch's files were put back.
    Altered,
    Rejected(Rejection),
}

/// Applies `patch` to the pristine checkout. Then puts back the test patch's files and `restored`, and applies the test patch.
pub fn candidate(job: &mut Job, environment: &dyn Environment, patch: &[u8], restored: &[OsString]) -> Result<Applied> {
    let applied = match patch {
        [] => Applied::Verbatim,
        _ => apply_and_restore(job, environment, patch, restored)?,
    };
    if let Applied::Rejected(_) = applied {
        return Ok(applied);
    }
    if let Some(why) = environment.apply_test_patch(job)? {
        return Ok(Applied::Rejected(Rejection::TestPatch(why)));
    }
    job.snapshots.patched = job.snapshot()?;
    Ok(applied)
}

fn apply_and_restore(
    job: &mut Job,
    environment: &dyn Environment,
    patch: &[u8],
    restored: &[OsString],
) -> Result<Applied> {
    let procedure = job.procedure;
    let kept_files = || procedure.test_files.iter().chain(restored);
    let kept_list = join_names(kept_files());
    job.run_checked(include_str!("shell/save_tests.sh"), &kept_list)?;

    let text = String::from_utf8_lossy(patch);
    let mut touched = diff::touched_files(&text);
    // The same tools have just worked, so only the patch's names can make this fail.
    if let Some(why) = environment.save_checkout(job, patch, &mut touched)? {
        return Ok(Applied::Rejected(Rejection::Candidate(why)));
    }

    let binary_files = diff::binary_files(&text);
    job.progress.binary_files = binary_files
        .keys()
        .map(|file| file.to_string_lossy().into_owned())
        .collect();
    // If the patch only says that binary files differ, `patch` would report success and change nothing.
    let has_no_content = touched
        .iter()
        .all(|file| binary_files.get(file) == Some(&Binary::Omitted));
    let methods = if has_no_content && !binary_files.is_empty() {
        &procedure.apply_methods[..1]
    } else {
        procedure.apply_methods
    };
    let method = match try_each_method(job, environment, patch, methods)? {
        Ok(method) => method,
        Err(why) => return Ok(Applied::Rejected(Rejection::Candidate(why))),
    };
    job.progress.applied_by = Some(method);

    if let Some(why) = job.try_internal(include_str!("shell/restore_tests.sh"), &kept_list)? {
        return Ok(Applied::Rejected(Rejection::TestPatch(why)));
    }
    if method.is_fuzzy() || kept_files().any(|file| touched.contains(file)) {
        return Ok(Applied::Altered);
    }
    Ok(Applied::Verbatim)
}

/// Returns the method that worked, or else the first one's error message.
fn try_each_method(
    job: &mut Job,
    environment: &dyn Environment,
    patch: &[u8],
    methods: &[ApplyMethod],
) -> Result<Result<ApplyMethod, String>> {
    let mut first_error = None;
    let mut is_pristine = true;
    let options = environment.git_apply_options(job)?;
    for &method in methods {
        // This one method looks at what the attempt before it has left.
        let needs_reset = !is_pristine && method != ApplyMethod::AlreadyApplied;
        if needs_reset && environment.restore_checkout(job)?.is_some() {
            // An attempt that wrecks the repository is the candidate's doing.
            break;
        }
        let (status, output) = job.run_internal(&command(method, &options), patch)?;
        if status.success() {
            return Ok(Ok(method));
        }
        first_error.get_or_insert(error_line(&output, status));
        if method != ApplyMethod::AlreadyApplied {
            is_pristine = wrote_nothing(&output);
        }
    }
    Ok(Err(first_error.unwrap_or_default()))
}

/// Returns the command that applies a patch from standard input. `options` are those of an image's own `git apply`.
fn command(method: ApplyMethod, options: &str) -> String {
    let three_way = |options| format!("options='{options}'\n{}", include_str!("shell/apply_three_way.sh"));
    match method {
        ApplyMethod::Git => "git apply --verbose".into(),
        ApplyMethod::GitQuietly => format!("git apply --whitespace=nowarn{options}"),
        ApplyMethod::GitWithoutContext => "git apply --whitespace=nowarn --unidiff-zero".into(),
        ApplyMethod::ThreeWay => three_way("--3way"),
        ApplyMethod::Recounted => three_way("--3way --recount --ignore-space-change --whitespace=nowarn"),
        ApplyMethod::HunksThatFit => include_str!("shell/apply_hunks_that_fit.sh").into(),
        ApplyMethod::Patch => "patch --batch --forward --fuzz=5 -p1".into(),
        ApplyMethod::AlreadyApplied => "git apply --check --reverse".into(),
    }
}

/// git checks a whole patch before it writes any of it, and these error messages come from that check.
fn wrote_nothing(git_output: &[u8]) -> bool {
    const CHECKS: [&str; 5] = [
        "patch does not apply",
        "corrupt patch",
        "No valid patches",
        "already exists in",
        "not exist in index",
    ];
    let is_from_the_check = |line: &str| line.starts_with("error: ") && CHECKS.iter().any(|words| line.contains(words));
    String::from_utf8_lossy(git_output).lines().any(is_from_the_check)
}
