//! Multi-SWE-bench. It has its own columns, images that hold their own scripts, and its own layout of reports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::columns::{self, TEXT};
use super::definition::Benchmark;
use super::dialect::{ApplyMethod, Dialect, Rules, Skipped};
use super::image::{ImageCommands, ImageNaming, ImageScripts};
use super::instance::{Expected, Instance, Stage};
use super::outcome::Outcome;
use super::reporting::{CandidateReport, Conclusion, OwnLayout};
use crate::base::text::last_part;
use crate::dataset::{Columns, Row};
use crate::sandbox::Limits;
use crate::testlog::{Convention, Function, Parser, TestStatus};

static RULES: Rules = Rules {
    name: "multi-swe-bench",
    apply_methods: &[ApplyMethod::GitQuietly],
    fuzzy_apply_methods: &[ApplyMethod::GitQuietly, ApplyMethod::Patch],
    test_patch_options: "",
    tests_after_failed_build: false,
    ignores_image_user: false,
    convention: Convention::SweBench,
    skipped_pass_to_pass: Skipped::CountsAsFailure,
    missing_pass_to_pass: Skipped::CountsAsFailure,
    has_truncated_names: false,
    refuses_contradictions: true,
    refuses_unexplained_exit: false,
    refuses_unlisted_passes: false,
    needs_a_new_pass: true,
    rows_can_be_written: true,
    rows_hold_scripts: false,
    rows_go_by_pull_request: true,
    ignores_unknown_instances: true,
    has_version_5_files: false,
};

static IMAGE_SCRIPTS: ImageScripts = ImageScripts {
    with_fix: "/home/fix-run.sh",
    with_tests: "/home/test-run.sh",
    at_base: "/home/run.sh",
    fix_patch: "/home/fix.patch",
    test_patch: "/home/test.patch",
    // The benchmark sets no limits, and ponyc's scripts build LLVM.
    limits: || Limits {
        timeout: 14400.0,
        memory: 16 << 30,
        disk: 64 << 30,
        ..Limits::default()
    },
};

/// The scripts of ponyc's later pull requests download LLVM and build it.
const LAST_PONYC_WITH_LLVM_INSTALLED: u64 = 3043;

/// This benchmark has these columns of SWE-bench-C's under other names, or not at all.
const FOREIGN_COLUMNS: [&str; 8] = [
    "pull_number",
    "FAIL_TO_FAIL",
    "FAIL_TO_PASS",
    "PASS_TO_PASS",
    "base_commit",
    "patch",
    "repo",
    "version",
];

pub struct MultiSweBench;

impl Benchmark for MultiSweBench {
    fn dialect(&self) -> Dialect {
        Dialect(&RULES)
    }

    /// Two of the three signs are enough, so that an error can name the one that is missing.
    fn recognises(&self, row: &Row) -> bool {
        let has_fix = row.has("fix_patch") && !row.has("base_commit");
        let signs = [row.has("org"), row.has("number"), has_fix];
        signs.into_iter().filter(|&is_there| is_there).count() >= 2
    }

