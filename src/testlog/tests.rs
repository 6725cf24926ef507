use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::TestStatus::*;
use super::results::{MAX_UNLISTED_BYTES, MAX_UNLISTED_NAME_LENGTH, MAX_UNLISTED_NAMES};
use super::*;

fn collect<N: Into<String>>(tests: impl IntoIterator<Item = (N, TestStatus)>) -> Results {
    Results {
        tests: tests.into_iter().map(|(name, status)| (name.into(), status)).collect(),
        ..Results::default()
    }
}

fn case_parser(name: &str) -> CaseParser {
    CaseParser::all().find(|parser| parser.name() == name).unwrap()
}

const LINE_PARSERS: [&str; 6] = [
    "automake",
    "automake-swe-bench",
    "automake-multi-swe-bench",
    "redis",
    "redis-swe-bench-c",
    "redis-multi-swe-bench",
];

#[test]
fn each_benchmark_names_tests_its_own_way() {
    let cases = [
        ("automake", "XFAIL: tests/x", Some(("tests/x", Passed))),
        ("automake", "ERROR: tests/x", Some(("tests/x", Failed))),
        ("automake", "# PASS:  8", None),
        ("automake", "FAIL: two words", None),
        ("automake-swe-bench", "  PASS: two words", Some(("two words", Passed))),
        ("automake-swe-bench", "SKIP: tests/x", None),
        ("automake-multi-swe-bench", "SKIP: tests/x", Some(("tests/x", Skipped))),
        ("automake-multi-swe-bench", "XFAIL: tests/x", None),
        (
            "redis",
            "[ok]: GET (basic) works (12 ms)",
            Some(("GET (basic) works", Passed)),
        ),
        ("redis", "[ok]: slow (3 seconds)", Some(("slow (3 seconds)", Passed))),
        ("redis", "[ok]: keys in memory", Some(("keys in memory", Passed))),
        (
            "redis",
            "[err]: keys in memory in tests/unit/a.tcl",
            Some(("keys in memory", Failed)),
        ),
        ("redis", "[ignore]: big", Some(("big", Skipped))),
        ("redis", "*** [err]: again in tests/unit/a.tcl", None),
        (
            "redis-swe-bench-c",
            "glued[ok]: slow (3 seconds)",
            Some(("slow", Passed)),
        ),
        (
            "redis-swe-bench-c",
            "*** [err]: says [ok]: x in tests/unit/a.tcl",
            Some(("says [ok]: x", Failed)),
        ),
        ("redis-swe-bench-c", "[skip]: big", None),
        (
            "redis-multi-swe-bench",
            "[ok]: GET (basic) works (12 ms)",
            Some(("GET", Passed)),
        ),
        (
            "redis-multi-swe-bench",
            "[err]: x in tests/a.tcl",
            Some(("x in tests/a.tcl", Failed)),
        ),
        ("redis-swe-bench-c", "a.c:3:2: warning: #warning [ok]: x", None),
        (
            "googletest",
            "12: [       OK ] is_string/0.works (0 ms)",
            Some(("is_string/0.works", Passed)),
        ),
        (
            "googletest",
            "[  FAILED  ] a.b, where GetParam() = 4 (1 ms)",
            Some(("a.b, where GetParam() = 4", Failed)),
        ),
        ("googletest", "[  FAILED  ] a.b", None),
        ("googletest", "   12 | // [       OK ] a.b (0 ms)", None),
        ("micropython", "pass  basics/fun1.py", Some(("basics/fun1.py", Passed))),
        ("micropython", "skip  a.py", Some(("a.py", Skipped))),
        ("micropython", "1 tests failed: a.py", None),
        (
            "ctest-multi-swe-bench",
            " 3/21 Test  #3: a.b-test .....   Passed    0.02 sec",
            Some(("a.b-test", Passed)),
        ),
        (
            "ctest-multi-swe-bench",
            " 3/21 Test  #3: os-test .....***Failed    0.02 sec",
            None,
        ),
        (
            "ctest",
            " 3/21 Test  #3: os-test .....***Failed    0.02 sec",
            Some(("os-test", Failed)),
        ),
        (
            "ctest",
            "3/3 Test #3: a b ....***Not Run   0.00 sec",
            Some(("a b", Failed)),
        ),
        (
            "ctest",
            "3/3 Test #3: a ....***Not Run (Disabled)   0.00 sec",
            Some(("a", Skipped)),
        ),
        (
            "ctest",
            "3/3 Test #3: a ....Subprocess aborted***Exception:   0.00 sec",
            Some(("a", Failed)),
        ),
        (
            "meson",
            " 1/12 a / b OK 1s   UNEXPECTEDPASS   0.01s   exit status 0",
            Some(("a / b OK 1s", Failed)),
        ),
        ("tap", "okay", None),
        ("tap", "PASS: two words", None),
        ("tap", "ok 2 - a # SKIP no network", Some(("a", Skipped))),
        ("tap", "ok 2 # skip", Some(("2", Skipped))),
        ("tap", "not ok 2 - a # skip", Some(("a", Failed))),
        ("tap", "ok 64-bit sums", Some(("64-bit sums", Passed))),
        ("tap", "XPASS: t/a.sh 3 - b # TODO", Some(("t/a.sh: b", Failed))),
        (
            "unity",
            "/src/tests/a.c:12:test_sum(1, 2):FAIL: Expected :PASS",
            Some(("a.c:test_sum(1, 2)", Failed)),
        ),
        ("unity", "a.c:12:test_sum:IGNORE", Some(("a.c:test_sum", Skipped))),
        ("unity", "TEST(calc, sum) PASS", Some(("TEST(calc, sum)", Passed))),
        (
            "unity",
            "TEST(calc, sum)a.c:3::FAIL: Expected 1",
            Some(("TEST(calc, sum)", Failed)),
        ),
        ("unity", "a.c:3:TEST(calc, sum):FAIL", Some(("TEST(calc, sum)", Failed))),
        ("unity", "IGNORE_TEST(calc, sum)", Some(("TEST(calc, sum)", Skipped))),
        ("unity", "TEST(calc, sum)", None),
        (
            "unity",
            "TEST(calc, sum)hello\n PASS\n PASS",
            Some(("TEST(calc, sum)", Passed)),
        ),
        ("unity", "hello t/a.c:3:test_sum:FAIL", Some(("a.c:test_sum", Failed))),
        (
            "junit",
            "<testcase name='a'><!-- </testcase> --><error/></testcase>",
            Some(("a", Failed)),
        ),
        ("junit", "<testcase name='a'><![CDATA[</testcase>", None),
        ("pytest", "XFAIL a.py::b[c d] - why", Some(("a.py::b[c", Passed))),
        ("pytest", "ERROR: not found: a.py", None),
        ("pytest", "SKIPPED [2] a.py:3: why", None),
        ("pytest", "  PASSED nested.py::a", None),
        ("pytest", "\x1b[31mFAILED\x1b[0m nested.py::a", None),
        (
            "pytest-options",
            "ERROR a.py::b[/tmp/c/d]",
            Some(("a.py::b[/d]", Failed)),
        ),
        (
            "pytest-v2",
            "\x1b[31mFAILED\x1b[0m a[b  10m][1m] - c",
            Some(("a[b 10m]]", Failed)),
        ),
        ("pytest-v2", "a[b c] PASSED", Some(("a[b c]", Passed))),
        ("pytest-v2-swe-bench-4", "PASSED a[b c]", Some(("a[b", Passed))),
        ("matplotlib", "PASSED\x1ca[MouseButton.RIGHT]", Some(("a[3]", Passed))),
        ("seaborn", "a.py::b PASSED [ 5%]", Some(("a.py::b", Passed))),
        ("django", "Sums add. ... words\nok", Some(("Sums add.", Passed))),
        (
            "django",
            "test_a (b.C) ... skipped 'why'\nFAIL:",
            Some(("test_a (b.C)", Skipped)),
        ),
        ("sympy", "test_a E\ntest_b f", Some(("test_a", Failed))),
        (
            "ponyc",
            "[  FAILED  ] Lexer.Id\n[  FAILED  ] 1 test, listed below:",
            Some(("Lexer.Id", Failed)),
        ),
        (
            "ponyc",
            "\x1b[92m---- Passed: a/B.c\x1b[0m\n---- Passed: d",
            Some(("a/B.c", Passed)),
        ),
        (
            "make-targets",
            "Makefile:52: update target 'test-zstd' due to: zstd",
            Some(("test-zstd", Passed)),
        ),
        (
            "make-targets",
            "make[1]: *** [Makefile:52: test-zstd] Error 1",
            Some(("test-zstd", Failed)),
        ),
        ("make-targets", "make[1]: [Makefile:52: clean] Error 1 (ignored)", None),
    ];
    for (parser, line, expected) in cases {
        assert_eq!(
            Parser::builtin(parser).parse(line.as_bytes(), true, ""),
            collect(expected),
            "{parser:?}: {line}"
        );
    }
}

