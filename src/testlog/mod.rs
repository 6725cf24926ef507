//! A test step's output to test results. Pure; one file a format.

mod automake;
mod redis;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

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
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parser {
    Automake,
    AutomakeSweBench,
    AutomakeMultiSweBench,
    Redis,
    RedisSweBenchC,
    RedisMultiSweBench,
    /// One test, which passes if the step exits 0.
    ExitStatus,
}

#[derive(Debug, Default, PartialEq)]
pub struct Results {
    /// For a repeated name, the last result.
    pub tests: BTreeMap<String, TestStatus>,
    /// Names that were reported as both passed and failed.
    pub contradicted: BTreeSet<String>,
}

impl Parser {
    /// By the name in a row's `log_parser` column.
    pub fn for_swe_bench(name: &str) -> Option<Self> {
        match name {
            "parse_log_jq" => Some(Self::AutomakeSweBench),
            "parse_log_redis" => Some(Self::Redis),
            _ => None,
        }
    }

    /// `suite` names the one test of [`Parser::ExitStatus`].
    pub fn parse(self, output: &[u8], exited_zero: bool, suite: &str) -> Results {
        let read_line = match self {
            Self::Automake => automake::every_status,
            Self::AutomakeSweBench => automake::swe_bench,
            Self::AutomakeMultiSweBench => automake::multi_swe_bench,
            Self::Redis => redis::swe_bench,
            Self::RedisSweBenchC => redis::swe_bench_c,
            Self::RedisMultiSweBench => redis::multi_swe_bench,
            Self::ExitStatus => {
                return collect([(suite, if exited_zero { TestStatus::Passed } else { TestStatus::Failed })]);
            }
        };
        collect(plain_text(output).split(['\n', '\r']).map(str::trim).filter_map(read_line))
    }
}

fn collect<'a>(reports: impl IntoIterator<Item = (&'a str, TestStatus)>) -> Results {
    let mut results = Results::default();
    let (mut passed, mut failed) = (BTreeSet::new(), BTreeSet::new());
    for (name, status) in reports {
        results.tests.insert(name.to_owned(), status);
        match status {
            TestStatus::Passed => passed.insert(name),
            TestStatus::Failed => failed.insert(name),
            _ => false,
        };
    }
    results.contradicted = passed.intersection(&failed).map(|name| (*name).to_owned()).collect();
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
    let kinds: [&[&str]; 3] = [&[": error", "fatal error", "undefined reference"], &["error:", "***", "FAILED"], &[""]];
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.contains("(ignored)"));
    kinds.iter().find_map(|signs| lines().find(|line| signs.iter().any(|sign| line.contains(sign)))).map(str::to_owned)
}

#[cfg(test)]
mod tests;
