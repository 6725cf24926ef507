//! A test step's output to test results. Pure; one file a format.

mod automake;
mod cases;
mod check;
mod cmocka;
mod ctest;
mod django;
mod doctest;
mod glued;
mod googletest;
mod junit;
mod make;
mod meson;
mod micropython;
mod pattern;
mod ponyc;
mod pytest;
mod python;
mod redis;
mod sympy;
mod tap;
mod unity;
mod xml;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

pub use cases::CaseParser;
pub use pattern::Patterns;
use regex::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestStatus {
    Passed,
    Failed,
    Skipped,
    /// Listed for the instance, and never mentioned by a test step that ran.
    Missing,
    NotRun,
}

/// Benchmarks name the same test differently, and their lists hold their own names, so each has its own parser.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parser {
    Automake,
    AutomakeSweBench,
    AutomakeMultiSweBench,
    Redis,
    RedisSweBenchC,
    RedisMultiSweBench,
    Googletest,
    Doctest,
    Micropython,
    CtestMultiSweBench,
    MakeTargets,
    /// One test, which passes if the step exits 0.
    ExitStatus,
    Tap,
    Ctest,
    Meson,
    Junit,
    DoctestCases,
    Check,
    Cmocka,
    Unity,
    Ponyc,
    Pytest,
    PytestOptions,
    PytestV2,
    #[serde(rename = "pytest-v2-swe-bench-4")]
    PytestV2SweBench4,
    Matplotlib,
    Seaborn,
    Django,
    Sympy,
    #[serde(skip_deserializing)]
    Pattern(Box<Patterns>),
    /// One test, which passes if the log has these words exactly once.
    #[serde(skip_deserializing)]
    PrintedOnce(String),
}

type Report<'a> = (Cow<'a, str>, TestStatus);

#[derive(Debug, Default, PartialEq)]
pub struct Results {
    /// For a repeated name, the last result.
    pub tests: BTreeMap<String, TestStatus>,
    /// Names that were reported as both passed and failed.
    pub contradicted: BTreeSet<String>,
}

impl Parser {
    /// How many at the start of [`Self::NAMED`] are worth trying on an unknown log.
    pub const GENERAL: usize = 12;

    pub const NAMED: [Self; 29] = [
        Self::Automake,
        Self::Tap,
        Self::Ctest,
        Self::Meson,
        Self::Junit,
        Self::Googletest,
        Self::DoctestCases,
        Self::Check,
        Self::Cmocka,
        Self::Unity,
        Self::Redis,
        Self::AutomakeSweBench,
        Self::Micropython,
        Self::Doctest,
        Self::AutomakeMultiSweBench,
        Self::RedisSweBenchC,
        Self::RedisMultiSweBench,
        Self::CtestMultiSweBench,
        Self::MakeTargets,
        Self::ExitStatus,
        Self::Ponyc,
        Self::Pytest,
        Self::PytestOptions,
        Self::PytestV2,
        Self::PytestV2SweBench4,
        Self::Matplotlib,
        Self::Seaborn,
        Self::Django,
        Self::Sympy,
    ];

    /// By their names in a row's `log_parser` column.
    pub const OF_SWE_BENCH: [(&str, Self); 25] = [
        ("parse_log_jq", Self::AutomakeSweBench),
        ("parse_log_redis", Self::Redis),
        ("parse_log_googletest", Self::Googletest),
        ("parse_log_doctest", Self::Doctest),
        ("parse_log_micropython_test", Self::Micropython),
        ("parse_log_pytest", Self::Pytest),
        ("parse_log_pytest_options", Self::PytestOptions),
        ("parse_log_pytest_v2", Self::PytestV2),
        ("parse_log_matplotlib", Self::Matplotlib),
        ("parse_log_seaborn", Self::Seaborn),
        ("parse_log_django", Self::Django),
        ("parse_log_sympy", Self::Sympy),
        ("parse_log_astroid", Self::Pytest),
        ("parse_log_flask", Self::Pytest),
        ("parse_log_marshmallow", Self::Pytest),
        ("parse_log_pvlib", Self::Pytest),
        ("parse_log_pyvista", Self::Pytest),
        ("parse_log_sqlfluff", Self::Pytest),
        ("parse_log_xarray", Self::Pytest),
        ("parse_log_pydicom", Self::PytestOptions),
        ("parse_log_pylint", Self::PytestOptions),
        ("parse_log_requests", Self::PytestOptions),
        ("parse_log_astropy", Self::PytestV2),
        ("parse_log_scikit", Self::PytestV2),
        ("parse_log_sphinx", Self::PytestV2),
    ];

