//! A parser: a row of the table of formats, a rule that a recipe or a benchmark supplies, or a program.

use std::collections::BTreeMap;

use serde::Serialize;

use super::format::{Decoding, Format, Reader, Scope, Winner};
use super::formats::FORMATS;
use super::pattern::Patterns;
use super::program::{Convention, Function, Program};
use super::report::{Report, Sink, TestStatus};
use super::results::Results;
use super::{python, text};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Parser(Kind);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Pattern(Box<Patterns>),
    PrintedOnce(String),
    Program(Box<Program>),
    #[serde(untagged)]
    Builtin(&'static Format),
}

impl From<Patterns> for Parser {
    fn from(patterns: Patterns) -> Self {
        Self(Kind::Pattern(patterns.into()))
    }
}

impl Parser {
    /// Returns every parser that a recipe can name.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::rows_where(|format| format.scope != Scope::Cases)
    }

    /// Returns the parsers that are worth trying on a log of unknown format, the likeliest first.
    pub fn guessable() -> impl Iterator<Item = Self> {
        Self::rows_where(|format| format.scope == Scope::Guessable)
    }

    fn rows_where(is_wanted: fn(&Format) -> bool) -> impl Iterator<Item = Self> {
        FORMATS
            .iter()
            .filter(move |format| is_wanted(format))
            .map(|format| Self(Kind::Builtin(format)))
    }

    /// Looks a parser up by our name for it, or by SWE-bench's.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|parser| parser.name() == name || parser.swe_bench_names().contains(&name))
    }

    /// Returns the parser that our own code names. Panics if the table has no such row.
    pub fn builtin(name: &'static str) -> Self {
        Self::named(name).unwrap_or_else(|| panic!("the table of formats has no row {name:?}"))
    }

    /// Returns a parser with one test, which passes if the log holds `words` exactly once.
    pub fn printed_once(words: &str) -> Self {
        Self(Kind::PrintedOnce(words.to_owned()))
    }

    pub fn of_program(function: Function, convention: Convention) -> Self {
        Self(Kind::Program(Program { function, convention }.into()))
    }

    /// Returns the code that reads logs for this parser, if it is a program. Only its answer can then give results.
    pub fn function(&self) -> Option<&Function> {
        match &self.0 {
            Kind::Program(program) => Some(&program.function),
            _ => None,
        }
    }

    fn format(&self) -> Option<&'static Format> {
        match self.0 {
            Kind::Builtin(format) => Some(format),
            Kind::Pattern(_) | Kind::PrintedOnce(_) | Kind::Program(_) => None,
        }
    }

    /// Returns its name in a recipe, or else what kind of parser it is.
    pub fn name(&self) -> &'static str {
        match &self.0 {
            Kind::Builtin(format) => format.name,
            Kind::Pattern(_) | Kind::PrintedOnce(_) => "pattern",
            Kind::Program(program) => program.function.label(),
        }
    }

    /// Returns its names in the `log_parser` column of SWE-bench's rows, the usual one first.
    pub fn swe_bench_names(&self) -> &'static [&'static str] {
        self.format().map_or(&[], |format| format.swe_bench_names)
    }

    pub fn is_for_python(&self) -> bool {
        self.format().is_some_and(|format| format.scope == Scope::Python)
    }

    /// Tells whether the step's exit status is the only test, so that the log says nothing.
    pub fn is_exit_status(&self) -> bool {
        self.format()
            .is_some_and(|format| matches!(format.reader, Reader::ExitStatus))
    }

    /// Tells whether a part of a log can show a failure that the whole log does not have.
    pub fn needs_whole_log(&self) -> bool {
        matches!(self.0, Kind::PrintedOnce(_))
    }

    /// Returns the name under which an instance lists the test that was reported as `failed`.
    pub fn listed_name<'n>(&self, failed: &'n str) -> &'n str {
        self.format().map_or(failed, |format| (format.listed_name)(failed))
    }

    fn repeats_names(&self) -> bool {
        self.format().is_some_and(|format| format.repeats_names)
    }

    /// Returns every result in `log`, however many there are. Use [`Self::parse_keeping`] for a candidate's whole log.
    ///
    /// `log` may be just a few whole lines. `suite` names the test of a parser that has only one.
    pub fn parse(&self, log: &[u8], succeeded: bool, suite: &str) -> Results {
        self.parse_keeping(log, succeeded, suite, &|_| true)
    }

    /// Returns the results of all listed tests, and of as many others as there is room for, failures first.
    pub fn parse_keeping(&self, log: &[u8], succeeded: bool, suite: &str, is_listed: &dyn Fn(&str) -> bool) -> Results {
        let mut results = Results::gather(|sink| self.read(log, succeeded, suite, sink), is_listed);
        if self.format().is_none_or(|format| format.winner == Winner::Failure) {
            results.fail_contradicted();
        }
        if self.repeats_names() {
            results.contradicted.clear();
        }
        results
    }

    /// Does what [`Self::parse_keeping`] does, for the `tests` that a program has answered with.
    pub fn read_answer(&self, tests: &[(String, String)], is_listed: &dyn Fn(&str) -> bool) -> Results {
        match &self.0 {
            Kind::Program(program) => Results::gather(|sink| program.read(tests, sink), is_listed),
            _ => Results::default(),
        }
    }

    fn read(&self, log: &[u8], succeeded: bool, suite: &str, sink: Sink) {
        let format = match &self.0 {
            Kind::Builtin(format) => format,
            Kind::Program(_) => return,
            Kind::Pattern(patterns) => {
                let text = text::without_colour(log);
                return text::lines(&text).filter_map(|line| patterns.read(line)).for_each(sink);
            }
            Kind::PrintedOnce(words) => {
                let count = memchr::memmem::find_iter(log, words).count();
                return sink(Report::new(suite, TestStatus::passed_if(count == 1)));
            }
        };
        match (format.reader, format.decoding) {
            (Reader::ExitStatus, _) => sink(Report::new(suite, TestStatus::passed_if(succeeded))),
            (Reader::Text(read), Decoding::Plain) => read(&text::without_colour(log), sink),
            (Reader::Text(read), Decoding::Python) => read(&python::text(log), sink),
            (Reader::Line(read), Decoding::Plain) => {
                text::lines(&text::without_colour(log)).filter_map(read).for_each(sink);
            }
            (Reader::Line(read), Decoding::Python) => python::text(log).split('\n').filter_map(read).for_each(sink),
        }
    }

    /// Returns the names that several tests seem to share, each with the number of those tests.
    pub fn duplicates(&self, log: &[u8]) -> BTreeMap<String, usize> {
        #[derive(Default)]
        struct Mentions {
            passes: usize,
            /// A closing summary repeats failures and skips, so together they count as one test.
            has_other_status: bool,
        }

        if self.repeats_names() {
            return BTreeMap::new();
        }
        let mut mentions = BTreeMap::<String, Mentions>::new();
        self.read(log, true, "", &mut |report| {
            let mentions = mentions.entry(report.name.into_owned()).or_default();
            match report.status {
                TestStatus::Passed => mentions.passes += 1,
                _ => mentions.has_other_status = true,
            }
        });
        mentions
            .into_iter()
            .map(|(name, mentions)| (name, mentions.passes + usize::from(mentions.has_other_status)))
            .filter(|(_, count)| *count > 1)
            .collect()
    }

    /// Adds to `results` the listed tests that it lacks because other output was glued onto their lines.
    ///
    /// Only a known name makes such a line safe to read, and there a failure outweighs a pass. A test that has a result
    /// keeps it, but a pass is contradicted if a failure was hidden in this way.
    pub fn recover(&self, log: &[u8], is_listed: impl Fn(&str) -> bool, results: &mut Results) {
        let Some(&Format {
            reader: Reader::Line(read),
            edges: Some(edges),
            ..
        }) = self.format()
        else {
            return;
        };
        let text = text::without_colour(log);
        let read_listed = |sink: Sink| {
            text::lines(&text)
                .flat_map(|line| edges.pieces(line))
                .filter_map(read)
                .filter(|report| is_listed(&report.name))
                .for_each(sink);
        };
        let mut glued = Results::gather(read_listed, &|_| true);
        glued.fail_contradicted();
        for (name, status) in glued.tests {
            let is_contradicted = match results.tests.get(&name) {
                Some(&known) => known == TestStatus::Passed && status == TestStatus::Failed,
                None => glued.contradicted.contains(&name),
            };
            if is_contradicted {
                results.contradicted.insert(name.clone());
            }
            results.tests.entry(name).or_insert(status);
        }
    }
}

/// Reads finer results than a suite's own: the cases within what a benchmark counts as one test.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CaseParser(Parser);

impl From<Patterns> for CaseParser {
    fn from(patterns: Patterns) -> Self {
        Self(patterns.into())
    }
}

impl CaseParser {
    /// Returns every parser that a recipe can name for its cases.
    pub fn all() -> impl Iterator<Item = Self> {
        Parser::rows_where(|_| true).map(Self)
    }

    pub fn name(&self) -> &'static str {
        self.0.name()
    }

    /// Returns the results of all listed cases, and of as many others as there is room for, failures first.
    ///
    /// If `output` holds several files, each follows the heading that `tail -v` gives it.
    pub fn parse_keeping(&self, output: &[u8], is_listed: &dyn Fn(&str) -> bool) -> Results {
        self.0.parse_keeping(output, true, "", is_listed)
    }
}