#[test]
fn the_last_result_wins_and_a_contradiction_is_kept() {
    let results = Parser::builtin("automake").parse(b"FAIL: a\nSKIP: a\nPASS: a\nFAIL: b\nFAIL: b\n", true, "");
    assert_eq!(
        results.tests,
        BTreeMap::from([("a".into(), Passed), ("b".into(), Failed)])
    );
    assert_eq!(results.contradicted, BTreeSet::from(["a".into()]));
}

#[test]
fn in_a_standard_format_a_failure_outweighs_a_pass() {
    assert_eq!(
        Parser::builtin("tap").parse(b"not ok - a\nok - a\n", true, "").tests,
        BTreeMap::from([("a".into(), Failed)])
    );
}

#[test]
fn a_case_of_jq_keeps_its_name_when_lines_are_inserted() {
    let cases = |above: usize, ending: &str| {
        let at = |line| line + above;
        let source = format!(
            "{}.a\n{{}}\nnull\n\n.a\n[]\n1\n\n%%FAIL\n}}\nsyntax error\n",
            "# new\n".repeat(above)
        );
        let log = format!(
            "Test #1: '.a' at line number {}\nTesting '.a' at line number {}\n*** Insufficient results\n\
             Test #3: '}}' at line number {}\n{ending}\n",
            at(1),
            at(5),
            at(10)
        );
        let cases = case_parser("jq")
            .parse_keeping(
                format!("==> t/jqtest.log <==\n{log}\n==> t/jq.test <==\n{source}").as_bytes(),
                &|_| false,
            )
            .tests;
        Vec::from_iter(cases.into_iter().map(|(name, status)| format!("{name} {status:?}")))
    };
    let all = [
        "t/jq.test: .a <<< [] Failed",
        "t/jq.test: .a <<< {} Passed",
        "t/jq.test: } Passed",
    ];
    assert_eq!([0, 7].map(|above| cases(above, "2 of 3 tests passed")), [all, all]);
    assert_eq!(cases(0, "Aborted"), all[..2]);
    assert_eq!(cases(0, "1 of 3 tests passed"), all[..1]);
}