    pub fn is_for_python(&self) -> bool {
        use Parser::*;
        matches!(
            self,
            Pytest | PytestOptions | PytestV2 | PytestV2SweBench4 | Matplotlib | Seaborn | Django | Sympy
        )
    }

    /// `suite` names the test of a parser that has only one. `output` may be just a few whole lines of a log.
    pub fn parse(&self, output: &[u8], exited_zero: bool, suite: &str) -> Results {
        let whole = |passes| collect([(suite, if passes { TestStatus::Passed } else { TestStatus::Failed })]);
        let mut results = match self {
            Self::ExitStatus => whole(exited_zero),
            Self::PrintedOnce(words) => whole(memchr::memmem::find_iter(output, words).count() == 1),
            _ => collect(self.reports(&self.text(output))),
        };
        if self.failure_outweighs() {
            results.tests.extend(
                results
                    .contradicted
                    .iter()
                    .map(|name| (name.clone(), TestStatus::Failed)),
            );
        }
        if *self == Self::MakeTargets {
            // A target that fails was announced first, and may be again.
            results.contradicted.clear();
        }
        results
    }

    /// Elsewhere the last result for a name counts, as in the benchmarks.
    fn failure_outweighs(&self) -> bool {
        use Parser::*;
        matches!(
            self,
            MakeTargets | Tap | Ctest | Meson | Junit | DoctestCases | Check | Cmocka | Unity | Pattern(_)
        )
    }

    /// Names that several tests seem to share, and how many. A closing summary repeats only failures and skips.
    pub fn duplicates(&self, output: &[u8]) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::<String, (usize, bool)>::new();
        for (name, status) in self.reports(&self.text(output)) {
            let (passes, has_other) = counts.entry(name.into_owned()).or_default();
            *passes += usize::from(status == TestStatus::Passed);
            *has_other |= status != TestStatus::Passed;
        }
        let counts = counts
            .into_iter()
            .map(|(name, (passes, has_other))| (name, passes + usize::from(has_other)));
        counts
            .filter(|(_, count)| *count > 1 && *self != Self::MakeTargets)
            .collect()
    }

    /// Adds to `results` those listed tests that it lacks because other output was glued onto their lines.
    /// Only a known name makes such a line safe to read, and there a failure outweighs a pass. A test that has a
    /// result keeps it, and is contradicted if that is a pass and a failure was hidden in this way.
    pub fn recover(&self, output: &[u8], is_listed: impl Fn(&str) -> bool, results: &mut Results) {
        let Some(edges) = glued::Edges::of(self) else { return };
        let text = plain_text(output);
        let reports = lines(&text)
            .flat_map(|line| edges.pieces(line))
            .filter_map(|piece| self.read_line(piece));
        let (known, missing): (Vec<_>, Vec<_>) = reports
            .filter(|(name, _)| is_listed(name))
            .partition(|(name, _)| results.tests.contains_key(&**name));
        let was_hidden =
            |(name, status): &Report| (results.tests[&**name], *status) == (TestStatus::Passed, TestStatus::Failed);
        results
            .contradicted
            .extend(known.into_iter().filter(was_hidden).map(|(name, _)| name.into_owned()));
        let found = collect(missing);
        results.tests.extend(found.tests);
        results
            .tests
            .extend(found.contradicted.iter().map(|name| (name.clone(), TestStatus::Failed)));
        results.contradicted.extend(found.contradicted);
    }

    /// Some suites print other suites' logs, in colour or indented, and their benchmarks do not take those for results.
    fn text(&self, output: &[u8]) -> String {
        if self.is_for_python() || *self == Self::Ponyc {
            python::text(output)
        } else {
            plain_text(output)
        }
    }

    fn reports<'a>(&'a self, text: &'a str) -> Box<dyn Iterator<Item = Report<'a>> + 'a> {
        let owned = |(name, status): (String, TestStatus)| (name.into(), status);
        let borrowed = |(name, status): (&'a str, TestStatus)| (name.into(), status);
        let of_pytest = |read: fn(&str) -> _| Box::new(text.split('\n').filter_map(read).map(owned));
        match self {
            Self::Pytest => of_pytest(pytest::first_word),
            Self::PytestOptions => of_pytest(pytest::with_short_paths),
            Self::PytestV2 => of_pytest(pytest::whole_name),
            Self::PytestV2SweBench4 => of_pytest(pytest::first_word_in_colour),
            Self::Matplotlib => of_pytest(pytest::matplotlib),
            Self::Seaborn => of_pytest(pytest::seaborn),
            Self::Django => Box::new(django::tests(text).into_iter().map(borrowed)),
            Self::Sympy => Box::new(sympy::tests(text).map(borrowed)),
            Self::Ponyc => Box::new(python::split_lines(text).filter_map(ponyc::test).map(borrowed)),
            Self::Doctest => Box::new(doctest::swe_bench(text).into_iter().map(owned)),
            Self::DoctestCases => Box::new(doctest::cases(text).into_iter().map(owned)),
            Self::Junit => Box::new(junit::cases(text).into_iter().map(owned)),
            Self::Unity => Box::new(unity::tests(lines(text))),
            _ => Box::new(lines(text).filter_map(|line| self.read_line(line))),
        }
    }

    fn read_line<'a>(&self, line: &'a str) -> Option<Report<'a>> {
        let (name, status) = match self {
            Self::Automake => automake::every_status(line),
            Self::AutomakeSweBench => automake::swe_bench(line),
            Self::AutomakeMultiSweBench => automake::multi_swe_bench(line),
            Self::Redis => redis::swe_bench(line),
            Self::RedisSweBenchC => redis::swe_bench_c(line),
            Self::RedisMultiSweBench => redis::multi_swe_bench(line),
            Self::Googletest => googletest::swe_bench(line),
            Self::Micropython => micropython::swe_bench(line),
            Self::Ctest => ctest::every_status(line),
            Self::CtestMultiSweBench => ctest::multi_swe_bench(line),
            Self::MakeTargets => make::target(line),
            Self::Meson => meson::test(line),
            Self::Check => check::test(line),
            Self::Cmocka => cmocka::test(line),
            Self::Tap => return tap::point(line),
            Self::Pattern(patterns) => return patterns.test(line),
            _ => None,
        }?;
        Some((name.into(), status))
    }
}

