//! The test frameworks whose cases a build system's harness hides behind one result for each program.

use anyhow::Result;

use crate::source::CommitFiles;

const SOURCES: &[&str] = &["*.c", "*.cc", "*.cpp", "*.cxx"];

pub struct Framework {
    /// The name of its parser.
    pub parser: &'static str,
    /// Matches a line of a source file that has its tests.
    sign: &'static str,
    /// The variables that make it name its passing tests too.
    pub variables: Option<&'static str>,
}

static FRAMEWORKS: [Framework; 4] = [
    Framework {
        parser: "unity",
        sign: r#"\<(RUN_TEST|RUN_TEST_CASE|UNITY_BEGIN) *\(|include *["<].*unity(_fixture)?\.h"#,
        variables: None,
    },
    Framework {
        parser: "check",
        sign: r"\<START_TEST *\(",
        // A runner that fixes its own verbosity still writes its log where this says, and `-` is standard output.
        variables: Some("CK_VERBOSITY=verbose CK_LOG_FILE_NAME=-"),
    },
    Framework {
        parser: "cmocka",
        sign: r"\<cmocka_(unit_test|run_group_tests)",
        variables: None,
    },
    Framework {
        parser: "googletest",
        sign: r"gtest/gtest\.h|gmock/gmock\.h",
        variables: None,
    },
];

/// Returns the framework that the most files of a commit use, if any does.
pub fn used_in(files: &CommitFiles) -> Result<Option<&'static Framework>> {
    let mut best = None;
    let mut most = 0;
    for framework in &FRAMEWORKS {
        let count = files.count_matching(framework.sign, SOURCES)?;
        if count > most {
            most = count;
            best = Some(framework);
        }
    }
    Ok(best)
}
