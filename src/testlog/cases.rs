//! Finer results than a suite's own: the cases within what a benchmark counts as one test.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use super::TestStatus::{self, Failed, Passed};
use super::{Parser, automake, plain_text};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CaseParser {
    Jq,
    Zstd,
    #[serde(untagged)]
    Usual(Parser),
}

impl CaseParser {
    /// Where `output` is of several files, each follows the heading that `tail -v` gives it.
    pub fn parse(&self, output: &[u8]) -> BTreeMap<String, TestStatus> {
        match self {
            Self::Jq => jq(&plain_text(output)),
            Self::Zstd => zstd(&plain_text(output)),
            Self::Usual(parser) => parser.parse(output, true, "").tests,
        }
    }
}

/// Tells cases of one name apart by their order among themselves, which no other case can change.
#[derive(Default)]
struct Namer(HashMap<String, usize>);

impl Namer {
    fn name(&mut self, name: String) -> String {
        let count = self.0.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count == 1 { name } else { format!("{name} ({count})") }
    }
}

/// `tests/onigtest.log` tells what became of each program in `tests/onig.test`.
fn jq(text: &str) -> BTreeMap<String, TestStatus> {
    let (mut files, mut current) = (BTreeMap::<&str, Vec<&str>>::new(), "");
    for line in text.lines() {
        match line.strip_prefix("==> ").and_then(|rest| rest.strip_suffix(" <==")) {
            Some(file) => current = file,
            None => files.entry(current).or_default().push(line),
        }
    }
    let logs = files
        .iter()
        .filter_map(|(file, log)| Some((file.strip_suffix("test.log")?, log)));
    let logs = logs
        .filter(|(stem, _)| stem.len() < 256)
        .map(|(stem, log)| (format!("{stem}.test"), log));
    logs.flat_map(|(file, log)| jq_file(&file, files.get(file.as_str()).map_or(&[], Vec::as_slice), log))
        .collect()
}

/// A case is named by its program and its input, which is the next line of `source`.
fn jq_file(file: &str, source: &[&str], log: &[&str]) -> Vec<(String, TestStatus)> {
    static BEGUN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^Test(?:ing| #[0-9]+:) '(.*)' at line number ([0-9]+)$").unwrap());
    static TOTAL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([0-9]+) of [0-9]+ tests passed").unwrap());
    let (mut cases, mut namer, mut total, mut furthest) = (Vec::new(), Namer::default(), None, 0);
    for line in log {
        if let Some((_, [program, number])) = BEGUN.captures(line).map(|found| found.extract()) {
            let number = number.parse::<usize>().unwrap_or(0);
            let above = |lines| source.get(number.checked_sub(lines)?);
            let has_input = number > furthest
                && above(1).is_some_and(|line| line.trim_end() == program.trim_end())
                && !above(2).is_some_and(|line| line.starts_with("%%FAIL"));
            furthest = furthest.max(number);
            let input = above(0)
                .filter(|_| has_input)
                .map(|input| format!(" <<< {}", input.trim()));
            cases.push((
                namer.name(format!("{file}: {}{}", program.trim(), input.unwrap_or_default())),
                Passed,
            ));
        } else if let Some((_, [passed])) = TOTAL.captures(line).map(|found| found.extract()) {
            total = passed.parse::<usize>().ok();
        } else if let Some((_, status)) = cases.last_mut().filter(|_| line.starts_with("*** ")) {
            *status = Failed;
        }
    }
    match total {
        // jq crashed, with the end of its log still in a buffer.
        None => drop(cases.pop_if(|(_, status)| *status == Passed)),
        // Its other stream cut a failure's line in two, and any of the passes may be that one.
        Some(total) if cases.iter().filter(|(_, status)| *status == Passed).count() > total => {
            cases.retain(|(_, status)| *status == Failed)
        }
        Some(_) => {}
    }
    cases
}

/// The command-line tests, and the unit tests of `fuzzer -v` and `zstreamtest -v`, which stop at the first failure.
fn zstd(text: &str) -> BTreeMap<String, TestStatus> {
    static BEGUN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"test *[0-9]+ : +").unwrap());
    static SEED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" ?\(seed [0-9]+\)|(?: OK\b|OK *$| ?\.\.\.).*").unwrap());
    let mut cases = BTreeMap::new();
    let mut record = |name: String, status| {
        let known = cases.entry(name).or_insert(status);
        *known = if *known == Failed { Failed } else { status };
    };
    // The case under way, and whether it has said OK.
    let (mut program, mut namer, mut open) = (None, Namer::default(), None::<(String, bool)>);
    let if_ok = |(name, is_ok): (String, bool)| (name, if is_ok { Passed } else { Failed });
    for line in text.split(['\n', '\r']).map(str::trim) {
        let mut ended = Vec::new();
        if let Some(tester) = line
            .strip_prefix("Starting zst")
            .filter(|rest| rest.contains(" tester ("))
        {
            ended.extend(open.take().map(if_ok));
            (program, namer) = (
                Some(if tester.starts_with("d ") {
                    "fuzzer"
                } else {
                    "zstreamtest"
                }),
                Namer::default(),
            );
        } else if let Some((name, status)) = automake::every_status(line).filter(|(name, _)| name.ends_with(".sh")) {
            ended.push((format!("cli-tests: {name}"), status));
        } else if let Some(program) = program {
            // Some end their line only when the next one does.
            for begun in BEGUN.split(line).skip(1) {
                let title = begun.split(": ").next().unwrap_or_default().trim_end_matches(':');
                let name = namer.name(format!("{program}: {}", SEED.replace_all(title, "").trim()));
                ended.extend(open.replace((name, false)).map(|(name, _)| (name, Passed)));
            }
            if line.contains("Error detected in Unit tests") {
                ended.extend(open.take().map(|(name, _)| (name, Failed)));
            } else if let Some((_, is_ok)) = &mut open {
                *is_ok |= line
                    .rsplit(" : ")
                    .next()
                    .is_some_and(|end| end.contains("OK") || end.ends_with("completed"));
            }
        }
        ended.into_iter().for_each(|(name, status)| record(name, status));
    }
    open.map(if_ok)
        .into_iter()
        .for_each(|(name, status)| record(name, status));
    cases
}