/// Without a compiler's messages and the source that they quote, where a patch can put any words.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    static COMPILER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:\d+ \||[\w./+-]+:\d+(?::\d+)?: (?:warning|error|fatal error|note):)").unwrap()
    });
    text.split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.is_empty() && !COMPILER.is_match(line))
}

fn collect<N: AsRef<str> + Ord>(reports: impl IntoIterator<Item = (N, TestStatus)>) -> Results {
    let mut results = Results::default();
    let (mut passed, mut failed) = (BTreeSet::new(), BTreeSet::new());
    for (name, status) in reports {
        results.tests.insert(name.as_ref().to_owned(), status);
        match status {
            TestStatus::Passed => passed.insert(name),
            TestStatus::Failed => failed.insert(name),
            _ => false,
        };
    }
    results.contradicted = passed
        .intersection(&failed)
        .map(|name| name.as_ref().to_owned())
        .collect();
    results
}

/// Without colour codes, and with bytes that are not UTF-8 replaced.
pub fn plain_text(output: &[u8]) -> String {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\(B").unwrap());
    ESCAPES.replace_all(&String::from_utf8_lossy(output), "").into_owned()
}

/// The line of a failed command's output that best says why: a compiler's or linker's complaint, else any error.
pub fn first_error(output: &[u8]) -> Option<String> {
    let text = plain_text(output);
    let kinds: [&[&str]; 3] = [
        &[": error", "fatal error", "undefined reference"],
        &["error:", "CMake Error", "ERROR:", "***", "FAILED"],
        &[""],
    ];
    let lines = || {
        text.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.contains("(ignored)"))
    };
    kinds
        .iter()
        .find_map(|signs| lines().find(|line| signs.iter().any(|sign| line.contains(sign))))
        .map(str::to_owned)
}

#[cfg(test)]
mod tests;
