//! A row of any of the benchmarks, as one kind of instance.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rows::Row;

/// One benchmark's rules for applying, naming and deciding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, schemars::JsonSchema)]
pub enum Dialect {
    #[serde(rename = "swe-bench-4")]
    #[value(name = "swe-bench-4")]
    SweBench4,
    #[serde(rename = "swe-bench-5")]
    #[value(name = "swe-bench-5")]
    SweBench5,
    #[serde(rename = "swe-bench-c")]
    #[value(name = "swe-bench-c")]
    SweBenchC,
    #[serde(rename = "multi-swe-bench")]
    #[value(name = "multi-swe-bench")]
    MultiSweBench,
}

#[derive(Clone)]
pub struct Instance {
    pub id: String,
    /// `file:line`, or the like.
    pub place: String,
    pub dialect: Dialect,
    /// `owner/name`.
    pub repo: String,
    pub base_commit: String,
    pub version: String,
    pub pull_number: Option<u64>,
    /// It was written by `collect`.
    pub is_collected: bool,
    pub gold_patch: Option<String>,
    pub test_patch: String,
    pub expected: Expected,
    pub eval_script: Option<String>,
    pub log_parser: Option<String>,
    /// Where the row names it.
    pub image: Option<String>,
    /// Multi-SWE-bench: what the tests gave at the base, and with the test patch alone.
    pub stages: Option<[Stage; 2]>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Stage {
    pub passed_tests: BTreeSet<String>,
    pub failed_tests: BTreeSet<String>,
    #[serde(default)]
    pub skipped_tests: BTreeSet<String>,
}

impl Stage {
    pub fn status(&self, name: &str) -> &'static str {
        let sets = [
            (&self.passed_tests, "PASS"),
            (&self.failed_tests, "FAIL"),
            (&self.skipped_tests, "SKIP"),
        ];
        sets.into_iter()
            .find(|(names, _)| names.contains(name))
            .map_or("NONE", |(_, word)| word)
    }

    /// As in a row or a report.
    pub fn to_json(&self) -> Value {
        serde_json::json!({
            "passed_count": self.passed_tests.len(),
            "failed_count": self.failed_tests.len(),
            "skipped_count": self.skipped_tests.len(),
            "passed_tests": self.passed_tests,
            "failed_tests": self.failed_tests,
            "skipped_tests": self.skipped_tests,
        })
    }
}

impl Instance {
    /// A commit whose every test is of interest.
    pub fn unlisted(repo: &str, commit: &str, version: &str, dialect: Dialect) -> Self {
        Self {
            id: repo.to_owned(),
            place: repo.to_owned(),
            dialect,
            repo: repo.to_owned(),
            base_commit: commit.to_owned(),
            version: version.to_owned(),
            pull_number: None,
            is_collected: true,
            gold_patch: None,
            test_patch: String::new(),
            expected: Expected {
                is_open: true,
                ..Expected::default()
            },
            eval_script: None,
            log_parser: None,
            image: None,
            stages: None,
        }
    }

