//! Which result counts when a name repeats, and how many are kept.

use super::*;
use crate::testlog::results::{MAX_UNLISTED_BYTES, MAX_UNLISTED_NAME_LENGTH, MAX_UNLISTED_NAMES};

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
