//! A row's own `eval_script`: having its bash report each top-level command, and reading those reports.
//!
//! Reports travel in the output itself, which keeps them in order, behind a random mark that no patch's text can hold.

use std::sync::LazyLock;
use std::time::Instant;

use super::apply;
use super::fail_fast::TestLog;
use super::image::pip;
use super::job::{Progress, Step};
use crate::reuse::TESTS_BEGIN;
use crate::sandbox::{Session, Status, Stream};

pub const START: &str = ">>>>> Start Test Output";
pub const END: &str = ">>>>> End Test Output";
const APPLY: &str = "git apply";
const LONGEST_REPORT: usize = 1024;

static MARK: LazyLock<String> = LazyLock::new(|| {
    let mut random = [0; 16];
    rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())
        .expect("the kernel gives 16 random bytes");
    hex::encode(random)
});

/// The script as bash should see it, or why it cannot be used.
pub fn checked(script: &str) -> Result<String, String> {
    if !script.split_once(START).is_some_and(|(_, rest)| rest.contains(END)) {
        return Err(format!(
            "its eval_script needs the commands : '{START}' and : '{END}' around the tests"
        ));
    }
    let script = crate::base::text::decode(script.as_bytes());
    // Only if every line has one: otherwise a carriage return belongs to a patch in a here-document.
    let from_windows = script
        .split_inclusive('\n')
        .all(|line| line.ends_with("\r\n") || !line.ends_with('\n'));
    Ok(if from_windows {
        script.replace("\r\n", "\n")
    } else {
        script.into_owned()
    })
}

/// The text between the markers.
pub fn test_step(script: &str) -> &str {
    script
        .split_once(START)
        .and_then(|(_, rest)| rest.split(END).next())
        .unwrap_or_default()
}

/// How much of a script to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    TestPatch,
    Tests,
    /// Of a script without markers, all that comes before this line.
    Line(usize),
    End,
}

pub fn applies_a_patch(script: &str) -> bool {
    script.lines().any(|line| line.starts_with(APPLY))
}

/// Adds a trap that runs before each command, unseen by `set -x`. Line numbers stay as they were.
/// The commands of a file that the script sources, such as conda's, are not its own.
pub fn instrumented(script: &str, until: Until, tell_observer: bool) -> String {
    let at_start = match (until, tell_observer) {
        (Until::End, true) => format!("/bin/sh -c : {TESTS_BEGIN} || :"),
        (Until::End, false) => ":".to_owned(),
        _ => "exit 0".to_owned(),
    };
    let after_apply = if until == Until::TestPatch { "__applied=1" } else { ":" };
    let at_line = if let Until::Line(line) = until {
        format!("[ $LINENO -lt {line} ] || exit 0;")
    } else {
        "".into()
    };
    let first_line = r#""${BASH_COMMAND%%$__newline*}""#;
    // The last argument of a command becomes `$_`, so the trap ends by passing on the script's own.
    let trap = format!(
        r#"{{ __last=$_ __status=$?; if [ "${{BASH_SOURCE-}}" = "$0" ]; then builtin printf "\0%s%d %d %.200s\0" {mark} $__status $LINENO {first_line} >&250; [ -z "${{__applied-}}" ] || exit 0; {at_line} case {first_line} in "{APPLY}"*) {after_apply};; *"{START}"*) {at_start};; esac; fi; : "$__last"; }} 2>/dev/null"#,
        mark = *MARK
    );
    format!("exec 250>&1; __newline=$'\\n'; trap '{trap}' DEBUG; set -o functrace; {script}")
}

/// What a traced script would print before a recipe's command, so that SWE-bench's tools can read our logs too.
pub fn heading(command: &str, is_test: bool) -> String {
    if is_test {
        format!("+ : '{START}'\n+ {command}\n")
    } else {
        format!("+ {command}\n")
    }
}

pub fn ending(is_test: bool) -> String {
    if is_test {
        format!("\n+ : '{END}'\n")
    } else {
        String::new()
    }
}

