//! Applying a candidate and the test patch, inside the sandbox and by the benchmark's own means.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::image::{carried, checkout};
use super::job::Job;
use super::plan::{Plan, Steps};
use super::runner;
use crate::dataset::Dialect;
use crate::dataset::diff::{self, Binary};
use crate::sandbox::Status;
use crate::testlog;

/// A way to apply a patch from standard input.
#[derive(Clone, Copy)]
pub struct Method {
    pub name: &'static str,
    command: &'static str,
    /// It may put a hunk where its context does not match.
    pub is_fuzzy: bool,
}

const GIT: Method = Method {
    name: "git apply",
    command: "git apply --verbose",
    is_fuzzy: false,
};
const GIT_QUIETLY: Method = Method {
    command: "git apply --whitespace=nowarn",
    ..GIT
};
/// The index holds no times yet, so git would take the patch's files for changed.
const THREE_WAY: Method = Method {
    name: "git apply --3way",
    command: r#"patch=$(mktemp) && cat > "$patch" && { git apply --numstat -z "$patch"; git apply --numstat -z -R "$patch"; } 2> /dev/null |
    cut -z -f 3- | xargs -0r git --literal-pathspecs ls-files -z -- | git update-index -z --stdin
    { rm "$patch"; git apply --verbose --3way; } < "$patch""#,
    is_fuzzy: true,
};
const PATCH: Method = Method {
    name: "patch --fuzz=5",
    command: "patch --batch --forward --fuzz=5 -p1",
    is_fuzzy: true,
};
/// Changes nothing. It passes if `patch` failed only at hunks that were in the tree already.
const IN_THE_TREE: Method = Method {
    name: "already in the tree",
    command: "git apply --check --reverse",
    is_fuzzy: true,
};

/// Without the refresh, git would write every file anew.
const RESET: &str = r#"reset='git update-index -q --refresh > /dev/null; git reset -q --hard && git clean -qfdx'
    eval "$reset" && git submodule -q foreach --recursive "$reset""#;
const SAVE_TEST_FILES: &str = r#"for file; do if [ -e "$file" ] || [ -L "$file" ]; then printf './%s\0' "$file"; fi; done |
    tar --null --files-from=- --create --file=/tmp/proofbox-tests.tar"#;
const RESTORE_TEST_FILES: &str =
    r#"rm -rf -- "$@" && tar --extract --file=/tmp/proofbox-tests.tar && rm /tmp/proofbox-tests.tar"#;

/// SWE-bench also tries `git apply --reject`, which on a clean tree succeeds only where plain `git apply` has.
fn methods(plan: &Plan) -> &'static [Method] {
    match plan.instance.dialect {
        Dialect::SweBench4 | Dialect::SweBenchC => &[GIT, PATCH],
        Dialect::SweBench5 => &[GIT, THREE_WAY, PATCH, IN_THE_TREE],
        Dialect::MultiSweBench if plan.is_fuzzy => &[GIT_QUIETLY, PATCH],
        Dialect::MultiSweBench => &[GIT_QUIETLY],
    }
}

