//! What each format makes of real output.

use super::*;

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
