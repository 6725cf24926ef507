//! `proofbox demo`: the example under examples/jq-indices, from nothing.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::benchmark::{DatasetFlags, GradingFlags};
use super::flags::BuildFlags;
use super::{eval, print};
use crate::base::download::decompress;
use crate::base::notice;
use crate::base::text::shell_quote;
use crate::grade::Outcome;
use crate::rootfs::Pinned;
use crate::source;
use crate::store::Store;
use crate::tree::{self, Unpack};

macro_rules! example {
    ($file:literal) => {
        include_str!(concat!("../../examples/jq-indices/", $file))
    };
}

const CANDIDATES: [(&str, &str, Outcome); 4] = [
    ("fixes-it", example!("fixes-it.patch"), Outcome::Resolved),
    ("misses-it", example!("misses-it.patch"), Outcome::TestsFailed),
    (
        "breaks-another-test",
        example!("breaks-another-test.patch"),
        Outcome::TestsFailed,
    ),
    (
        "does-not-compile",
        example!("does-not-compile.patch"),
        Outcome::BuildFailed,
    ),
];

const REAL_BENCHMARK: &str = r#"
To grade the real SWE-bench-C:

    proofbox eval SWE-bench-c/SWE-bench-c --gold
"#;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the example's files, logs and reports go
    #[arg(long, default_value = "proofbox-demo", value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    build: BuildFlags,
}

pub fn main(store: &Store, Arguments { out, build }: Arguments) -> Result<u8> {
    let mut instance: Value = serde_json::from_str(example!("instance.json"))?;
    notice::say(format!(
        "the bug: {}",
        instance["problem_statement"].as_str().unwrap_or_default()
    ));
    let repos = out.join("repos");
    instance["base_commit"] = make_repository(store, &build, &repos.join("jqlang/jq.git"))?.into();
    (instance["patch"], instance["test_patch"]) = (CANDIDATES[0].1.into(), example!("test.patch").into());
    let prediction = |(name, patch, _)| json!({"instance_id": instance["instance_id"], "model_name_or_path": name, "model_patch": patch});
    let (dataset, predictions, recipe) = (
        out.join("dataset.jsonl"),
        out.join("predictions.jsonl"),
        out.join("recipe.toml"),
    );
    fs_err::write(&dataset, format!("{instance}\n"))?;
    fs_err::write(
        &predictions,
        CANDIDATES
            .map(|candidate| format!("{}\n", prediction(candidate)))
            .concat(),
    )?;
    fs_err::write(&recipe, example!("recipe.toml"))?;
    let [d, p, r, s, o] =
        [&dataset, &predictions, &recipe, &repos, &out].map(|path| shell_quote(&path.to_string_lossy()));
    notice::say(format!(
        "running: proofbox eval {d} -p {p} --recipe {r} --repos {s} --out {o}"
    ));
    let arguments = eval::Arguments {
        dataset: DatasetFlags {
            datasets: vec![dataset],
            repos: Some(repos),
            recipe: Some(recipe),
            ..Default::default()
        },
        predictions: vec![predictions],
        run_id: "run".into(),
        out,
        grading: GradingFlags {
            build,
            ..Default::default()
        },
        ..Default::default()
    };
    for (result, (name, _, expected)) in eval::evaluate(store, &arguments)?.rows.iter().zip(CANDIDATES) {
        ensure!(
            result.outcome == expected,
            "{name} should be {expected}, and is {}: {}",
            result.outcome,
            result.reason
        );
    }
    print(REAL_BENCHMARK).map(|()| 0)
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
