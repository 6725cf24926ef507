//! A validated row in the columns of its dialect.

use serde_json::{Value, json};

use super::Subject;
use super::tally::Lists;
use crate::author::columns;
use crate::dataset::{Columns, Dialect, Instance, ROW_FORMAT};

/// What the other dialects have in their own way, or would be taken for SWE-bench-C's by.
const NOT_IN_SWE_BENCH: [&str; 2] = ["pull_number", "FAIL_TO_FAIL"];
const NOT_IN_MULTI_SWE_BENCH: [&str; 8] = [
    "pull_number",
    "FAIL_TO_FAIL",
    "FAIL_TO_PASS",
    "PASS_TO_PASS",
    "base_commit",
    "patch",
    "repo",
    "version",
];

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
    let (dropped, added): (&[&str], _) = match instance.dialect {
        Dialect::SweBenchC => (&[], json!({})),
        Dialect::SweBench4 => (&NOT_IN_SWE_BENCH, json!({})),
        Dialect::SweBench5 => (&NOT_IN_SWE_BENCH, version_5(instance)),
        Dialect::MultiSweBench => (&NOT_IN_MULTI_SWE_BENCH, multi_swe_bench(instance, &row, lists)),
    };
    row.retain(|key, _| !dropped.contains(&key.as_str()));
    row.extend(columns(added));
    row
}

fn version_5(instance: &Instance) -> Value {
    json!({
        "image": format!("swebench/sweb.eval.x86_64.{}:latest", instance.id.to_lowercase().replace("__", "_1776_")),
        "log_parser": instance.log_parser,
        "eval_type": "pass_and_fail",
        "eval_script": instance.eval_script,
    })
}

fn multi_swe_bench(instance: &Instance, row: &Columns, lists: &Lists) -> Value {
    let ([base, unfixed, fixed], (org, name)) = (&lists.stages, instance.repo.split_once('/').unwrap_or_default());
    let class = |before: &[&str]| -> Columns {
        let members = fixed
            .passed_tests
            .iter()
            .filter(|name| before.contains(&unfixed.status(name)));
        let stages = |name| json!({"run": base.status(name), "test": unfixed.status(name), "fix": "PASS"});
        members.map(|name| (name.clone(), stages(name))).collect()
    };
    let given = |key: &str, otherwise: Value| row.get(key).filter(|it| !it.is_null()).cloned().unwrap_or(otherwise);
    // Agents read the statement from the issues, so without any the pull request stands for one.
    let statement = given("problem_statement", json!(""));
    let statement = statement.as_str().unwrap_or_default();
    let (title, body) = statement.split_once('\n').unwrap_or((statement, ""));
    let issues = Some(given("resolved_issues", json!([]))).filter(|issues| *issues != json!([]));
    json!({
        "org": org,
        "repo": name,
        "number": instance.pull_number,
        "number_interval": instance.version,
        "state": "closed",
        "title": given("title", json!(title)),
        "body": given("body", json!("")),
        "base": given("base", json!({"label": "", "ref": "", "sha": instance.base_commit})),
        "resolved_issues": issues.unwrap_or(json!([{"number": instance.pull_number, "title": title, "body": body.trim()}])),
        "fix_patch": instance.gold_patch,
        "fixed_tests": class(&["FAIL", "SKIP", "NONE"]),
        "p2p_tests": class(&["PASS"]),
        "f2p_tests": class(&["FAIL"]),
        "s2p_tests": class(&["SKIP"]),
        "n2p_tests": class(&["NONE"]),
        "run_result": base.to_json(),
        "test_patch_result": unfixed.to_json(),
        "fix_patch_result": fixed.to_json(),
    })
}
