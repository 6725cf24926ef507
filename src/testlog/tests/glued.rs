//! Results that share their line with other output.

use super::*;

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
