//! Where validated rows go: a file, or SWE-bench 5's task folders.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::base::download::without_login;
use crate::base::error::bad_input;
use crate::base::text::{file_name, shell_quote};
use crate::benchmark::{self, CarriedRecipe, Dialect};
use crate::dataset::{Columns, RowWriter};
use crate::grade::Plan;
use crate::source::clone_url;

/// The text files of a task folder, each with the column that it holds.
const FILES: [(&str, &str); 4] = [
    ("gold.patch", "patch"),
    ("test.patch", "test_patch"),
    ("eval.sh", "eval_script"),
    ("hints.md", "hints_text"),
];
/// The columns that go into `task.yaml`.
const SETTINGS: [&str; 14] = [
    "instance_id",
    "repo",
    "version",
    "base_commit",
    "created_at",
    "image",
    "log_parser",
    "eval_type",
    "test_unit",
    "statement_source",
    "toolchain",
    "forgeable",
    "proofbox_format",
    CarriedRecipe::COLUMN,
];

pub enum Output {
    File(RowWriter),
    /// The folders are written to `staged`, which is renamed to `path` at the end.
    Folders {
        path: PathBuf,
        staged: TempDir,
    },
}

impl Output {
    pub fn create(path: &Path, dialect: Dialect) -> Result<Self> {
        if !dialect.rules().has_version_5_files || RowWriter::knows_the_name(path) {
            return RowWriter::create(path).map(Self::File);
        }
        let refusal = |why: &dyn std::fmt::Display| bad_input!("{}: {why}; choose another -o", path.display());
        let is_empty_folder = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if path.exists() && !is_empty_folder {
            return Err(refusal(&"task folders need a new or empty folder"));
        }
        let path = std::path::absolute(path)?;
        let parent = path.parent().unwrap_or(&path);
        let mut staging = tempfile::Builder::new();
        staging.permissions(PermissionsExt::from_mode(0o777));
        let staged = std::fs::create_dir_all(parent).and_then(|()| staging.tempdir_in(parent));
        Ok(Self::Folders {
            staged: staged.map_err(|error| refusal(&error.kind()))?,
            path,
        })
    }

    pub fn add(&mut self, row: Columns, plan: &Plan) -> Result<()> {
        match self {
            Self::File(writer) => writer.add(row),
            Self::Folders { path, staged } => {
                let folder = staged.path().join("tasks").join(file_name(&plan.instance.id));
                write_task(&folder, &row, plan, &dataset_name(path))
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::File(writer) => writer.finish(),
            Self::Folders { path, staged } => {
                let settings = json!({"datasets": [dataset_name(&path)], "splits": ["test"]});
                fs_err::write(staged.path().join("sweb.yaml"), serde_norway::to_string(&settings)?)?;
                fs_err::rename(staged.path(), &path).context("cannot write the task folders")
            }
        }
    }
}

fn dataset_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn write_task(folder: &Path, row: &Columns, plan: &Plan, dataset: &str) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    for (name, column) in FILES {
        let text = row.get(column).and_then(Value::as_str).unwrap_or_default();
        if !text.is_empty() || column != "hints_text" {
            fs_err::write(folder.join(name), text)?;
        }
    }
    fs_err::write(folder.join("problem_statement.md"), benchmark::statement(row))?;
    // JSON's quoting is YAML's too, and keeps a version such as 1.10 or a date as text for every reader.
    let given = SETTINGS
        .iter()
        .filter_map(|key| Some(format!("{key}: {}\n", row.get(*key)?)));
    let settings = given.collect::<String>() + &format!("split: test\ndatasets: {}\n", json!([dataset]));
    fs_err::write(folder.join("task.yaml"), settings)?;
    let tests = json!({"FAIL_TO_PASS": row["FAIL_TO_PASS"], "PASS_TO_PASS": row["PASS_TO_PASS"]});
    fs_err::write(folder.join("tests.json"), format!("{tests:#}\n"))?;
    Ok(fs_err::write(folder.join("Dockerfile"), dockerfile(plan))?)
}

fn dockerfile(plan: &Plan) -> String {
    let checkout = format!(
        include_str!("checkout.dockerfile.in"),
        directory = plan.procedure.directory.display(),
        url = shell_quote(&without_login(&clone_url(&plan.instance.repo, None))),
        commit = plan.instance.base_commit,
    );
    format!("{}{checkout}", plan.rootfs.as_dockerfile())
}
