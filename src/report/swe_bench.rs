//! The reports that SWE-bench's harness writes, key for key.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Roster;
use super::tally::{Standing, Summary};
use crate::dataset::{Dialect, Instance};
use crate::grade::{Lists, Outcome, Verdict};
use crate::testlog::TestStatus;

/// SWE-bench writes a report for a candidate only if its script ran to the end.
fn is_completed(outcome: Outcome) -> bool {
    !matches!(
        outcome,
        Outcome::EmptyPatch | Outcome::PatchFailed | Outcome::Timeout | Outcome::InfraError
    )
}

/// What upstream means by "applied": the log could be graded.
fn is_gradable(dialect: Dialect, verdict: &Verdict) -> bool {
    let has = |wanted| verdict.tests.values().any(|status| *status == wanted);
    let has_results = [TestStatus::Passed, TestStatus::Failed, TestStatus::Skipped]
        .into_iter()
        .any(has);
    match (dialect, verdict.test_step) {
        (Dialect::SweBench5, Some(step)) => has_results && (step.exit_status == 0 || has(TestStatus::Failed)),
        (Dialect::SweBench5, None) => has_results,
        // A recipe may stop at a failed build, where upstream's script would have run on.
        (_, step) => step.is_some() || has_results || verdict.outcome != Outcome::TestsFailed,
    }
}

pub fn instance_report(instance: &Instance, verdict: &Verdict) -> Option<Value> {
    let gradable = is_gradable(instance.dialect, verdict);
    let mut report = json!({
        "patch_is_None": false,
        "patch_exists": true,
        "patch_successfully_applied": gradable,
        "resolved": verdict.outcome == Outcome::Resolved,
    });
    if instance.dialect == Dialect::SweBench5 {
        report["infra_failure"] = false.into();
    }
    if gradable {
        report["tests_status"] = json!(Lists::of(instance, &verdict.tests));
    }
    is_completed(verdict.outcome).then(|| json!({ &instance.id: report }))
}

pub fn final_report(roster: &Roster, model: &str, results: &Standing) -> Value {
    let ids = |wanted: &dyn Fn(&Summary) -> bool| -> Vec<&str> {
        results
            .iter()
            .filter(|(_, result)| wanted(result))
            .map(|(id, _)| id.as_str())
            .collect()
    };
    let completed = ids(&|result| is_completed(result.outcome));
    let resolved = ids(&|result| result.outcome == Outcome::Resolved);
    let unresolved = ids(&|result| is_completed(result.outcome) && result.outcome != Outcome::Resolved);
    // Upstream tries to apply a patch of white space, and fails.
    let empty = ids(&|result| result.has_no_patch);
    let errors = ids(&|result| !is_completed(result.outcome) && !result.has_no_patch);
    let faults = ids(&|result| result.outcome == Outcome::InfraError);
    let ambiguous = ids(&|result| matches!(result.outcome, Outcome::Timeout | Outcome::OutOfMemory));
    let label = |result: &Summary| match result.outcome {
        Outcome::Timeout => Some("tests_timed_out".to_owned()),
        Outcome::OutOfMemory => Some("out_of_memory".to_owned()),
        Outcome::InfraError => Some(result.reason.clone()),
        _ => None,
    };
    let reasons: Value = results
        .iter()
        .filter_map(|(id, result)| Some((id, label(result)?)))
        .collect();
    let incomplete: Vec<&String> = roster
        .instances
        .keys()
        .filter(|id| !results.contains_key(*id))
        .collect();
    let submitted: BTreeSet<&String> = results
        .keys()
        .chain(roster.passed_over.get(model).into_iter().flatten())
        .collect();
    let mut report = json!({
        "total_instances": roster.instances.len(),
        "submitted_instances": submitted.len(),
        "completed_instances": completed.len(),
        "resolved_instances": resolved.len(),
        "unresolved_instances": unresolved.len(),
        "infra_failure_instances": faults.len(),
        "ambiguous_failure_instances": ambiguous.len(),
        "empty_patch_instances": empty.len(),
        "error_instances": errors.len(),
        "completed_ids": completed,
        "incomplete_ids": incomplete,
        "empty_patch_ids": empty,
        "submitted_ids": submitted,
        "resolved_ids": resolved,
        "unresolved_ids": unresolved,
        "infra_failure_ids": faults,
        "ambiguous_failure_ids": ambiguous,
        "failure_reasons": reasons,
        "error_ids": errors,
        "schema_version": 2,
        "unstopped_instances": 0,
        "unstopped_containers": [],
        "unremoved_images": [],
    });
    if let Some(keys) = report.as_object_mut().filter(|_| !roster.has_version_5) {
        keys.retain(|key, _| {
            !["failure", "unstopped", "unremoved"]
                .iter()
                .any(|word| key.contains(word))
        });
    }
    report
}
