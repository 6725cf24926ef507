//! Every log parser, on any bytes. The first byte chooses the parser.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/testlog/mod.rs"]
mod testlog;

use std::collections::BTreeMap;

use testlog::TestStatus::{Failed, Passed};
use testlog::{CaseParser, Parser, Results, first_error, plain_text};

/// The parsers that read plain lines, each with a line that reports a failure.
const PLAIN: [(&str, &str); 16] = [
    ("automake", "FAIL: t.py"),
    ("automake-swe-bench", "FAIL: t.py"),
    ("automake-multi-swe-bench", "FAIL: t.py"),
    ("redis", "[err]: t.py in tests/a.tcl"),
    ("redis-swe-bench-c", "[err]: t.py in tests/a.tcl"),
    ("redis-multi-swe-bench", "[err]: t.py"),
    ("googletest", "[  FAILED  ] t.py (1 ms)"),
    ("micropython", "FAIL  t.py"),
    ("ctest-multi-swe-bench", "1/1 Test #1: t.py ...***Failed"),
    ("make-targets", "make: *** [Makefile:1: t.py] Error 1"),
    ("tap", "not ok 1 - t.py"),
    ("ctest", "1/1 Test #1: t.py ...***Failed 0.1 sec"),
    ("meson", "1/1 t.py FAIL 0.1s"),
    ("check", "a.c:1:F::t.py:0: no"),
    ("cmocka", "[  FAILED  ] t.py"),
    ("unity", "t.py:1:t:FAIL"),
];

/// These follow a benchmark's Python to the letter, so colour and indents matter to them.
const LITERAL: [(&str, &str); 9] = [
    ("pytest", "FAILED test_a - no"),
    ("pytest-options", "ERROR test_a"),
    ("pytest-v2", "test_a FAILED"),
    ("pytest-v2-swe-bench-4", "FAILED test_a"),
    ("matplotlib", "FAILED test_a"),
    ("seaborn", "FAILED test_a"),
    ("django", "test_a ... FAIL"),
    ("sympy", "test_a F"),
    ("ponyc", "[  FAILED  ] test_a"),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&choice, log)) = input.split_first() {
        let parser = Parser::all().nth(usize::from(choice) % Parser::all().count()).unwrap();
        check(&parser, log);
    }
});

fn check(parser: &Parser, log: &[u8]) {
    let whole = parse(parser, log);
    assert!(whole.contradicted.iter().all(|name| whole.tests.contains_key(name)));
    if let Some((_, failure)) = LITERAL.iter().find(|(name, _)| *name == parser.name()) {
        return a_later_failure_is_seen(parser, log, failure);
    }
    if let Some((_, failure)) = PLAIN.iter().find(|(name, _)| *name == parser.name()) {
        return check_plain_lines(parser, log, &whole, failure);
    }
    match parser.name() {
        // This parser reads nothing, so its turn goes to the other readers of a log.
        "exit-status" => {
            assert_eq!(whole.tests, BTreeMap::from([("suite".to_owned(), Passed)]));
            assert!(first_error(log).is_none_or(|line| !line.contains('\n')));
            for cases in CaseParser::all().filter(|cases| Parser::named(cases.name()).is_none()) {
                let results = cases.parse_keeping(log, &|_| false);
                assert!(results.tests.keys().all(|name| !name.contains('\n')));
            }
        }
        "junit" | "doctest-cases" => {
            colour_changes_nothing(parser, log, &whole);
            assert!(whole.tests.len() <= plain_text(log).to_lowercase().matches("<testcase").count());
        }
        "doctest" => {
            colour_changes_nothing(parser, log, &whole);
            a_part_of_a_document_says_nothing(parser, log, &whole);
        }
        _ => {}
    }
}

fn check_plain_lines(parser: &Parser, log: &[u8], whole: &Results, failure: &str) {
    colour_changes_nothing(parser, log, whole);
    let text = plain_text(log);
    let joins_parts = matches!(parser.name(), "tap" | "unity");
    for name in whole.tests.keys() {
        assert!(joins_parts || text.contains(name));
        assert!(!name.contains(['\n', '\r']));
    }
    assert_eq!(
        parse(parser, &each_line(log, b" ", b"\r")),
        *whole,
        "indents or line endings matter"
    );
    let followed = parse(parser, &[log, b"\n", failure.as_bytes()].concat());
    let name = parse(parser, failure.as_bytes()).tests.into_keys().next().unwrap();
    assert_eq!(
        followed.tests.get(&name),
        Some(&Failed),
        "earlier output hides a failure"
    );
    if parser.name() != "unity" {
        lines_are_read_apart(parser, log, whole);
    }
    recovery_only_adds_listed_names(parser, log, whole);
}

fn colour_changes_nothing(parser: &Parser, log: &[u8], whole: &Results) {
    assert_eq!(
        parse(parser, &each_line(log, b"\x1b[1;32m", b"\x1b[m")),
        *whole,
        "colour matters"
    );
}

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
    assert!(
        results.tests["test_a"] == Failed || (parser.name() == "django" && results.contradicted.contains("test_a"))
    );
}

/// Checks that each line gives the same result by itself, which `--fail-fast` relies on.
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

fn a_part_of_a_document_says_nothing(parser: &Parser, log: &[u8], whole: &Results) {
    for end in (0..log.len()).filter(|&at| log[at] == b'\n') {
        let part = parse(parser, &log[..end]);
        assert!(part.tests.is_empty() || part == *whole);
    }
    let text = plain_text(log);
    assert!(whole.tests.len() <= text.matches("<SubCase").count());
    let all_true = format!("<doctest>{}</doctest>", text.replace("<Expression", "<Other"));
    assert!(
        text.contains('\x1b')
            || parse(parser, all_true.as_bytes())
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
