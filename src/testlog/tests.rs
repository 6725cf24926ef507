use proptest::prelude::*;

use super::Parser::*;
use super::TestStatus::*;
use super::*;

const LINE_PARSERS: [Parser; 6] =
    [Automake, AutomakeSweBench, AutomakeMultiSweBench, Redis, RedisSweBenchC, RedisMultiSweBench];

#[test]
fn each_benchmark_names_tests_its_own_way() {
    let cases = [
        (Automake, "XFAIL: tests/x", Some(("tests/x", Passed))),
        (Automake, "ERROR: tests/x", Some(("tests/x", Failed))),
        (Automake, "# PASS:  8", None),
        (Automake, "FAIL: two words", None),
        (AutomakeSweBench, "  PASS: two words", Some(("two words", Passed))),
        (AutomakeSweBench, "SKIP: tests/x", None),
        (AutomakeMultiSweBench, "SKIP: tests/x", Some(("tests/x", Skipped))),
        (AutomakeMultiSweBench, "XFAIL: tests/x", None),
        (Redis, "[ok]: GET (basic) works (12 ms)", Some(("GET (basic) works", Passed))),
        (Redis, "[ok]: slow (3 seconds)", Some(("slow (3 seconds)", Passed))),
        (Redis, "[ok]: keys in memory", Some(("keys in memory", Passed))),
        (Redis, "[err]: keys in memory in tests/unit/a.tcl", Some(("keys in memory", Failed))),
        (Redis, "[ignore]: big", Some(("big", Skipped))),
        (Redis, "*** [err]: again in tests/unit/a.tcl", None),
        (RedisSweBenchC, "glued[ok]: slow (3 seconds)", Some(("slow", Passed))),
        (RedisSweBenchC, "*** [err]: says [ok]: x in tests/unit/a.tcl", Some(("says [ok]: x", Failed))),
        (RedisSweBenchC, "[skip]: big", None),
        (RedisMultiSweBench, "[ok]: GET (basic) works (12 ms)", Some(("GET", Passed))),
        (RedisMultiSweBench, "[err]: x in tests/a.tcl", Some(("x in tests/a.tcl", Failed))),
    ];
    for (parser, line, expected) in cases {
        assert_eq!(parser.parse(line.as_bytes(), true, ""), collect(expected), "{parser:?}: {line}");
    }
}

#[test]
fn the_last_result_wins_and_a_contradiction_is_kept() {
    let results = Automake.parse(b"FAIL: a\nSKIP: a\nPASS: a\nFAIL: b\nFAIL: b\n", true, "");
    assert_eq!(results.tests, BTreeMap::from([("a".into(), Passed), ("b".into(), Failed)]));
    assert_eq!(results.contradicted, BTreeSet::from(["a".into()]));
}

#[test]
fn an_exit_status_is_not_overruled_by_output() {
    assert_eq!(ExitStatus.parse(b"playtest result => pass", false, "playtest"), collect([("playtest", Failed)]));
}

#[test]
fn the_compilers_complaint_is_preferred_to_makes() {
    let output = b"make: *** [x] Error 1 (ignored)\ngcc -Werror a.c\nmake: *** early\na.c:3:1: error: expected ';'\n";
    assert_eq!(first_error(output).unwrap(), "a.c:3:1: error: expected ';'");
}

proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn noise_colour_and_line_endings_change_nothing(
        tests in prop::collection::btree_map("[a-z/_.é-]{1,12}", any::<bool>(), 0..12),
        noise in prop::collection::vec(any::<u8>().prop_filter("a result needs a colon", |byte| *byte != b':'), 0..60),
        ending in "\n|\r\n",
    ) {
        for parser in LINE_PARSERS {
            let words = if format!("{parser:?}").starts_with("Redis") { ["[\x1b[31merr\x1b[0m]", "[ok]"] } else { ["\x1b[0;31mFAIL\x1b[m", "PASS"] };
            let lines = tests.iter().map(|(name, passed)| format!("{ending}{}: {name}{ending}", words[usize::from(*passed)]));
            let log: Vec<u8> = lines.flat_map(|line| [&noise, line.as_bytes()].concat()).collect();
            let expected = tests.iter().map(|(name, passed)| (name.as_str(), if *passed { Passed } else { Failed }));
            prop_assert_eq!(parser.parse(&log, true, ""), collect(expected));
        }
    }

    #[test]
    fn every_name_found_is_in_the_log(log in r"(\[ok\]:|\[err\]:|PASS:|FAIL:| in | \(|\)|12|ms|é| |\n){0,30}") {
        for parser in LINE_PARSERS {
            prop_assert!(parser.parse(log.as_bytes(), true, "").tests.keys().all(|name| log.contains(name)));
        }
    }
}
