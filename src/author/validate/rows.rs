//! A validated row in the columns of its dialect.

use serde_json::json;

use super::Subject;
use super::tally::Lists;
use crate::author::columns;
use crate::benchmark::ROW_FORMAT;
use crate::dataset::Columns;

pub fn row(subject: &Subject, lists: &Lists, flaky: &[String]) -> Columns {
    let (instance, mut row) = (&subject.with_tests, subject.columns.clone());
    row.extend(columns(json!({
        "version": instance.version,
        "pull_number": instance.pull_number,
        "FAIL_TO_PASS": lists.fail_to_pass,
        "PASS_TO_PASS": lists.pass_to_pass,
        "FAIL_TO_FAIL": lists.fail_to_fail,
        "flaky_tests": flaky,
        "test_unit": if instance.expected.is_by_case { "case" } else { "test" },
        "proofbox_format": ROW_FORMAT,
    })));
    instance.benchmark().write_row(instance, &lists.stages, &mut row);
    row
}