    /// Rows and predictions may have no id but its three parts.
    fn instance_id(&self, row: &Row) -> Result<String> {
        if row.has("instance_id") {
            return Ok(row.required::<String>("instance_id", TEXT)?.trim().to_owned());
        }
        Ok(format!("{}-{}", repo(row, "__")?, pull_number(row)?))
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance> {
        #[derive(Deserialize)]
        struct Base {
            sha: String,
        }

        let stage = |key| row.nested::<Stage>(key, "an object with passed_tests and failed_tests");
        let base = stage("run_result")?;
        let unfixed = stage("test_patch_result")?;
        let names = |key| test_names(row, key);
        Ok(Instance {
            id,
            place: row.place.clone(),
            dialect: self.dialect(),
            repo: columns::checked_repo(row, repo(row, "/")?)?,
            base_commit: columns::checked_commit(row, row.nested::<Base>("base", "an object with sha")?.sha)?,
            version: columns::number_or_text(row, "number_interval")?,
            pull_number: Some(pull_number(row)?),
            is_collected: row.has("statement_source"),
            gold_patch: columns::patch(row, "fix_patch")?,
            test_patch: row.required("test_patch", TEXT)?,
            expected: Expected {
                fail_to_pass: [names("f2p_tests")?, names("s2p_tests")?, names("n2p_tests")?].concat(),
                pass_to_pass: names("p2p_tests")?,
                passed_at_base: &base.passed_tests - &unfixed.failed_tests,
                passed_unfixed: unfixed.passed_tests.clone(),
                ..Expected::default()
            },
            eval_script: None,
            log_parser: None,
            own_parser: Some(parser_of_the_package(row)?),
            own_commands: None,
            image: columns::image(row, "image"),
            stages: Some([base, unfixed]),
        })
    }

    fn adopt(&self, _: Instance) -> Result<Instance, &'static str> {
        Err("has no `run_result` or `test_patch_result` for multi-swe-bench to decide by")
    }

    fn to_swe_bench_columns(&self, row: &mut Row) -> Result<()> {
        let issues: Vec<Value> = row.nested("resolved_issues", "a list").unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let statement: String = issues
            .iter()
            .map(|issue| format!("{}\n{}\n", text(&issue["title"]), text(&issue["body"])))
            .collect();
        let issue_numbers: Vec<String> = issues.iter().map(|issue| issue["number"].to_string()).collect();
        let base: Value = row.nested("base", "an object with sha")?;
        let added = json!({
            "instance_id": self.instance_id(row)?,
            "repo": repo(row, "/")?,
            "base_commit": base["sha"],
            "base": base,
            "problem_statement": statement,
            "issue_numbers": issue_numbers,
            "resolved_issues": issues,
        });
        columns::replace(&mut row.fields, &["org"], added);
        for (from, to) in [
            ("number", "pull_number"),
            ("fix_patch", "patch"),
            ("number_interval", "version"),
        ] {
            if let Some(value) = row.fields.shift_remove(from) {
                row.fields.insert(to.to_owned(), value);
            }
        }
        Ok(())
    }

    fn write_row(&self, instance: &Instance, stages: &[Stage; 3], row: &mut Columns) {
        let [base, unfixed, fixed] = stages;
        let (org, name) = instance.repo.split_once('/').unwrap_or_default();
        let given = |key: &str| row.get(key).filter(|value| !value.is_null()).cloned();
        let statement = row.get("problem_statement").and_then(Value::as_str).unwrap_or_default();
        let (title, body) = statement.split_once('\n').unwrap_or((statement, ""));
        // Agents read the statement from the issues, so the pull request stands in for one if there are none.
        let issues = given("resolved_issues")
            .filter(|issues| *issues != json!([]))
            .unwrap_or(json!([{"number": instance.pull_number, "title": title, "body": body.trim()}]));
        let class = |before| passing_tests(base, unfixed, fixed, before);
        let added = json!({
            "org": org,
            "repo": name,
            "number": instance.pull_number,
            "number_interval": instance.version,
            "state": "closed",
            "title": given("title").unwrap_or(json!(title)),
            "body": given("body").unwrap_or(json!("")),
            "base": given("base").unwrap_or(json!({"label": "", "ref": "", "sha": instance.base_commit})),
            "resolved_issues": issues,
            "fix_patch": given("patch"),
            "fixed_tests": class(&["FAIL", "SKIP", "NONE"]),
            "p2p_tests": class(&["PASS"]),
            "f2p_tests": class(&["FAIL"]),
            "s2p_tests": class(&["SKIP"]),
            "n2p_tests": class(&["NONE"]),
            "run_result": base.to_json(),
            "test_patch_result": unfixed.to_json(),
            "fix_patch_result": fixed.to_json(),
        });
        columns::replace(row, &FOREIGN_COLUMNS, added);
    }

    fn checkout(&self, instance: &Instance) -> PathBuf {
        Path::new("/home").join(last_part(&instance.repo))
    }

