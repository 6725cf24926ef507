//! What holds for any log.

use proptest::prelude::*;

use super::*;

const LINE_PARSERS: [&str; 6] = [
    "automake",
    "automake-swe-bench",
    "automake-multi-swe-bench",
    "redis",
    "redis-swe-bench-c",
    "redis-multi-swe-bench",
];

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
