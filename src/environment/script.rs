//! The text of an instance's script: checking it, and making its bash report each top-level command.
//!
//! Reports travel in the output itself, which keeps them in order with it. `transcript.rs` reads them.

use std::sync::LazyLock;

use crate::benchmark::markers::{TESTS_END, TESTS_START};
use crate::reuse::TESTS_BEGIN;

/// A script's command that begins with this applies the test patch.
pub const GIT_APPLY: &str = "git apply";

/// Begins each report. It is random, so that no patch's text can hold it.
pub static REPORT_PREFIX: LazyLock<String> = LazyLock::new(|| {
    let mut random = [0; 16];
    rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())
        .expect("the kernel gives 16 random bytes");
    hex::encode(random)
});

/// Returns a row's script as bash should see it, or why it cannot be used.
pub fn checked(script: &str) -> Result<String, String> {
    if !script
        .split_once(TESTS_START)
        .is_some_and(|(_, rest)| rest.contains(TESTS_END))
    {
        return Err(format!(
            "its eval_script needs the commands : '{TESTS_START}' and : '{TESTS_END}' around the tests"
        ));
    }
    let script = crate::base::text::decode(script.as_bytes());
    // Unless every line has a carriage return, those that do belong to a patch in a here-document.
    let is_from_windows = script
        .split_inclusive('\n')
        .all(|line| line.ends_with("\r\n") || !line.ends_with('\n'));
    if is_from_windows {
        return Ok(script.replace("\r\n", "\n"));
    }
    Ok(script.into_owned())
}

pub fn applies_a_patch(script: &str) -> bool {
    script.lines().any(|line| line.starts_with(GIT_APPLY))
}

/// How much of a script to run.
#[derive(Clone, Copy)]
pub enum Until {
    /// Up to and including the command that applies the test patch.
    TestPatch,
    /// Up to the marker that starts the tests.
    Tests,
    /// All that comes before this line. If the observer is told, the tests begin there instead.
    Line(usize),
    End,
}

pub struct Reporting {
    pub until: Until,
    /// Whether bash stops for a listing of changed files after `git apply` and at both markers.
    pub takes_checkpoints: bool,
    /// Whether the observer is told when the tests begin.
    pub tells_observer: bool,
}

/// Puts `shell/report_commands.sh` on the first line of `script`, so that line numbers stay as they were.
pub fn instrumented(script: &str, reporting: Reporting) -> String {
    let until = match reporting.until {
        Until::TestPatch => "test-patch".to_owned(),
        Until::Tests => "tests".to_owned(),
        Until::Line(line) => line.to_string(),
        Until::End => "end".to_owned(),
    };
    let checkpoints = if reporting.takes_checkpoints { "yes" } else { "" };
    let tests_begin = if reporting.tells_observer { TESTS_BEGIN } else { "" };
    let settings = format!(
        "__report_prefix={} __until={until} __checkpoints={checkpoints} __tests_begin={tests_begin}",
        *REPORT_PREFIX
    );
    let on_one_line = include_str!("shell/report_commands.sh")
        .replace('\\', r"\\")
        .replace('\'', r"\'")
        .replace('\n', r"\n");
    format!("{settings}; eval $'{on_one_line}'; {script}")
}

/// Tells whether a command may fail without the build having failed: book-keeping, a condition, or a clean-up.
pub fn may_fail(command: &str) -> bool {
    let mut words = command.split_whitespace();
    matches!(words.next(), Some("git" | "rm" | "[" | "[[" | "test"))
        || words.next_back().is_some_and(|target| target.ends_with("clean"))
}

/// Tells the same of a recipe's command, which may be a list such as `rm -rf build && make`.
///
/// Which part failed is not known, so this must hold for every part that can give the list its status.
pub fn list_may_fail(list: &str) -> bool {
    let joined = list.replace("\\\n", " ").replace("&&\n", "&&");
    let last = joined.rsplit([';', '\n']).find(|part| !part.trim().is_empty());
    last.unwrap_or_default().split("&&").all(may_fail)
}

/// Returns the script up to its tests, without the here-document that applies `test_patch`.
///
/// Returns `None` if the script gets its tests in some other way.
pub fn without_test_patch(script: &str, test_patch: &str) -> Option<String> {
    let marker = script.find(TESTS_START)?;
    let marker_line = script[..marker].rfind('\n').map_or(0, |at| at + 1);
    let mut lines = script[..marker_line].lines();
    let mut kept = String::new();
    let mut is_rid_of_tests = test_patch.trim().is_empty();
    while let Some(line) = lines.next() {
        match line.split_once("<<") {
            Some((command, rest)) if command.starts_with(GIT_APPLY) => {
                let delimiter = rest.split_whitespace().next()?.trim_matches(['\'', '"']);
                // This skips the body of the here-document.
                for line in lines.by_ref() {
                    if line == delimiter {
                        is_rid_of_tests = true;
                        break;
                    }
                }
            }
            _ => kept += &format!("{line}\n"),
        }
    }
    is_rid_of_tests.then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_is_not_excused_by_the_book_keeping_beside_it() {
        for (list, is_excused) in [
            ("make distclean", true),
            ("git clean -fdx && rm -r build", true),
            ("make; rm core\n", true),
            ("rm -rf build && make", false),
            ("git submodule update --init\nmake", false),
            ("make && make -C deps clean", false),
            ("make &&\n  rm core", false),
        ] {
            assert_eq!(list_may_fail(list), is_excused, "{list}");
        }
    }

    #[test]
    fn a_script_builds_only_if_its_test_patch_can_be_taken_out() {
        let script = |middle: &str| format!("cd /x\n{middle}\nmake\n: '{TESTS_START}'\nmake check\n");
        let applied = script("git apply -v - <<'EOF_1'\n+secret\nEOF\nEOF_1");
        assert_eq!(
            without_test_patch(&applied, "+secret").as_deref(),
            Some("cd /x\nmake\n")
        );
        let encoded = script("echo c2VjcmV0 | base64 -d > test");
        assert_eq!(without_test_patch(&encoded, "+secret"), None);
    }
}
