//! What the versions and the offshoots of SWE-bench have in common: their columns and the names of their images.

use anyhow::Result;
use serde_json::Value;

use super::columns::{self, TEXT};
use super::dialect::Dialect;
use super::image::{self, ImageNaming};
use super::instance::{Expected, Instance};
use crate::dataset::Row;
use crate::testlog::Function;

/// The tests of these rows of Verified call servers on the internet, or their scripts install a package.
pub const ROWS_THAT_NEED_A_NETWORK: [&str; 10] = [
    "astropy__astropy-8707",
    "psf__requests-1724",
    "psf__requests-1766",
    "psf__requests-1921",
    "psf__requests-2317",
    "pylint-dev__pylint-4661",
    "sphinx-doc__sphinx-7985",
    "sphinx-doc__sphinx-8269",
    "sphinx-doc__sphinx-8475",
    "sphinx-doc__sphinx-10435",
];
pub const CHECKOUT: &str = "/testbed";
pub const NAMESPACE: &str = "swebench";
/// A row with either of these columns is taken for one of SWE-bench-C's.
pub const SWE_BENCH_C_COLUMNS: [&str; 2] = ["pull_number", "FAIL_TO_FAIL"];

pub fn read_row(dialect: Dialect, id: String, row: &Row) -> Result<Instance> {
    let eval_script = row.optional::<String>("eval_script", TEXT)?;
    let only_failures_count = match columns::keyword(row, "eval_type")?.as_deref() {
        None | Some("pass_and_fail") => false,
        Some("fail_only") => true,
        Some(other) => {
            return Err(row.error(format_args!(
                "`eval_type` is {other:?}; it should be pass_and_fail or fail_only"
            )));
        }
    };
    refuse_assets(&id, row)?;
    let expected = Expected {
        fail_to_pass: row.nested("FAIL_TO_PASS", "a list of test names")?,
        pass_to_pass: row.nested("PASS_TO_PASS", "a list of test names")?,
        only_failures_count,
        ..Expected::default()
    };
    let number_in_column = columns::whole_number(&columns::number_or_text(row, "pull_number")?);
    let number_in_id = id.rsplit('-').next().and_then(columns::whole_number);
    Ok(Instance {
        dialect,
        repo: columns::checked_repo(row, row.required("repo", "owner/name")?)?,
        base_commit: columns::checked_commit(row, row.required("base_commit", "a commit id")?)?,
        version: columns::number_or_text(row, "version")?,
        pull_number: number_in_column.or(number_in_id),
        is_collected: row.has("statement_source"),
        gold_patch: columns::patch(row, "patch")?,
        test_patch: row.required("test_patch", TEXT)?,
        expected,
        eval_script: eval_script.filter(|script| !script.trim().is_empty()),
        log_parser: columns::keyword(row, "log_parser")?,
        own_parser: None,
        own_commands: None,
        image: columns::image(row, "image"),
        place: row.place.clone(),
        stages: None,
        id,
    })
}

/// SWE-bench 5 puts these files into the checkout before the tests. Without them a right patch would fail.
fn refuse_assets(id: &str, row: &Row) -> Result<()> {
    let assets: Value = row.nested("image_assets", "an object").unwrap_or_default();
    let has_files = |key: &&str| assets[key].as_array().is_some_and(|files| !files.is_empty());
    if ["test_patch", "patch"].iter().any(has_files) {
        return Err(row.error(format_args!(
            "its tests need the files in `image_assets`, which proofbox does not stage; leave it out with --skips {id}"
        )));
    }
    Ok(())
}

/// Returns the parser `name` of the `swebench` package.
pub fn function(instance: &Instance, name: &str) -> Function {
    Function::SweBench {
        name: name.to_owned(),
        instance_id: instance.id.clone(),
        version: instance.version.clone(),
    }
}

/// Refuses an instance whose verdict depends on more than its two lists of tests.
pub fn check_adoptable(instance: &Instance) -> Result<(), &'static str> {
    if instance.own_commands.is_some() {
        return Err("holds commands of its own, which no other dialect can run");
    }
    match instance.stages {
        Some(_) => Err("is a row of Multi-SWE-bench, which no other dialect can grade"),
        None => Ok(()),
    }
}

/// Puts an instance under a dialect that takes its commands and its parser from a recipe.
pub fn adopt_without_script(dialect: Dialect, instance: Instance) -> Result<Instance, &'static str> {
    check_adoptable(&instance)?;
    Ok(Instance {
        dialect,
        eval_script: None,
        log_parser: None,
        own_parser: None,
        ..instance
    })
}

/// Returns the image that the row names, or else SWE-bench's for its id, with the user's namespace and tag.
pub fn image_name(instance: &Instance, naming: &ImageNaming, usual_namespace: Option<&str>) -> String {
    let by_id = format!("sweb.eval.x86_64.{}:latest", instance.id.to_lowercase());
    let (usual_namespace, name) = match &instance.image {
        Some(image) => image::split_name(image),
        None => (usual_namespace, by_id.as_str()),
    };
    let namespace = naming.namespace_or(usual_namespace);

    // Docker Hub allows no double underscore, so SWE-bench spells an id differently in a published image.
    let is_rows_own_name = instance.image.is_some() && naming.namespace.is_none();
    let mut name = if is_rows_own_name || !name.starts_with("sweb.eval.") {
        name.to_owned()
    } else if namespace.is_some() {
        name.replace("__", "_1776_")
    } else {
        name.replace("_1776_", "__")
    };
    if let Some(tag) = &naming.tag {
        name.truncate(name.find([':', '@']).unwrap_or(name.len()));
        name = format!("{name}:{}", tag.trim());
    }
    image::join_name(namespace, &name)
}