#[test]
fn a_case_of_zstd_is_named_without_its_number() {
    let log = "PASS: basic/help.sh\nStarting zstd tester (64-bits, 1.5.7)\ntest  1 : level : 3 (OK)\ntest  2 : fill\
        test  3 : level : \ntest104 : split (seed 77): Error detected in Unit tests ! \n\
        Starting zstream tester (64-bits, 1.5.7)\ntest  1 : resetOK \ntest  2 : OK or crash : Segmentation fault";
    let expected = [
        ("cli-tests: basic/help.sh", Passed),
        ("fuzzer: level", Passed),
        ("fuzzer: fill", Passed),
        ("fuzzer: level (2)", Passed),
        ("fuzzer: split", Failed),
        ("zstreamtest: reset", Passed),
        ("zstreamtest: OK or crash", Failed),
    ];
    assert_eq!(
        case_parser("zstd").parse_keeping(log.as_bytes(), &|_| false).tests,
        collect(expected).tests
    );
}

#[test]
fn a_target_that_failed_once_has_failed() {
    let begun = "Makefile:5: update target 'a' due to: b\n";
    let log = format!("{begun}make: *** [Makefile:5: a] Error 1\n{begun}");
    assert_eq!(
        Parser::builtin("make-targets").parse(log.as_bytes(), true, ""),
        collect([("a", Failed)])
    );
}

