//! Applying a candidate and the test patch, inside the sandbox and by the benchmark's own means.

use anyhow::Result;

use super::job::Job;
use super::plan::Steps;
use crate::dataset::Dialect;
use crate::sandbox::Status;
use crate::testlog;

/// A way to apply a patch from standard input, and whether it may put a hunk where its context does not match.
type Method = (&'static str, bool);

const GIT: Method = ("git apply --verbose", false);
const GIT_QUIETLY: Method = ("git apply --whitespace=nowarn", false);
/// The index holds no times yet, so git would take the patch's files for changed.
const THREE_WAY: Method = (
    r#"patch=$(mktemp) && cat > "$patch" && { git apply --numstat -z "$patch"; git apply --numstat -z -R "$patch"; } 2> /dev/null |
    cut -z -f 3- | xargs -0r git --literal-pathspecs ls-files -z -- | git update-index -z --stdin
    { rm "$patch"; git apply --verbose --3way; } < "$patch""#,
    true,
);
const PATCH: Method = ("patch --batch --forward --fuzz=5 -p1", true);

const RESET: &str = "git reset -q --hard && git clean -qfdx && git submodule -q foreach --recursive 'git reset -q --hard && git clean -qfdx'";
const SAVE_TEST_FILES: &str = r#"for file; do if [ -e "$file" ] || [ -L "$file" ]; then printf './%s\0' "$file"; fi; done |
    tar --null --files-from=- --create --file=/tmp/proofbox-tests.tar"#;
const RESTORE_TEST_FILES: &str =
    r#"rm -rf -- "$@" && tar --extract --file=/tmp/proofbox-tests.tar && rm /tmp/proofbox-tests.tar"#;

/// SWE-bench also tries `git apply --reject`, which on a clean tree succeeds only where plain `git apply` has.
fn methods(dialect: Dialect) -> &'static [Method] {
    match dialect {
        Dialect::SweBench4 | Dialect::SweBenchC => &[GIT, PATCH],
        Dialect::SweBench5 => &[GIT, THREE_WAY, PATCH],
        Dialect::MultiSweBench => &[GIT_QUIETLY],
    }
}

pub enum Applied {
    Exactly,
    Fuzzily,
    Rejected(String),
}

/// Applies `patch` to the pristine tree and then the test patch, whose files are first put back as they were.
pub fn candidate(job: &mut Job, patch: &str) -> Result<Applied> {
    job.housekeep(SAVE_TEST_FILES)?;
    let (mut first_complaint, mut is_pristine) = (None, true);
    for &(command, is_fuzzy) in methods(job.plan.instance.dialect) {
        // An attempt that wrecks the repository is the candidate's doing.
        if !is_pristine && attempt(job, RESET, "")?.is_some() {
            break;
        }
        let (status, output) = job.set_up(command, patch)?;
        if !status.success() {
            first_complaint.get_or_insert(complaint(&output, status));
            is_pristine = wrote_nothing(&output);
            continue;
        }
        let obstacle = attempt(job, RESTORE_TEST_FILES, "")?;
        return Ok(match if obstacle.is_some() { obstacle } else { test_patch(job)? } {
            Some(why) => Applied::Rejected(blocked_tests(&why)),
            None if is_fuzzy => Applied::Fuzzily,
            None => Applied::Exactly,
        });
    }
    Ok(Applied::Rejected(format!("the patch does not apply: {}", first_complaint.unwrap_or_default())))
}

/// git checks a whole patch before it writes any of it, and these complaints come from that check.
fn wrote_nothing(git_said: &[u8]) -> bool {
    let checks =
        ["patch does not apply", "corrupt patch", "No valid patches", "already exists in", "not exist in index"];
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
    }
    let only_try = if matches!(plan.steps, Steps::Script(_)) { " --check" } else { "" };
    // The benchmarks pass it in a here-document, which always ends in a newline.
    attempt(job, &format!("{}{only_try}", GIT_QUIETLY.0), &format!("{}\n", plan.instance.test_patch))
}

/// The command's complaint, if it fails.
fn attempt(job: &mut Job, command: &str, input: &str) -> Result<Option<String>> {
    let (status, output) = job.set_up(command, input)?;
    Ok((!status.success()).then(|| complaint(&output, status)))
}

/// Verbose git quotes the context that it sought before it names the hunk.
pub fn complaint(output: &[u8], status: Status) -> String {
    let named = memchr::memmem::find(output, b"error: patch failed").map_or(output, |at| &output[at..]);
    testlog::first_error(named).unwrap_or_else(|| format!("exit status {}", status.code()))
}
