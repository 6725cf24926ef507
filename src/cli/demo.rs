//! `proofbox demo`: grades the example under examples/jq-indices, with nothing to set up first.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::flags::BuildFlags;
use super::stdout::print;
use super::workload::{DatasetFlags, GradingFlags};
use super::{eval, eval_arguments};
use crate::base::compression::decompress;
use crate::base::notice;
use crate::base::text::shell_quote;
use crate::benchmark::Outcome;
use crate::rootfs::Pinned;
use crate::source;
use crate::store::Store;
use crate::tree::{self, Unpack};

macro_rules! example {
    ($file:literal) => {
        include_str!(concat!("../../examples/jq-indices/", $file))
    };
}

/// A patch to grade, with the outcome that it must get.
struct Example {
    name: &'static str,
    patch: &'static str,
    outcome: Outcome,
}

const FIX: &str = example!("fixes-it.patch");

const EXAMPLES: [Example; 4] = [
    Example {
        name: "fixes-it",
        patch: FIX,
        outcome: Outcome::Resolved,
    },
    Example {
        name: "misses-it",
        patch: example!("misses-it.patch"),
        outcome: Outcome::TestsFailed,
    },
    Example {
        name: "breaks-another-test",
        patch: example!("breaks-another-test.patch"),
        outcome: Outcome::TestsFailed,
    },
    Example {
        name: "does-not-compile",
        patch: example!("does-not-compile.patch"),
        outcome: Outcome::BuildFailed,
    },
];

const NEXT_STEP: &str = r#"
To grade the real SWE-bench-C:

    proofbox eval SWE-bench-c/SWE-bench-c --gold
"#;

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the example's files, logs and reports into this folder
    #[arg(long, default_value = "proofbox-demo", value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    build: BuildFlags,
}

/// The paths of the files that the demo writes for `eval` to read.
struct Inputs {
    dataset: PathBuf,
    predictions: PathBuf,
    recipe: PathBuf,
    repos: PathBuf,
}

pub fn main(store: &Store, Arguments { out, build }: Arguments) -> Result<u8> {
    let inputs = write_inputs(store, &build, &out)?;
    let quote = |path: &Path| shell_quote(&path.to_string_lossy());
    notice::say(format!(
        "running: proofbox eval {} -p {} --recipe {} --repos {} --out {}",
        quote(&inputs.dataset),
        quote(&inputs.predictions),
        quote(&inputs.recipe),
        quote(&inputs.repos),
        quote(&out)
    ));
    let arguments = eval_arguments::Arguments {
        dataset: DatasetFlags {
            datasets: vec![inputs.dataset],
            repos: Some(inputs.repos),
            recipe: Some(inputs.recipe),
            ..Default::default()
        },
        predictions: vec![inputs.predictions],
        run_id: "run".into(),
        out,
        grading: GradingFlags {
            build,
            ..Default::default()
        },
        ..Default::default()
    };
    let tally = eval::evaluate(store, &arguments)?;
    for (result, example) in tally.rows.iter().zip(EXAMPLES) {
        ensure!(
            result.outcome == example.outcome,
            "{} should be {}, and is {}: {}",
            example.name,
            example.outcome,
            result.outcome,
            result.reason
        );
    }
    print(NEXT_STEP)?;
    Ok(0)
}

/// Writes the example's repository, dataset, predictions and recipe into `out`.
fn write_inputs(store: &Store, build: &BuildFlags, out: &Path) -> Result<Inputs> {
    let inputs = Inputs {
        dataset: out.join("dataset.jsonl"),
        predictions: out.join("predictions.jsonl"),
        recipe: out.join("recipe.toml"),
        repos: out.join("repos"),
    };
    let mut row: Value = serde_json::from_str(example!("instance.json"))?;
    let bug = row["problem_statement"].as_str().unwrap_or_default();
    notice::say(format!("the bug: {bug}"));
    row["base_commit"] = make_repository(store, build, &inputs.repos.join("jqlang/jq.git"))?.into();
    row["patch"] = FIX.into();
    row["test_patch"] = example!("test.patch").into();
    fs_err::write(&inputs.dataset, format!("{row}\n"))?;

    let mut predictions = String::new();
    for example in EXAMPLES {
        let prediction = json!({
            "instance_id": row["instance_id"],
            "model_name_or_path": example.name,
            "model_patch": example.patch,
        });
        predictions += &format!("{prediction}\n");
    }
    fs_err::write(&inputs.predictions, predictions)?;
    fs_err::write(&inputs.recipe, example!("recipe.toml"))?;
    Ok(inputs)
}

/// Commits jq's release tarball to a new repository, and returns the commit.
fn make_repository(store: &Store, build: &BuildFlags, repository: &Path) -> Result<String> {
    let release = Pinned {
        label: "the source of jq 1.7.1".into(),
        file: "pool/main/j/jq/jq_1.7.1.orig.tar.gz".into(),
        size: 1_323_338,
        sha256: "fc75b1824aba7a954ef0886371d951c3bf4b6e0a921d1aefc553f309702d6ed1".parse()?,
        date: "2025-08-10".into(),
    };
    let tarball = build.builder(store, &[])?.archive.file(
        store,
        &release,
        "Name a mirror of Debian in PROOFBOX_DEBIAN_MIRROR.",
    )?;
    let unpacked = store.temporary_directory()?;
    tree::unpack(
        decompress(&release.file, &tarball)?,
        tree::open_root(unpacked.path())?,
        &Unpack::default(),
    )?;
    source::commit_release(&unpacked.path().join("jq-jq-1.7.1"), repository, "jq-1.7.1")
}