#[test]
fn doctest_reports_subcases_once_the_report_is_whole() {
    let log = r#"<doctest binary="t"><TestSuite><TestCase name="get&lt;T> &#38; co" line="1">
        <SubCase filename="name=" name="outer"><SubCase name="bad"><Expression success="false"/></SubCase></SubCase>
        <SubCase name="again"><Expression success="false" type="CHECK"></Expression></SubCase>
        <SubCase name="again">printed: 1 < 2 & 3<Expression success="true"></Expression></SubCase>
        <SubCase name="empty"/><Expression success="false"/></TestCase></TestSuite>
        </doctest>"#;
    let expected = [("outer", Failed), ("bad", Failed), ("again", Passed), ("empty", Passed)];
    let expected = expected.map(|(name, status)| (format!("get<T> & co > {name}"), status));
    assert_eq!(
        Parser::builtin("doctest").parse(log.as_bytes(), true, ""),
        Results {
            tests: expected.into(),
            ..Results::default()
        }
    );
    for (cut, _) in log.match_indices('\n') {
        for part in [&log[..cut], &log[cut..]] {
            assert_eq!(
                Parser::builtin("doctest").parse(part.as_bytes(), true, ""),
                Results::default()
            );
        }
    }
}

#[test]
fn a_glued_result_is_found_and_a_mention_is_not() {
    let cases = [
        ("automake-swe-bench", "textPASS: t/a.py", Some(Passed)),
        (
            "automake-swe-bench",
            "PASS: t/bFAIL: t/a.pymake[3]: Leaving directory",
            Some(Failed),
        ),
        ("automake-swe-bench", "textFAIL: t/a.py\ntextPASS: t/a.py", Some(Failed)),
        ("automake-swe-bench", "FAIL: t/a.py\ntextPASS: t/a.py", Some(Failed)),
        ("automake-swe-bench", "PASS: t/a.py2", None),
        ("automake-swe-bench", "XPASS: t/a.py\ntextXFAIL: t/a.py", None),
        ("automake", "textXPASS: t/a.py", Some(Failed)),
        (
            "automake",
            "# PASS: t/a.py\nwe expect PASS: t/a.py\nf(); //PASS: t/a.py\n+xPASS: t/a.py",
            None,
        ),
        (
            "automake",
            "a.c:1:2: error: #error xPASS: t/a.py\n    1 | #error xPASS: t/a.py",
            None,
        ),
        ("redis", "Waiting... [ok]: t/a.py (3 ms)", Some(Passed)),
        ("redis", "[ok]: t/a.py (3 ms)Testing unit/b", Some(Passed)),
        (
            "redis",
            "[ok]: b (1 ms)[err]: t/a.py in tests/unit/a.tclExpected 1",
            Some(Failed),
        ),
        (
            "redis",
            "*** [err]: t/a.py in tests/unit/a.tcl\n[err]: says [ok]: t/a.py",
            None,
        ),
        ("redis", "[ok]: t/a.py (3 ms) later (1 ms)", None),
        ("redis-swe-bench-c", "[ok]: t/a.py (3 seconds)text", Some(Passed)),
        (
            "redis-multi-swe-bench",
            "text[ok]: t/a.py (basic) (3 ms)text",
            Some(Passed),
        ),
        ("googletest", "1: [       OK ] t/a.py (0 ms)text", Some(Passed)),
        ("micropython", "pass  t/b.pyFAIL  t/a.pytext", Some(Failed)),
        ("micropython", "FAIL pass  t/a.py", None),
        (
            "ctest-multi-swe-bench",
            "text 1/2 Test #1: t/a.py ...   Passed  0.1 sec",
            Some(Passed),
        ),
    ];
    for (parser, log, expected) in cases {
        let mut results = Parser::builtin(parser).parse(log.as_bytes(), true, "");
        Parser::builtin(parser).recover(log.as_bytes(), |name| name == "t/a.py", &mut results);
        assert_eq!(results.tests.get("t/a.py").copied(), expected, "{parser:?}: {log}");
    }
}

