//! The cases of jq's tests. `tests/onigtest.log` tells what became of each program in `tests/onig.test`.
//!
//! Both kinds of file are given in one text, each after the heading that `tail -v` gives it.

use std::iter;
use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::namer::Namer;
use crate::testlog::report::{Report, Sink, TestStatus};

/// The path is repeated in the name of each case.
const MAX_PATH_LENGTH: usize = 255;

pub fn read(text: &str, sink: Sink) {
    let sections = sections(text);
    for log in sections.chunk_by(|a, b| a.path == b.path) {
        let Some(stem) = log[0].path.strip_suffix("test.log") else {
            continue;
        };
        if stem.len() > MAX_PATH_LENGTH {
            continue;
        }
        let source_path = format!("{stem}.test");
        let start = sections.partition_point(|section| *section.path < *source_path);
        let end = sections.partition_point(|section| *section.path <= *source_path);
        read_log(&source_path, &sections[start..end], log, sink);
    }
}

/// The text under one heading.
struct Section<'a> {
    path: &'a str,
    body: &'a str,
}

/// Returns the sections of `text`, sorted by path. Those with the same path make up one file.
fn sections(text: &str) -> Vec<Section<'_>> {
    static HEADING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^==> (.*) <==(?:\r?\n|\z)").unwrap());
    let paths = HEADING.captures_iter(text).map(|heading| heading.extract::<1>());
    let bodies = HEADING.split(text).skip(1);
    let mut sections: Vec<Section> = paths
        .zip(bodies)
        .map(|((_, [path]), body)| Section { path, body })
        .collect();
    sections.sort_by_key(|section| section.path);
    sections
}

fn lines<'a>(file: &[Section<'a>]) -> impl Iterator<Item = &'a str> {
    file.iter().flat_map(|section| section.body.lines())
}

/// Reports the cases of one log. Each is named by its program and its input.
fn read_log(source_path: &str, source: &[Section], log: &[Section], sink: Sink) {
    let total_passed = lines(log).filter_map(total_passed).last();
    let passes_seen = cases(log).filter(|case| case.passed).count();
    let mut source = Source::new(lines(source));
    let mut namer = Namer::default();
    let mut cases = cases(log).peekable();
    while let Some(case) = cases.next() {
        let program = case.program.trim();
        let name = namer.name(match source.input_of(&case) {
            Some(input) => format!("{source_path}: {program} <<< {input}"),
            None => format!("{source_path}: {program}"),
        });
        let may_have_failed_unseen = match total_passed {
            // jq crashed, with the end of its log still in a buffer.
            None => cases.peek().is_none(),
            // Its other stream cut a failure's line in two, and any of the passes may be that one.
            Some(total) => passes_seen > total,
        };
        if !(case.passed && may_have_failed_unseen) {
            sink(Report::new(name, TestStatus::passed_if(case.passed)));
        }
    }
}

fn total_passed(line: &str) -> Option<usize> {
    static TOTAL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([0-9]+) of [0-9]+ tests passed").unwrap());
    TOTAL.captures(line)?[1].parse().ok()
}

struct Case<'a> {
    program: &'a str,
    line_number: usize,
    passed: bool,
}

/// Returns the cases that `log` begins. One has passed unless an error message stands before the next.
fn cases<'a>(log: &[Section<'a>]) -> impl Iterator<Item = Case<'a>> {
    static BEGUN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^Test(?:ing| #[0-9]+:) '(.*)' at line number ([0-9]+)$").unwrap());
    let mut lines = lines(log).peekable();
    iter::from_fn(move || {
        let (_, [program, number]) = lines.find_map(|line| BEGUN.captures(line))?.extract();
        let mut passed = true;
        while let Some(line) = lines.next_if(|line| !BEGUN.is_match(line)) {
            passed &= !line.starts_with("*** ");
        }
        let line_number = number.parse().unwrap_or(0);
        Some(Case {
            program,
            line_number,
            passed,
        })
    })
}

/// A `.test` file, which is read forwards only.
struct Source<'a, Lines: Iterator<Item = &'a str>> {
    lines: iter::Peekable<Lines>,
    line_number: usize,
    current: &'a str,
}

impl<'a, Lines: Iterator<Item = &'a str>> Source<'a, Lines> {
    fn new(lines: Lines) -> Self {
        Self {
            lines: lines.peekable(),
            line_number: 0,
            current: "",
        }
    }

    /// Returns the line after the case's program, unless the program must fail to compile and so has no input.
    fn input_of(&mut self, case: &Case) -> Option<&'a str> {
        if case.line_number <= self.line_number {
            return None;
        }
        let mut previous = "";
        while self.line_number < case.line_number {
            previous = self.current;
            self.current = self.lines.next()?;
            self.line_number += 1;
        }
        if self.current.trim_end() != case.program.trim_end() || previous.starts_with("%%FAIL") {
            return None;
        }
        self.lines.peek().map(|input| input.trim())
    }
}