/// Bash was about to run a line that begins with `command`.
struct Boundary {
    command: String,
    line: String,
    /// More commands followed on its line, so a failure may be any of theirs.
    is_compound: bool,
    /// Of the line before.
    status: Status,
    offset: usize,
    time: Instant,
}

pub struct Transcript {
    log: Vec<u8>,
    /// Where the search for the next report goes on.
    searched: usize,
    boundaries: Vec<Boundary>,
    /// The part of the log between the markers, as far as they have come.
    tests: Option<std::ops::Range<usize>>,
}

impl Session for Transcript {
    fn output(&mut self, _: Stream, bytes: &[u8]) -> std::io::Result<()> {
        let mut rest = self.log.split_off(self.searched);
        rest.extend(bytes);
        let opening = format!("\0{}", *MARK);
        let mut rest = &rest[..];
        while let Some(at) = memchr::memmem::find(rest, opening.as_bytes()) {
            let report = &rest[at + opening.len()..];
            let Some(length) = memchr::memchr(0, &report[..report.len().min(LONGEST_REPORT)]) else {
                break;
            };
            self.log.extend(&rest[..at]);
            if let [status, line, command] = String::from_utf8_lossy(&report[..length])
                .splitn(3, ' ')
                .collect::<Vec<_>>()[..]
            {
                self.begin(command, line, Status::Exited(status.parse().unwrap_or(1)));
            }
            rest = &report[length + 1..];
        }
        self.searched = self.log.len() + rest.len().saturating_sub(opening.len() + LONGEST_REPORT);
        self.log.extend(rest);
        Ok(())
    }
}

impl TestLog for Transcript {
    fn of_tests(&self) -> &[u8] {
        self.tests
            .as_ref()
            .map_or(&[], |tests| &self.log[tests.start..tests.end.min(self.log.len())])
    }
}

impl Transcript {
    pub fn new() -> Self {
        Self {
            log: Vec::new(),
            searched: 0,
            boundaries: Vec::new(),
            tests: None,
        }
    }

    /// For a script that has no markers, any of whose output may be the tests'.
    pub fn unmarked() -> Self {
        Self {
            tests: Some(0..usize::MAX),
            ..Self::new()
        }
    }

    /// Pipelines and substitutions report each of their parts, in no fixed order, so a line counts as one command.
    fn begin(&mut self, command: &str, line: &str, status: Status) {
        let is_marker = |command: &str| command.contains(START) || command.contains(END);
        match &mut self.tests {
            None if command.contains(START) => self.tests = Some(self.log.len()..usize::MAX),
            Some(tests) if command.contains(END) => tests.end = tests.end.min(self.log.len()),
            _ => {}
        }
        match self.boundaries.last_mut() {
            Some(last) if last.line == line && !is_marker(command) && !is_marker(&last.command) => {
                last.is_compound = true
            }
            _ => {
                let (command, line, offset) = (command.to_owned(), line.to_owned(), self.log.len());
                self.boundaries.push(Boundary {
                    command,
                    line,
                    is_compound: false,
                    status,
                    offset,
                    time: Instant::now(),
                });
            }
        }
    }

    /// The commands from one boundary up to another.
    fn step(&self, from: usize, to: usize) -> Step {
        let (from, to) = (&self.boundaries[from], &self.boundaries[to]);
        Step {
            command: from.command.clone(),
            status: to.status,
            output: from.offset..to.offset,
        }
    }