#[test]
fn a_failure_cannot_be_hidden_by_gluing_text_to_it() {
    let log = b"PASS: a\nxFAIL: a\nPASS: b\nXFAIL: b\n";
    let mut results = Parser::builtin("automake-swe-bench").parse(log, true, "");
    Parser::builtin("automake-swe-bench").recover(log, |_| true, &mut results);
    assert_eq!(results.contradicted, BTreeSet::from(["a".into()]));
}

#[test]
fn an_exit_status_is_not_overruled_by_output() {
    assert_eq!(
        Parser::builtin("exit-status").parse(b"playtest result => pass", false, "playtest"),
        collect([("playtest", Failed)])
    );
}

#[test]
fn the_compilers_complaint_is_preferred_to_makes() {
    let output = b"make: *** [x] Error 1 (ignored)\ngcc -Werror a.c\nmake: *** early\na.c:3:1: error: expected ';'\n";
    assert_eq!(first_error(output).unwrap(), "a.c:3:1: error: expected ';'");
}

#[test]
fn every_name_and_alias_leads_to_its_own_row() {
    for parser in Parser::all() {
        for name in parser.swe_bench_names().iter().chain([&parser.name()]) {
            assert_eq!(Parser::named(name).as_ref(), Some(&parser));
        }
    }
    let names: BTreeSet<&str> = CaseParser::all().map(|parser| parser.name()).collect();
    assert_eq!(names.len(), CaseParser::all().count());
}

#[test]
fn a_parser_is_written_as_its_name_or_its_rule() {
    assert_eq!(serde_json::json!(Parser::builtin("pytest-v2")), "pytest-v2");
    assert_eq!(serde_json::json!(case_parser("jq")), "jq");
    assert_eq!(
        serde_json::json!(Parser::printed_once("done")),
        serde_json::json!({"printed-once": "done"})
    );
}

#[test]
fn a_flood_changes_no_listed_result_and_hides_no_failure() {
    let flood: String = (0..MAX_UNLISTED_NAMES + 10)
        .map(|number| format!("PASS: {number}\n"))
        .collect();
    let log = format!("FAIL: listed-a\n{flood}PASS: listed-a\nPASS: listed-b\nPASS: late\nFAIL: late\n");
    let results =
        Parser::builtin("automake").parse_keeping(log.as_bytes(), true, "", &|name| name.starts_with("listed"));
    assert_eq!(results.tests["listed-b"], Passed);
    assert_eq!(results.tests["late"], Failed);
    assert_eq!(results.contradicted, BTreeSet::from(["late".into(), "listed-a".into()]));
    assert_eq!(results.tests.len(), MAX_UNLISTED_NAMES + 2);
    assert_eq!(results.omitted, 11);
}

