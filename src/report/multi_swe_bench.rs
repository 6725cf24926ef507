//! The reports that Multi-SWE-bench's harness writes, key for key.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Roster;
use super::tally::{Standing, Summary};
use crate::dataset::{Instance, Stage};
use crate::grade::{Outcome, Verdict};
use crate::testlog::TestStatus;

/// A patch that does not apply, an empty one too, is merely unresolved there. A name with two results is an error.
fn is_completed(outcome: Outcome, has_contradiction: bool) -> bool {
    !matches!(outcome, Outcome::Timeout | Outcome::InfraError) && !has_contradiction
}

pub fn instance_report(instance: &Instance, verdict: &Verdict) -> Option<Value> {
    let [base, unfixed] = instance.stages.as_ref()?;
    let with = |wanted| -> BTreeSet<String> {
        verdict
            .tests
            .iter()
            .filter(|(_, status)| **status == wanted)
            .map(|(name, _)| name.clone())
            .collect()
    };
    let fixed = Stage {
        passed_tests: with(TestStatus::Passed),
        failed_tests: with(TestStatus::Failed),
        skipped_tests: with(TestStatus::Skipped),
    };
    let failed = || fixed.failed_tests.iter();
    let regressed = failed().find(|name| unfixed.status(name) == "PASS");
    let anomaly = failed().find(|name| base.status(name) == "PASS" && matches!(unfixed.status(name), "NONE" | "SKIP"));
    let fixes_nothing = fixed.passed_tests.is_subset(&unfixed.passed_tests);
    // Users' scripts sort failures by these phrases, so each message holds the one that upstream's has.
    let fault = match (regressed, anomaly) {
        _ if [&fixed.passed_tests, &fixed.failed_tests, &fixed.skipped_tests]
            .iter()
            .all(|set| set.is_empty()) =>
        {
            format!("With the fix, no test results were captured: {}", verdict.reason)
        }
        (Some(name), _) => format!("Before applying the fix patch, the test passed; with it the test failed: `{name}`"),
        _ if fixes_nothing => "With the fix, no test cases transitioned from failed to passed".to_owned(),
        (_, Some(name)) => format!("An anomalous pattern: `{name}` passed at the base, went unseen, and now fails"),
        _ => String::new(),
    };
    // Upstream fills these in as its checks pass.
    let class = |is_filled: bool, before: &[&str]| -> Value {
        let members = fixed
            .passed_tests
            .iter()
            .filter(|name| is_filled && before.contains(&unfixed.status(name)));
        let stages = |name| json!({"run": base.status(name), "test": unfixed.status(name), "fix": "PASS"});
        Value::Object(members.map(|name| (name.clone(), stages(name))).collect())
    };
    let ((org, repo), is_valid) = (instance.repo.split_once('/')?, fault.is_empty());
    let report = json!({
        "org": org,
        "repo": repo,
        "number": instance.pull_number,
        "valid": is_valid,
        "error_msg": fault,
        "fixed_tests": class(regressed.is_none(), &["FAIL", "SKIP", "NONE"]),
        "p2p_tests": class(is_valid, &["PASS"]),
        "f2p_tests": class(is_valid, &["FAIL"]),
        "s2p_tests": class(is_valid, &["SKIP"]),
        "n2p_tests": class(is_valid, &["NONE"]),
        "run_result": base.to_json(),
        "test_patch_result": unfixed.to_json(),
        "fix_patch_result": fixed.to_json(),
    });
    is_completed(verdict.outcome, !verdict.contradicted.is_empty()).then_some(report)
}

/// `None` if no result is for one of this benchmark's rows.
pub fn final_report(roster: &Roster, results: &Standing) -> Option<Value> {
    let ids = |wanted: &dyn Fn(&Summary) -> bool| -> Vec<&String> {
        let chosen = results.iter().filter(|(_, result)| wanted(result));
        chosen
            .filter_map(|(id, _)| roster.instances.get(id)?.as_ref())
            .collect()
    };
    let has_report = |result: &Summary| is_completed(result.outcome, result.has_contradiction);
    let (submitted, completed, errors) = (ids(&|_| true), ids(&has_report), ids(&|result| !has_report(result)));
    let resolved = ids(&|result| result.outcome == Outcome::Resolved);
    let unresolved = ids(&|result| has_report(result) && result.outcome != Outcome::Resolved);
    let report = json!({
        "total_instances": submitted.len(),
        "submitted_instances": submitted.len(),
        "completed_instances": completed.len(),
        "incomplete_instances": errors.len(),
        "resolved_instances": resolved.len(),
        "unresolved_instances": unresolved.len(),
        "empty_patch_instances": 0,
        "error_instances": errors.len(),
        "submitted_ids": submitted,
        "completed_ids": completed,
        "incomplete_ids": errors,
        "resolved_ids": resolved,
        "unresolved_ids": unresolved,
        "empty_patch_ids": [],
        "error_ids": errors,
    });
    (!submitted.is_empty()).then_some(report)
}
