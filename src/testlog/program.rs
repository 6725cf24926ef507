//! A parser that is Python code. This file only names that code and reads its answer; `harness` runs it.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::python;
use super::report::{Report, Sink, TestStatus};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Program {
    pub function: Function,
    pub convention: Convention,
}

/// Where the code is.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "from", rename_all = "kebab-case")]
pub enum Function {
    /// A function of the `swebench` package. Some of them look at the instance.
    SweBench {
        name: String,
        instance_id: String,
        version: String,
    },
    /// The class that the `multi-swe-bench` package has for a pull request.
    MultiSweBench {
        org: String,
        repo: String,
        number: u64,
        tag: String,
        number_interval: String,
    },
    /// The profile that the `swesmith` package has for a repository.
    SweSmith { repo: String },
    /// The first of `names` that a user's file or a row's own text defines.
    Source { names: Vec<String>, source: Source },
}

/// Python source. Thousands of instances may share one, so it is cheap to clone and to put in a key.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Source {
    /// What messages call it.
    #[serde(skip)]
    pub origin: String,
    #[serde(skip)]
    pub text: Arc<str>,
    pub digest: String,
}

/// How a benchmark understands the names and statuses that its parsers return.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::enum_variant_names, reason = "these are the benchmarks' own names")]
pub enum Convention {
    SweBench,
    /// Only `PASSED` passes, and durations are cut from names.
    SweRebench,
    /// A status counts if it holds `pass` or `fail`.
    SweBenchLive,
    /// Whatever is neither a pass nor a skip has failed.
    SweBenchLivePytest,
}

/// What a program made of one log.
#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    /// Each test's name with the program's word for its status. The last mention of a name counts.
    Tests(Vec<(String, String)>),
    /// The program crashed or reached a limit, for this reason.
    Crash(String),
}

impl Function {
    /// Returns what a plan calls it.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::SweBench { .. } => "swebench's",
            Self::MultiSweBench { .. } => "multi-swe-bench's",
            Self::SweSmith { .. } => "swesmith's",
            Self::Source { .. } => "Python source",
        }
    }
}

impl Program {
    pub(super) fn read(&self, tests: &[(String, String)], sink: Sink) {
        for (name, word) in tests {
            if let Some(status) = self.convention.status(word) {
                sink(Report::new(self.convention.name(name), status));
            }
        }
    }
}

impl Convention {
    fn status(self, word: &str) -> Option<TestStatus> {
        let word = word.to_lowercase();
        match self {
            Self::SweBench | Self::SweRebench => match word.as_str() {
                "passed" | "pass" => Some(TestStatus::Passed),
                "xfail" if self == Self::SweBench => Some(TestStatus::Passed),
                "failed" | "fail" | "error" => Some(TestStatus::Failed),
                "skipped" | "skip" => Some(TestStatus::Skipped),
                _ => None,
            },
            Self::SweBenchLive if word.contains("fail") => Some(TestStatus::Failed),
            _ if word.contains("pass") => Some(TestStatus::Passed),
            Self::SweBenchLivePytest if !word.contains("skip") => Some(TestStatus::Failed),
            _ => Some(TestStatus::Skipped),
        }
    }

    /// Returns the name under which a test is compared. It applies to a row's lists as well as to a parser's answer.
    pub fn name(self, name: &str) -> Cow<'_, str> {
        static DURATIONS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            let number = r"\d+(\.\d+)?";
            [
                format!(r"(?i)\s*\[\s*{number}\s*m?s\s*\]\s*$"),
                format!(r"(?i)\s+in\s+{number}\s+m?sec\b"),
                format!(r"(?i)\s*\(\s*{number}\s*m?s\s*\)\s*$"),
            ]
            .map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
        });
        if self != Self::SweRebench {
            return name.into();
        }
        let mut name = Cow::from(python::strip(name));
        for duration in DURATIONS.iter() {
            if let Cow::Owned(shorter) = duration.replace_all(&name, "") {
                name = python::strip(&shorter).to_owned().into();
            }
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::Convention::*;
    use super::TestStatus::{Failed, Passed, Skipped};

    #[test]
    fn each_benchmark_has_its_own_words() {
        for (word, statuses) in [
            ("PASSED", [Some(Passed); 4]),
            ("fail", [Some(Failed); 4]),
            ("SKIPPED", [Some(Skipped); 4]),
            ("XFAIL", [Some(Passed), None, Some(Failed), Some(Failed)]),
            ("ERROR", [Some(Failed), Some(Failed), Some(Skipped), Some(Failed)]),
            ("flaky-pass", [None, None, Some(Passed), Some(Passed)]),
        ] {
            let conventions = [SweBench, SweRebench, SweBenchLive, SweBenchLivePytest];
            assert_eq!(conventions.map(|it| it.status(word)), statuses, "{word}");
        }
    }

    #[test]
    fn only_swe_rebench_cuts_durations() {
        for (name, cut) in [
            ("adds [1.34 ms]", "adds"),
            (" adds (2S) ", "adds"),
            ("AES ran 3 tests in 29.08 msec all ok", "AES ran 3 tests all ok"),
            ("waits (5 ms) twice", "waits (5 ms) twice"),
            ("logs in 2 seconds", "logs in 2 seconds"),
        ] {
            assert_eq!(SweRebench.name(name), cut);
            assert_eq!(SweBench.name(name), name);
        }
    }
}