/// Applies `patch` to the pristine tree and then the test patch, whose files are first put back as they were.
/// The job's progress says how that went. An empty patch changes nothing.
pub fn candidate(job: &mut Job, patch: &str) -> Result<()> {
    let (plan, mut touched) = (job.plan, diff::touched_files(patch));
    if plan.is_on_an_image() {
        touched.extend(checkout::named_by_the_tools(job, patch)?);
    }
    let touches_the_tests = plan.test_files.iter().any(|file| touched.contains(file));
    if !patch.trim().is_empty() {
        job.housekeep(SAVE_TEST_FILES)?;
        // The same tools have just worked, so only the patch's names can make this fail.
        if plan.is_on_an_image()
            && let Some(why) = attempt(job, checkout::SAVE, checkout::names(&touched))?
        {
            job.progress.rejection = Some(format!("the patch does not apply: {why}"));
            return Ok(());
        }
        let binary = diff::binary_files(patch);
        job.progress.binary_files = binary.keys().map(|file| file.to_string_lossy().into_owned()).collect();
        // `patch` would report success, having changed nothing.
        let is_hollow = !binary.is_empty() && touched.iter().all(|file| binary.get(file) == Some(&Binary::Omitted));
        match try_each_method(job, patch, is_hollow)? {
            Ok(method) => job.progress.applied_by = Some(method),
            Err(why) => {
                job.progress.rejection = Some(format!("the patch does not apply: {why}"));
                return Ok(());
            }
        }
        if let Some(obstacle) = attempt(job, RESTORE_TEST_FILES, "")? {
            job.progress.rejection = Some(blocked_tests(&obstacle));
            return Ok(());
        }
        let written = job.ask(&runner::list_changed_files(plan))?;
        let written = written
            .split(|&byte| byte == 0)
            .map(|name| OsStr::from_bytes(name).to_owned());
        job.progress.edited_runner = runner::edited(job, &written.chain(touched).collect())?;
    }
    // In an image, the test patch may apply only once the script has put its files right.
    if !(plan.is_on_an_image() && plan.script_applies_the_tests()) {
        job.progress.rejection = test_patch(job)?.as_deref().map(blocked_tests);
    }
    if plan.carries_scripts() && job.progress.rejection.is_none() {
        let is_fuzzy = job.progress.applied_by.is_some_and(|method| method.is_fuzzy);
        carried::hand_over(job, patch, !is_fuzzy && !touches_the_tests)?;
    }
    Ok(())
}

/// The method that worked, or the first one's complaint.
fn try_each_method(job: &mut Job, patch: &str, only_the_first: bool) -> Result<Result<Method, String>> {
    let (methods, reset) = (
        methods(job.plan),
        if job.plan.is_on_an_image() {
            checkout::RESTORE
        } else {
            RESET
        },
    );
    let (mut first_complaint, mut is_pristine) = (None, true);
    for &method in if only_the_first { &methods[..1] } else { methods } {
        // An attempt that wrecks the repository is the candidate's doing.
        if !is_pristine && method.name != IN_THE_TREE.name && attempt(job, reset, "")?.is_some() {
            break;
        }
        let (status, output) = job.set_up(method.command, patch)?;
        if status.success() {
            return Ok(Ok(method));
        }
        first_complaint.get_or_insert(complaint(&output, status));
        is_pristine = wrote_nothing(&output);
    }
    Ok(Err(first_complaint.unwrap_or_default()))
}

/// git checks a whole patch before it writes any of it, and these complaints come from that check.
fn wrote_nothing(git_said: &[u8]) -> bool {
    let checks = [
        "patch does not apply",
        "corrupt patch",
        "No valid patches",
        "already exists in",
        "not exist in index",
    ];
    let is_from_the_check = |line: &str| line.starts_with("error: ") && checks.iter().any(|words| line.contains(words));
    String::from_utf8_lossy(git_said).lines().any(is_from_the_check)
}

pub fn blocked_tests(why: &str) -> String {
    format!("after this patch, the test patch no longer applies: {why}")
}

/// Why the test patch does not apply, if it does not. A row's own script applies it itself, so there it is only tried.
pub fn test_patch(job: &mut Job) -> Result<Option<String>> {
    let plan = job.plan;
    if plan.instance.test_patch.trim().is_empty() {
        return Ok(None);
    } else if plan.carries_scripts() {
        return attempt(job, carried::TRY_TEST_PATCH, "");
    }
    let only_try = if matches!(plan.steps, Steps::Script(_)) {
        " --check"
    } else {
        ""
    };
    // The benchmarks pass it in a here-document, which always ends in a newline.
    attempt(
        job,
        &format!("{}{only_try}", GIT_QUIETLY.command),
        format!("{}\n", plan.instance.test_patch),
    )
}

/// The command's complaint, if it fails.
pub fn attempt(job: &mut Job, command: &str, input: impl AsRef<[u8]>) -> Result<Option<String>> {
    let (status, output) = job.set_up(command, input)?;
    Ok((!status.success()).then(|| complaint(&output, status)))
}

/// Verbose git quotes the context that it sought before it names the hunk.
pub fn complaint(output: &[u8], status: Status) -> String {
    let named = memchr::memmem::find(output, b"error: patch failed").map_or(output, |at| &output[at..]);
    testlog::first_error(named).unwrap_or_else(|| format!("exit status {}", status.code()))
}
