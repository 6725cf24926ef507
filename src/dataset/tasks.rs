//! SWE-bench 5's task folders, each read as the row that it would be published as.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files;
use super::layout::DEFAULT_SPLIT;
use super::rows::{self, Row};
use crate::base::error::bad_input;
use crate::base::text::{one_line, read_settings};

pub const TASK_FILE: &str = "task.yaml";

/// The keys of `task.yaml`. The version is read as text, so that `1.10` stays as it is written.
#[derive(Deserialize, Serialize)]
#[serde(expecting = "keys such as instance_id, repo and base_commit")]
struct Settings {
    instance_id: Option<String>,
    repo: Option<String>,
    base_commit: Option<String>,
    version: Option<String>,
    split: Option<String>,
    log_parser: Option<String>,
    eval_type: Option<String>,
    image: Option<String>,
    image_assets: Option<Value>,
    test_unit: Option<String>,
    statement_source: Option<String>,
    proofbox_format: Option<u64>,
    proofbox_recipe: Option<Value>,
}

pub struct Task {
    folder: PathBuf,
    pub id: String,
    settings: Settings,
}

/// Returns the task folders of a task repository, or of its `tasks` folder. Any other folder has none.
pub fn folders(repository: &Path) -> Result<Vec<PathBuf>> {
    let inner = repository.join("tasks");
    let mut folders = files::list(if inner.is_dir() { &inner } else { repository })?;
    folders.retain(|folder| folder.join(TASK_FILE).exists());
    Ok(folders)
}

impl Task {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(TASK_FILE);
        let settings: Settings = serde_norway::from_str(&read_settings(&path)?).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            bad_input!(
                "{}:{line}: {}; it should be YAML",
                path.display(),
                one_line(&error.to_string(), 200)
            )
        })?;
        let id = match &settings.instance_id {
            Some(id) => id.trim().to_owned(),
            None => files::folder_name(folder)?,
        };
        Ok(Self {
            folder: folder.to_owned(),
            id,
            settings,
        })
    }

    pub fn split(&self) -> &str {
        self.settings.split.as_deref().unwrap_or(DEFAULT_SPLIT).trim()
    }

    pub fn into_row(self) -> Result<Row> {
        let Value::Object(mut fields) = serde_json::to_value(&self.settings)? else {
            unreachable!("the settings are a struct")
        };
        fields.retain(|_, value| !value.is_null());
        rows::read(&self.folder.join("tests.json"), |tests| {
            fields.extend(tests.fields);
            Ok(())
        })?;
        fields.insert("instance_id".into(), self.id.as_str().into());
        // A task need not have a fix.
        if self.folder.join("gold.patch").exists() {
            fields.insert("patch".into(), self.read_column("gold.patch")?);
        }
        if self.folder.join("problem_statement.md").exists() {
            fields.insert("problem_statement".into(), self.read_column("problem_statement.md")?);
        }
        fields.insert("test_patch".into(), self.read_column("test.patch")?);
        fields.insert("eval_script".into(), self.read_column("eval.sh")?);
        let row = Row {
            place: self.folder.display().to_string(),
            fields,
        };
        let script: String = row.required("eval_script", "a script")?;
        match script.trim_start().split('\n').next() {
            Some("") => Err(row.error("its eval.sh is empty; it should build and test")),
            Some(line) if line.contains('\r') => {
                Err(row.error("its eval.sh has CR or mixed line ends; save it with LF"))
            }
            _ => Ok(row),
        }
    }

    fn read_column(&self, file: &str) -> Result<Value> {
        let bytes = files::read(&self.folder.join(file))?;
        Ok(rows::from_bytes(&files::with_own_line_ends(bytes)))
    }
}
