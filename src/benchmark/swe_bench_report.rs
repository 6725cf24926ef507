//! The reports that SWE-bench's harness writes, key for key. Every benchmark's results get them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::instance::Instance;
use super::lists::Lists;
use super::markers::EXIT_CODE;
use super::outcome::Outcome;
use super::reporting::{CandidateReport, Conclusion};
use crate::testlog::TestStatus;

/// One model's results in a run.
pub struct Run<'a> {
    /// The ids of all chosen instances, whether the model has a patch for them or not.
    pub instances: Vec<&'a str>,
    pub results: BTreeMap<&'a str, Conclusion<'a>>,
    /// The instances that have a patch and were not chosen.
    pub passed_over: Vec<&'a str>,
    /// Whether the report has the keys that SWE-bench 5 added.
    pub has_version_5_keys: bool,
}

/// SWE-bench writes a report for a candidate only if its script ran to the end.
fn is_completed(outcome: Outcome) -> bool {
    !matches!(
        outcome,
        Outcome::EmptyPatch | Outcome::PatchFailed | Outcome::Timeout | Outcome::InfraError
    )
}

/// Tells whether the harness could grade the log, which is what it means by `patch_successfully_applied`.
fn is_gradable(instance: &Instance, candidate: &CandidateReport) -> bool {
    let is_result = |status: &TestStatus| !matches!(status, TestStatus::Missing | TestStatus::NotRun);
    let has_results = candidate.tests.values().any(is_result);
    let rules = instance.rules();
    if rules.has_version_5_files {
        return has_results && !rules.refuses_exit(candidate.exit_status.unwrap_or(0), candidate.tests);
    }
    // A recipe may stop at a failed build, where the harness's script would have gone on.
    has_results || candidate.exit_status.is_some() || candidate.conclusion.outcome != Outcome::TestsFailed
}

/// Returns the line that the harness's script prints after the tests, if it prints one.
pub fn exit_status_line(instance: &Instance, exit_status: i32) -> Option<String> {
    let is_printed = instance.rules().has_version_5_files;
    is_printed.then(|| format!("\n{EXIT_CODE}: {exit_status}\n"))
}

/// Returns a candidate's `report.json`, unless the harness would write none.
pub fn candidate_report(instance: &Instance, candidate: &CandidateReport) -> Option<Value> {
    let outcome = candidate.conclusion.outcome;
    if !is_completed(outcome) {
        return None;
    }
    let is_gradable = is_gradable(instance, candidate);
    let mut report = json!({
        "patch_is_None": false,
        "patch_exists": true,
        "patch_successfully_applied": is_gradable,
        "resolved": outcome == Outcome::Resolved,
    });
    if instance.rules().has_version_5_files {
        report["infra_failure"] = false.into();
    }
    if is_gradable {
        report["tests_status"] = json!(Lists::of(instance, candidate.tests));
    }
    Some(json!({ &instance.id: report }))
}

pub fn final_report(run: &Run) -> Value {
    let ids = |is_wanted: &dyn Fn(&Conclusion) -> bool| -> Vec<&str> {
        let wanted = run.results.iter().filter(|(_, result)| is_wanted(result));
        wanted.map(|(id, _)| *id).collect()
    };
    let completed = ids(&|result| is_completed(result.outcome));
    let resolved = ids(&|result| result.outcome == Outcome::Resolved);
    let unresolved = ids(&|result| is_completed(result.outcome) && result.outcome != Outcome::Resolved);
    // The harness tries to apply a patch of white space, and fails, so that one is an error and not empty.
    let empty = ids(&|result| result.has_no_patch);
    let errors = ids(&|result| !is_completed(result.outcome) && !result.has_no_patch);
    let faults = ids(&|result| result.outcome == Outcome::InfraError);
    let ambiguous = ids(&|result| matches!(result.outcome, Outcome::Timeout | Outcome::OutOfMemory));
    let reasons: Value = run
        .results
        .iter()
        .filter_map(|(id, result)| Some((*id, failure_reason(result)?)))
        .collect();
    let incomplete: Vec<&&str> = run
        .instances
        .iter()
        .filter(|id| !run.results.contains_key(*id))
        .collect();
    let submitted: BTreeSet<&&str> = run.results.keys().chain(&run.passed_over).collect();
    let mut report = json!({
        "total_instances": run.instances.len(),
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
    if !run.has_version_5_keys
        && let Some(keys) = report.as_object_mut()
    {
        let is_of_version_5 = |key: &str| {
            ["failure", "unstopped", "unremoved"]
                .iter()
                .any(|word| key.contains(word))
        };
        keys.retain(|key, _| !is_of_version_5(key));
    }
    report
}

fn failure_reason<'a>(result: &Conclusion<'a>) -> Option<&'a str> {
    match result.outcome {
        Outcome::Timeout => Some("tests_timed_out"),
        Outcome::OutOfMemory => Some("out_of_memory"),
        Outcome::InfraError => Some(result.reason),
        _ => None,
    }
}
