//! Every log parser, on any bytes. The first byte chooses the parser.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/testlog/mod.rs"]
mod testlog;

use std::collections::BTreeMap;

use testlog::Parser::{self, *};
use testlog::TestStatus::{Failed, Passed};
use testlog::{CaseParser, Results, first_error, plain_text};

/// Each with a line that reports `t.py` as failed.
const PARSERS: [(Parser, &str); 20] = [
    (Automake, "FAIL: t.py"),
    (AutomakeSweBench, "FAIL: t.py"),
    (AutomakeMultiSweBench, "FAIL: t.py"),
    (Redis, "[err]: t.py in tests/a.tcl"),
    (RedisSweBenchC, "[err]: t.py in tests/a.tcl"),
    (RedisMultiSweBench, "[err]: t.py"),
    (Googletest, "[  FAILED  ] t.py (1 ms)"),
    (Micropython, "FAIL  t.py"),
    (CtestMultiSweBench, "1/1 Test #1: t.py ...***Failed"),
    (MakeTargets, "make: *** [Makefile:1: t.py] Error 1"),
    (Tap, "not ok 1 - t.py"),
    (Ctest, "1/1 Test #1: t.py ...***Failed 0.1 sec"),
    (Meson, "1/1 t.py FAIL 0.1s"),
    (Check, "a.c:1:F::t.py:0: no"),
    (Cmocka, "[  FAILED  ] t.py"),
    (Unity, "t.py:1:t:FAIL"),
    (Junit, ""),
    (DoctestCases, ""),
    (Doctest, ""),
    (ExitStatus, ""),
];

/// These follow a benchmark's Python to the letter, so colour and indents matter to them.
const LITERAL: [(Parser, &str); 9] = [
    (Pytest, "FAILED test_a - no"),
    (PytestOptions, "ERROR test_a"),
    (PytestV2, "test_a FAILED"),
    (PytestV2SweBench4, "FAILED test_a"),
    (Matplotlib, "FAILED test_a"),
    (Seaborn, "FAILED test_a"),
    (Django, "test_a ... FAIL"),
    (Sympy, "test_a F"),
    (Ponyc, "[  FAILED  ] test_a"),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, log)) = input.split_first() else {
        return;
    };
    let choice = usize::from(choice) % (PARSERS.len() + LITERAL.len());
    if let Some(at) = choice.checked_sub(PARSERS.len()) {
        return a_later_failure_is_seen(&LITERAL[at].0, log, LITERAL[at].1);
    }
    let (parser, failure) = &PARSERS[choice];
    let whole = parse(parser, log);
    assert!(whole.contradicted.iter().all(|name| whole.tests.contains_key(name)));
    assert_eq!(
        parse(parser, &each_line(log, b"\x1b[1;32m", b"\x1b[m")),
        whole,
        "colour matters"
    );
    match parser {
        ExitStatus => {
            assert_eq!(whole.tests, BTreeMap::from([("suite".to_owned(), Passed)]));
            assert!(first_error(log).is_none_or(|line| !line.contains('\n')));
            for cases in [CaseParser::Jq, CaseParser::Zstd] {
                assert!(cases.parse(log).keys().all(|name| !name.contains('\n')));
            }
        }
        Junit | DoctestCases => {
            assert!(whole.tests.len() <= plain_text(log).to_lowercase().matches("<testcase").count());
        }
        Doctest => a_part_of_a_report_says_nothing(log, &whole),
        _ => {
            let text = plain_text(log);
            let is_quoted = |name: &str| text.contains(name) || matches!(parser, Tap | Unity);
            assert!(
                whole
                    .tests
                    .keys()
                    .all(|name| is_quoted(name) && !name.contains(['\n', '\r']))
            );
            assert_eq!(
                parse(parser, &each_line(log, b" ", b"\r")),
                whole,
                "indents or line endings matter"
            );
            let followed = parse(parser, &[log, b"\n", failure.as_bytes()].concat());
            let name = parse(parser, failure.as_bytes()).tests.into_keys().next().unwrap();
            assert_eq!(
                followed.tests.get(&name),
                Some(&Failed),
                "earlier output hides a failure"
            );
            if *parser != Unity {
                lines_are_read_apart(parser, log, &whole);
            }
            recovery_only_adds_listed_names(parser, log, &whole);
        }
    }
});

fn parse(parser: &Parser, log: &[u8]) -> Results {
    parser.parse(log, true, "suite")
}

fn each_line(log: &[u8], before: &[u8], after: &[u8]) -> Vec<u8> {
    log.split(|&byte| byte == b'\n')
        .map(|line| [before, line, after].concat())
        .collect::<Vec<_>>()
        .join(&b'\n')
}

fn a_later_failure_is_seen(parser: &Parser, log: &[u8], failure: &str) {
    let results = parse(parser, &[log, b"\n", failure.as_bytes()].concat());
    assert!(results.tests.keys().all(|name| !name.contains(['\n', '\r'])));
    // Django's interrupted passes are read last.
    assert!(results.tests["test_a"] == Failed || (*parser == Django && results.contradicted.contains("test_a")));
}

/// What `--fail-fast` relies on.
fn lines_are_read_apart(parser: &Parser, log: &[u8], whole: &Results) {
    let mut merged = BTreeMap::new();
    for (name, status) in log
        .split(|&byte| byte == b'\n')
        .flat_map(|line| parse(parser, line).tests)
    {
        merged.entry(name).or_insert_with(Vec::new).push(status);
    }
    assert!(merged.keys().eq(whole.tests.keys()));
    for (name, statuses) in merged {
        let is_outweighed = whole.tests[&name] == Failed && statuses.contains(&Failed);
        assert!(is_outweighed || statuses.last() == Some(&whole.tests[&name]));
    }
}

fn a_part_of_a_report_says_nothing(log: &[u8], whole: &Results) {
    for end in (0..log.len()).filter(|&at| log[at] == b'\n') {
        let part = parse(&Doctest, &log[..end]);
        assert!(part.tests.is_empty() || part == *whole);
    }
    let text = plain_text(log);
    assert!(whole.tests.len() <= text.matches("<SubCase").count());
    let all_true = format!("<doctest>{}</doctest>", text.replace("<Expression", "<Other"));
    assert!(
        text.contains('\x1b')
            || parse(&Doctest, all_true.as_bytes())
                .tests
                .values()
                .all(|status| *status == Passed)
    );
}

fn recovery_only_adds_listed_names(parser: &Parser, log: &[u8], whole: &Results) {
    let listed: Vec<String> = whole.tests.keys().cloned().chain(["t.py".into(), "a".into()]).collect();
    let recovered = |log: &[u8]| {
        let mut results = parse(parser, log);
        parser.recover(log, |name| listed.iter().any(|it| it == name), &mut results);
        results.tests
    };
    let tests = recovered(log);
    assert!(whole.tests.iter().all(|(name, status)| tests.get(name) == Some(status)));
    let mut added = tests.keys().filter(|name| !whole.tests.contains_key(*name));
    assert!(added.all(|name| listed.contains(name) && plain_text(log).contains(name)));
    if !log.contains(&b'\r') {
        assert!(
            recovered(&each_line(log, b"  7 | ", b"")).is_empty(),
            "source that a compiler quotes is believed"
        );
    }
}