    fn needs_its_image(&self, _: &Instance) -> bool {
        false
    }

    fn needs_a_network(&self, instance: &Instance) -> bool {
        instance.repo == "ponylang/ponyc" && instance.pull_number > Some(LAST_PONYC_WITH_LLVM_INSTALLED)
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String {
        let project = instance.repo.replace('/', "_m_").to_lowercase();
        let usual = format!("mswebench/{project}:pr-{}", instance.pull_number.unwrap_or_default());
        naming.applied_to(instance.image.as_ref().unwrap_or(&usual))
    }

    fn image_commands(&self, instance: &Instance) -> ImageCommands {
        ImageCommands::InImage {
            scripts: &IMAGE_SCRIPTS,
            parser: parser_missing_from_recipes(instance),
        }
    }

    fn start_of_unmarked_tests(&self, _: &[u8]) -> Option<usize> {
        Some(0)
    }

    fn own_layout(&self, instance: &Instance) -> Option<OwnLayout> {
        let number = instance.pull_number.unwrap_or_default();
        Some(OwnLayout {
            id: format!("{}:pr-{number}", instance.repo),
            folder: Path::new(&instance.repo).join(format!("evals/pr-{number}")),
            patch_file: "fix.patch",
            log_file: "fix-patch-run.log",
        })
    }

    fn own_report(&self, instance: &Instance, candidate: &CandidateReport) -> Option<Value> {
        if !has_a_report(&candidate.conclusion) {
            return None;
        }
        let [base, unfixed] = instance.stages.as_ref()?;
        let with_status = |wanted| -> BTreeSet<String> {
            let tests = candidate.tests.iter().filter(|(_, status)| **status == wanted);
            tests.map(|(name, _)| name.clone()).collect()
        };
        let fixed = Stage {
            passed_tests: with_status(TestStatus::Passed),
            failed_tests: with_status(TestStatus::Failed),
            skipped_tests: with_status(TestStatus::Skipped),
        };
        let error = why_invalid(base, unfixed, &fixed, candidate.conclusion.reason);
        let is_valid = error.is_none();
        let has_regression = !fixed.failed_tests.is_disjoint(&unfixed.passed_tests);
        // The harness fills in each class only once the checks before it have passed.
        let class = |is_filled: bool, before: &[&str]| {
            passing_tests(base, unfixed, &fixed, if is_filled { before } else { &[] })
        };
        let (org, repo) = instance.repo.split_once('/')?;
        Some(json!({
            "org": org,
            "repo": repo,
            "number": instance.pull_number,
            "valid": is_valid,
            "error_msg": error.unwrap_or_default(),
            "fixed_tests": class(!has_regression, &["FAIL", "SKIP", "NONE"]),
            "p2p_tests": class(is_valid, &["PASS"]),
            "f2p_tests": class(is_valid, &["FAIL"]),
            "s2p_tests": class(is_valid, &["SKIP"]),
            "n2p_tests": class(is_valid, &["NONE"]),
            "run_result": base.to_json(),
            "test_patch_result": unfixed.to_json(),
            "fix_patch_result": fixed.to_json(),
        }))
    }

    fn own_final_report(&self, results: &[(&str, Conclusion)]) -> Option<(&'static str, Value)> {
        let ids = |is_wanted: &dyn Fn(&Conclusion) -> bool| -> Vec<&str> {
            let wanted = results.iter().filter(|(_, result)| is_wanted(result));
            wanted.map(|(id, _)| *id).collect()
        };
        let submitted = ids(&|_| true);
        let completed = ids(&has_a_report);
        let errors = ids(&|result| !has_a_report(result));
        let resolved = ids(&|result| result.outcome == Outcome::Resolved);
        let unresolved = ids(&|result| has_a_report(result) && result.outcome != Outcome::Resolved);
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
        Some(("final_report.json", report))
    }
}

/// Returns the row's `org` and `repo`, joined by `separator`.
fn repo(row: &Row, separator: &str) -> Result<String> {
    let org: String = row.required("org", TEXT)?;
    let name: String = row.required("repo", TEXT)?;
    Ok(format!("{}{separator}{}", org.trim(), name.trim()))
}

fn pull_number(row: &Row) -> Result<u64> {
    let text = columns::number_or_text(row, "number")?;
    columns::whole_number(&text)
        .ok_or_else(|| row.error(format_args!("`number` should be a pull request's number, not {text:?}")))
}

fn test_names(row: &Row, key: &str) -> Result<Vec<String>> {
    let mut tests: BTreeMap<String, Value> = row.nested(key, "an object keyed by test name")?;
    // A table gives each row every other row's tests too, filled with nulls.
    tests.retain(|_, stages| match stages {
        Value::Null => false,
        Value::Object(fields) => fields.is_empty() || !fields.values().all(Value::is_null),
        _ => true,
    });
    Ok(tests.into_keys().collect())
}

fn parser_of_the_package(row: &Row) -> Result<Parser> {
    let text = |key| columns::number_or_text(row, key);
    let function = Function::MultiSweBench {
        org: text("org")?,
        repo: text("repo")?,
        number: pull_number(row)?,
        tag: text("tag")?,
        number_interval: text("number_interval")?,
    };
    Ok(Parser::of_program(function, RULES.convention))
}

/// Returns the benchmark's parser for the rows whose shipped recipe has another one, if it has any.
fn parser_missing_from_recipes(instance: &Instance) -> Option<Parser> {
    // The harness has another class for a row with a `number_interval`.
    if !instance.version.is_empty() {
        return instance.own_parser.clone();
    }
    match (&*instance.repo.to_lowercase(), instance.pull_number?) {
        ("ponylang/ponyc", _) => Some(Parser::builtin("ponyc")),
        ("valkey-io/valkey", _) => Some(Parser::builtin("redis-multi-swe-bench")),
        ("facebook/zstd", 1230..=1748) => Some(Parser::printed_once("PASS: all POOL tests")),
        ("facebook/zstd", 1831..=2703) => Some(Parser::printed_once(
            "make[1]: Leaving directory '/home/zstd/doc/educational_decoder'",
        )),
        _ => None,
    }
}

/// Returns the tests that pass with the fix and had one of the statuses `before` without it, each with its history.
fn passing_tests(base: &Stage, unfixed: &Stage, fixed: &Stage, before: &[&str]) -> Columns {
    let history = |name| json!({"run": base.status(name), "test": unfixed.status(name), "fix": "PASS"});
    fixed
        .passed_tests
        .iter()
        .filter(|name| before.contains(&unfixed.status(name)))
        .map(|name| (name.clone(), history(name)))
        .collect()
}

/// To this harness, a patch that does not apply is merely unresolved, while a name with two results is an error.
fn has_a_report(result: &Conclusion) -> bool {
    !matches!(result.outcome, Outcome::Timeout | Outcome::InfraError) && !result.has_contradiction
}

/// Users' scripts sort failures by the harness's phrases, so each message holds the matching one.
fn why_invalid(base: &Stage, unfixed: &Stage, fixed: &Stage, reason: &str) -> Option<String> {
    if fixed.passed_tests.is_empty() && fixed.failed_tests.is_empty() && fixed.skipped_tests.is_empty() {
        return Some(format!("With the fix, no test results were captured: {reason}"));
    }
    if let Some(name) = fixed.failed_tests.intersection(&unfixed.passed_tests).next() {
        return Some(format!(
            "Before applying the fix patch, the test passed; with it the test failed: `{name}`"
        ));
    }
    if fixed.passed_tests.is_subset(&unfixed.passed_tests) {
        return Some("With the fix, no test cases transitioned from failed to passed".to_owned());
    }
    let went_unseen = |name: &&String| matches!(unfixed.status(name), "NONE" | "SKIP");
    let name = fixed.failed_tests.intersection(&base.passed_tests).find(went_unseen)?;
    Some(format!(
        "An anomalous pattern: `{name}` passed at the base, went unseen, and now fails"
    ))
}