#[test]
fn long_names_are_bounded_unless_they_are_listed() {
    let too_long = "x".repeat(MAX_UNLISTED_NAME_LENGTH);
    let fitting = MAX_UNLISTED_BYTES / MAX_UNLISTED_NAME_LENGTH;
    let mut log = format!("FAIL: {too_long}-other\n");
    log.extend((0..fitting + 1).map(|number| format!("FAIL: {number:0MAX_UNLISTED_NAME_LENGTH$}\n")));
    log += &format!("PASS: {too_long}-listed\n");
    let parser = Parser::builtin("automake-swe-bench");
    let results = parser.parse_keeping(log.as_bytes(), true, "", &|name| name.ends_with("listed"));
    assert_eq!(results.tests[&format!("{too_long}-listed")], Passed);
    assert_eq!(results.tests.len(), fitting + 1);
    assert_eq!(results.omitted, 2);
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
            let words = if parser.starts_with("redis") { ["[\x1b[31merr\x1b[0m]", "[ok]"] } else { ["\x1b[0;31mFAIL\x1b[m", "PASS"] };
            let lines = tests.iter().map(|(name, passed)| format!("{ending}{}: {name}{ending}", words[usize::from(*passed)]));
            let log: Vec<u8> = lines.flat_map(|line| [&noise, line.as_bytes()].concat()).collect();
            let expected = tests.iter().map(|(name, passed)| (name.as_str(), if *passed { Passed } else { Failed }));
            prop_assert_eq!(Parser::builtin(parser).parse(&log, true, ""), collect(expected));
        }
    }

    #[test]
    fn a_standard_format_gives_back_what_was_written(
        tests in prop::collection::btree_map("[a-z_é][a-z_0-9]{0,9}", any::<bool>(), 0..9),
        ending in "\n|\r\n",
    ) {
        let formats = [
            ("tap", "not ok 1 - NAME", "ok 12 NAME", ""),
            ("ctest", "1/2 Test #1: NAME ..***Timeout 9.01 sec", " 1/20 Test  #1: NAME .   Passed  0.01 sec", ""),
            ("meson", "1/2 NAME TIMEOUT 1.00s killed", " 1/20 NAME   OK   0.01s", ""),
            ("junit", "<testcase name='NAME'>\n<failure/></testcase>", "<testcase classname=\"\"\nname=\"NAME\" />", ""),
            ("check", "a.c:1:E:Core:NAME:0: signal", "a.c:1:P:Core:NAME:0: Passed", "Core:"),
            ("cmocka", "[  FAILED  ] NAME", "[       OK ] NAME", ""),
            ("unity", "t/a.c:1:NAME:FAIL: no", "t/a.c:9:NAME:PASS", "a.c:"),
        ];
        for (parser, failure, pass, prefix) in formats {
            let line = |(name, passed): (&String, &bool)| [failure, pass][usize::from(*passed)].replace("NAME", name) + &ending;
            let expected = tests.iter().map(|(name, passed)| (format!("{prefix}{name}"), if *passed { Passed } else { Failed }));
            prop_assert_eq!(Parser::builtin(parser).parse(tests.iter().map(line).collect::<String>().as_bytes(), true, ""), collect(expected));
        }
    }

    #[test]
    fn pythons_runners_give_back_what_was_written(
        tests in prop::collection::btree_map("test_[a-z_é0-9]{1,9}", any::<bool>(), 0..9),
        noise in "[a-n .:_\\[\\]\x1b\x1c-]{0,30}",
        ending in "\n|\r\n|\r",
    ) {
        let of_pytest = ["pytest", "pytest-options", "pytest-v2", "pytest-v2-swe-bench-4", "matplotlib", "seaborn"];
        let others = [
            ("django", "NAME ... ERROR", "NAME ... ok"),
            ("sympy", "NAME F", "NAME ok"),
            ("ponyc", "[  FAILED  ] NAME (1 ms)", "\x1b[0;32m[       OK ] \x1b[0mNAME"),
        ];
        for (parser, failure, pass) in of_pytest.map(|it| (it, "FAILED NAME - no", "PASSED NAME")).into_iter().chain(others) {
            let line = |(name, passed): (&String, &bool)| [failure, pass][usize::from(*passed)].replace("NAME", name);
            let log: String = tests.iter().map(|test| format!("{noise}{ending}{}{ending}", line(test))).collect();
            let expected = tests.iter().map(|(name, passed)| (name.as_str(), if *passed { Passed } else { Failed }));
            prop_assert_eq!(Parser::builtin(parser).parse(log.as_bytes(), true, ""), collect(expected));
        }
    }

    #[test]
    fn every_name_found_is_in_the_log(log in r"(\[ok\]:|\[err\]:|PASS:|FAIL:| in | \(|\)|12|ms|é| |\n){0,30}") {
        for parser in LINE_PARSERS {
            prop_assert!(Parser::builtin(parser).parse(log.as_bytes(), true, "").tests.keys().all(|name| log.contains(name)));
        }
    }
}
