//! The words that SWE-bench's scripts and graders put in a log.

pub const TESTS_START: &str = ">>>>> Start Test Output";
pub const TESTS_END: &str = ">>>>> End Test Output";
pub const EXIT_CODE: &str = ">>>>> Test Exit Code";

/// The official graders take these for their own words, wherever in a log they stand.
pub const HARNESS_WORDS: [&str; 5] = [
    EXIT_CODE,
    ">>>>> Tests Errored",
    ">>>>> Tests Timed Out",
    ">>>>> Patch Apply Failed",
    ">>>>> Reset Failed",
];