    /// Sorts the commands into build and test, given how bash itself ended. Returns the log without the reports.
    pub fn finish(mut self, script: &str, status: Status, needs_no_install: bool, progress: &mut Progress) -> Vec<u8> {
        self.begin("", "", status);
        let boundaries = &self.boundaries;
        let last = boundaries.len() - 1;
        let start = boundaries.iter().position(|boundary| boundary.command.contains(START));
        // Code under test can find the mark, and so announce tests of its own before the real ones.
        progress.has_forged_markers = boundaries
            .iter()
            .filter(|boundary| boundary.command.contains(START))
            .count()
            > script.lines().filter(|line| line.contains(START)).count();
        for at in (0..start.unwrap_or(last)).filter(|at| !boundaries[at + 1].status.success()) {
            let failed = self.step(at, at + 1);
            let is_an_install = pip::is_install(&failed.command);
            progress.install_failed |= is_an_install;
            if failed.command.starts_with(APPLY) && !boundaries[at].is_compound {
                // The old tests would run in place of the new, and may well pass under the same names.
                progress
                    .rejection
                    .get_or_insert(apply::complaint(&self.log[failed.output], failed.status));
                progress.script_was_refused = true;
            } else if !(is_harmless(&failed.command) || (is_an_install && needs_no_install)) {
                progress.failed_build.get_or_insert(failed);
            }
        }
        progress
            .times
            .insert("build", boundaries[start.unwrap_or(last)].time - boundaries[0].time);
        if let Some(start) = start {
            let end = (start + 1..last).find(|&at| boundaries[at].command.contains(END));
            progress.test_cut_short = end.is_none() || !matches!(status, Status::Exited(_));
            progress.test = Some(self.step(start, end.unwrap_or(last)));
            progress
                .times
                .insert("test", boundaries[end.unwrap_or(last)].time - boundaries[start].time);
        }
        self.log
    }

    /// All that follows the patches is the test step. A failure that ends the script before `last_line` is the build's.
    pub fn finish_unmarked(mut self, last_line: usize, status: Status, progress: &mut Progress) -> Vec<u8> {
        self.begin("", "", status);
        let (boundaries, end) = (&self.boundaries, self.boundaries.len() - 1);
        let start = boundaries
            .iter()
            .position(|boundary| boundary.command.starts_with(APPLY))
            .map_or(0, |at| at + 1);
        let last = end.saturating_sub(1);
        let stopped_early = boundaries[last].line.parse().is_ok_and(|line: usize| line < last_line);
        if start == end && start > 0 && !status.success() {
            let why = apply::complaint(&self.log[self.step(last, end).output], status);
            progress.rejection = Some(format!("the image's script does not apply the patch: {why}"));
            return self.log;
        }
        progress.failed_build = (stopped_early && !status.success()).then(|| self.step(last, end));
        progress.test_cut_short = !matches!(status, Status::Exited(_));
        progress.test = Some(self.step(start, end));
        let tests_began = boundaries[if stopped_early { end } else { last }].time;
        progress.times.insert("build", tests_began - boundaries[0].time);
        progress.times.insert("test", boundaries[end].time - tests_began);
        self.log
    }
}

/// Book-keeping, conditions, and a clean-up with nothing to clean.
pub fn is_harmless(command: &str) -> bool {
    let mut words = command.split_whitespace();
    matches!(words.next(), Some("git" | "rm" | "[" | "[[" | "test"))
        || words.next_back().is_some_and(|target| target.ends_with("clean"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_found_however_the_output_is_cut() {
        let report = |status: i32, command: &str| format!("\0{}{status} {} {command}\0", *MARK, command.len());
        let forged = format!("\0{}0 1 : '{END}'\0", "0".repeat(32));
        let output = [
            report(0, "make distclean"),
            report(2, "make"),
            "boom\n".into(),
            report(2, START),
            "ok".into(),
            forged.clone(),
            report(1, END),
        ]
        .concat();
        for size in 1..output.len() {
            let (mut transcript, mut progress) = (Transcript::new(), Progress::default());
            output
                .as_bytes()
                .chunks(size)
                .for_each(|chunk| transcript.output(Stream::Stdout, chunk).unwrap());
            let log = transcript.finish(START, Status::Exited(0), false, &mut progress);
            let (build, test) = (progress.failed_build.unwrap(), progress.test.unwrap());
            assert_eq!((build.command.as_str(), &log[build.output]), ("make", &b"boom\n"[..]));
            assert_eq!(
                (test.status, &log[test.output]),
                (Status::Exited(1), format!("ok{forged}").as_bytes())
            );
        }
    }
}