    /// The id as Multi-SWE-bench spells it.
    pub fn pull_id(&self) -> String {
        format!("{}:pr-{}", self.repo, self.pull_number.unwrap_or_default())
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Expected {
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
    /// Multi-SWE-bench: tests that passed with the test patch alone.
    pub passed_unfixed: BTreeSet<String>,
    /// Multi-SWE-bench: tests that passed at the base and did not fail with the test patch alone.
    pub passed_at_base: BTreeSet<String>,
    /// SWE-bench 5's `fail_only`: a test that is never mentioned does not count against the patch.
    pub only_failures_count: bool,
    /// The lists may name the recipe's finer cases too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_by_case: bool,
    /// The lists are yet to be derived, so every test is of interest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
}

/// Of the columns that proofbox adds to the rows that it writes.
pub const ROW_FORMAT: u64 = 1;

const TEXT: &str = "a string";

pub(super) fn from_row(id: String, row: &Row, dialect: Option<Dialect>) -> Result<Instance> {
    let mut instance = if is_multi_swe_bench(row) {
        multi_swe_bench(id, row)?
    } else {
        swe_bench(id, row)?
    };
    instance.expected.is_by_case = read_own_columns(row)?;
    let refuse = |why: &str| Err(row.error(format_args!("{why}; leave --dialect out")));
    match (instance.dialect, dialect) {
        (own, Some(chosen)) if own != chosen => match (own, chosen) {
            (Dialect::MultiSweBench, _) => refuse("is a row of Multi-SWE-bench, which no other dialect can grade"),
            (_, Dialect::MultiSweBench) => {
                refuse("has no `run_result` or `test_patch_result` for multi-swe-bench to decide by")
            }
            (_, Dialect::SweBench5) => refuse("has no `eval_script` for swe-bench-5 to run"),
            // These take their commands and their parser from the recipe.
            _ => Ok(Instance {
                dialect: chosen,
                eval_script: None,
                log_parser: None,
                ..instance
            }),
        },
        _ => Ok(instance),
    }
}

/// Whether the row's unit is the case.
fn read_own_columns(row: &Row) -> Result<bool> {
    let format = pull_number(&number_or_text(row, "proofbox_format")?);
    if let Some(format) = format.filter(|&format| format > ROW_FORMAT) {
        return Err(row.error(format_args!("has format {format}; upgrade proofbox")));
    }
    // With its empty lists, any patch would resolve it.
    if row.fields.get("validated") == Some(&Value::Bool(false)) {
        return Err(row.error("was collected, and lists no tests yet; run `proofbox validate` on this file first"));
    }
    match row
        .optional::<String>("test_unit", TEXT)?
        .map(|unit| unit.trim().to_ascii_lowercase())
        .as_deref()
    {
        None | Some("test" | "") => Ok(false),
        Some("case") => Ok(true),
        Some(other) => Err(row.error(format_args!("`test_unit` is {other:?}; it should be test or case"))),
    }
}

/// Two of its three marks are enough, so that an error names the one that is missing.
pub(super) fn is_multi_swe_bench(row: &Row) -> bool {
    let has_fix = row.has("fix_patch") && !row.has("base_commit");
    [row.has("org"), row.has("number"), has_fix]
        .into_iter()
        .filter(|has| *has)
        .count()
        >= 2
}

/// Multi-SWE-bench's rows and predictions may have no id but their three parts.
pub(super) fn instance_id(row: &Row) -> Result<String> {
    if !row.has("instance_id") && is_multi_swe_bench(row) {
        let (org, repo): (String, String) = (row.required("org", TEXT)?, row.required("repo", TEXT)?);
        return Ok(format!("{}__{}-{}", org.trim(), repo.trim(), required_number(row)?));
    }
    Ok(row.required::<String>("instance_id", TEXT)?.trim().to_owned())
}

/// A row's id as Multi-SWE-bench spells it. A row that was not chosen is never checked, so this asks nothing of it.
pub(super) fn pull_id(id: &str, row: &Row) -> Option<String> {
    let text = |key| number_or_text(row, key).ok().filter(|text| !text.is_empty());
    if let (Some(org), Some(number)) = (text("org"), text("number")) {
        return Some(format!("{org}/{}:pr-{}", text("repo")?, pull_number(&number)?));
    }
    let number = text("pull_number")
        .and_then(|text| pull_number(&text))
        .or_else(|| pull_number(id.rsplit('-').next()?));
    Some(format!("{}:pr-{}", text("repo")?, number?))
}

/// `org/repo:pr-N` as `org__repo-N`; any other name as it is.
pub(super) fn plain_id(name: &str) -> String {
    match name.trim().rsplit_once(":pr-") {
        Some((repo, number)) => format!("{}-{number}", repo.replacen('/', "__", 1)),
        None => name.trim().to_owned(),
    }
}

fn number_or_text(row: &Row, key: &str) -> Result<String> {
    match row.fields.get(key) {
        Some(Value::Number(number)) => Ok(number.to_string()),
        _ => Ok(row.optional::<String>(key, TEXT)?.unwrap_or_default().trim().to_owned()),
    }
}

/// A table with a gap in a column of numbers writes them all as `12.0`.
fn pull_number(text: &str) -> Option<u64> {
    text.trim_end_matches(".0").parse().ok()
}

fn required_number(row: &Row) -> Result<u64> {
    let text = number_or_text(row, "number")?;
    pull_number(&text)
        .ok_or_else(|| row.error(format_args!("`number` should be a pull request's number, not {text:?}")))
}

fn swe_bench(id: String, row: &Row) -> Result<Instance> {
    let eval_script = row
        .optional::<String>("eval_script", TEXT)?
        .filter(|script| !script.trim().is_empty());
    let dialect = match eval_script {
        Some(_) => Dialect::SweBench5,
        None if row.has("FAIL_TO_FAIL") || row.has("pull_number") => Dialect::SweBenchC,
        None => Dialect::SweBench4,
    };
    let only_failures_count = match row
        .optional::<String>("eval_type", TEXT)?
        .map(|kind| kind.trim().to_ascii_lowercase())
        .as_deref()
    {
        None | Some("pass_and_fail") => false,
        Some("fail_only") => true,
        Some(other) => {
            return Err(row.error(format_args!(
                "`eval_type` is {other:?}; it should be pass_and_fail or fail_only"
            )));
        }
    };
    refuse_assets(&id, row)?;
    let tests = |key| row.nested(key, "a list of test names");
    let (fail_to_pass, pass_to_pass) = (tests("FAIL_TO_PASS")?, tests("PASS_TO_PASS")?);
    Ok(Instance {
        dialect,
        repo: checked_repo(row, row.required("repo", "owner/name")?)?,
        base_commit: checked_commit(row, row.required("base_commit", "a commit id")?)?,
        version: number_or_text(row, "version")?,
        pull_number: pull_number(&number_or_text(row, "pull_number")?).or_else(|| pull_number(id.rsplit('-').next()?)),
        is_collected: row.has("statement_source"),
        gold_patch: row.optional("patch", TEXT)?,
        test_patch: row.required("test_patch", TEXT)?,
        expected: Expected {
            fail_to_pass,
            pass_to_pass,
            only_failures_count,
            ..Expected::default()
        },
        log_parser: row
            .optional::<String>("log_parser", TEXT)?
            .map(|name| name.trim().to_ascii_lowercase()),
        image: image(row),
        place: row.place.clone(),
        stages: None,
        eval_script,
        id,
    })
}

/// A row that is not graded on an image may have anything in this column.
fn image(row: &Row) -> Option<String> {
    row.fields
        .get("image")?
        .as_str()
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
}

/// SWE-bench 5 puts these files into the checkout before the tests. Without them a right patch would fail.
fn refuse_assets(id: &str, row: &Row) -> Result<()> {
    let assets: Value = row.nested("image_assets", "an object").unwrap_or_default();
    if ["test_patch", "patch"]
        .iter()
        .any(|key| assets[key].as_array().is_some_and(|files| !files.is_empty()))
    {
        return Err(row.error(format_args!(
            "its tests need the files in `image_assets`, which proofbox does not stage; leave it out with --skips {id}"
        )));
    }
    Ok(())
}

fn multi_swe_bench(id: String, row: &Row) -> Result<Instance> {
    #[derive(Deserialize)]
    struct Base {
        sha: String,
    }

    let names = |key| {
        let tests: BTreeMap<String, Value> = row.nested(key, "an object keyed by test name")?;
        // A table gives every row every other row's tests too, as nulls, and in an order of its own.
        anyhow::Ok(
            tests
                .into_iter()
                .filter(|(_, stages)| !is_gap(stages))
                .map(|(name, _)| name)
                .collect::<Vec<_>>(),
        )
    };
    let stage = |key| row.nested::<Stage>(key, "an object with passed_tests and failed_tests");
    let (base, unfixed) = (stage("run_result")?, stage("test_patch_result")?);
    let (org, name): (String, String) = (row.required("org", TEXT)?, row.required("repo", TEXT)?);
    Ok(Instance {
        id,
        place: row.place.clone(),
        dialect: Dialect::MultiSweBench,
        repo: checked_repo(row, format!("{}/{}", org.trim(), name.trim()))?,
        base_commit: checked_commit(row, row.nested::<Base>("base", "an object with sha")?.sha)?,
        version: number_or_text(row, "number_interval")?,
        pull_number: Some(required_number(row)?),
        is_collected: row.has("statement_source"),
        gold_patch: row.optional("fix_patch", TEXT)?,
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
        image: image(row),
        stages: Some([base, unfixed]),
    })
}

fn is_gap(value: &Value) -> bool {
    value.is_null()
        || value
            .as_object()
            .is_some_and(|fields| !fields.is_empty() && fields.values().all(Value::is_null))
}

/// It becomes a path and an address, so it must be no more than `owner/name`.
pub fn is_repo(repo: &str) -> bool {
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    repo.split_once('/')
        .is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

fn checked_repo(row: &Row, repo: String) -> Result<String> {
    if is_repo(repo.trim()) {
        return Ok(repo.trim().to_owned());
    }
    Err(row.error(format_args!("the repository {repo:?} should be written owner/name")))
}

/// A branch or tag could move, and then stored results would be for other sources.
fn checked_commit(row: &Row, commit: String) -> Result<String> {
    let id = commit.trim().to_ascii_lowercase();
    if id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(id);
    }
    Err(row.error(format_args!(
        "the base commit {commit:?} should be a full id of 40 hex digits, as `git rev-parse` prints"
    )))
}
