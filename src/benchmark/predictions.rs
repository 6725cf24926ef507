//! Reads candidates: a model's patches, or a dataset's own fixes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::Result;
use serde_json::Value;

use super::instance::Instance;
use super::query::Dataset;
use super::table::instance_id;
use super::transcript::{self, Trajectory};
use crate::base::error::bad_input;
use crate::base::text::one_line;
use crate::base::{cancel, notice};
use crate::dataset::{Candidate, Patch, Row, Spool, completion, files, rows};
use crate::store::Store;

const UNNAMED_MODEL: &str = "model";
/// Keeps any sum of costs finite.
const MAX_DOLLARS: f64 = 1e12;

/// A candidate as it is written, before its instance is looked up with [`Dataset::position`].
pub struct Prediction {
    pub instance_id: String,
    /// It is `model` if the input names none.
    pub model: String,
    pub patch: Option<Vec<u8>>,
    pub id: Option<Value>,
    pub cost: Option<f64>,
    /// It is known only for a prediction in a file.
    transcript: Option<String>,
}

#[derive(Default)]
pub struct Predictions {
    pub candidates: Vec<Candidate>,
    /// For each model, holds the instances that have a prediction and were not chosen.
    pub passed_over: BTreeMap<String, BTreeSet<String>>,
}

impl Prediction {
    pub fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            instance_id: instance_id(row)?,
            model: row
                .optional("model_name_or_path", "a string")?
                .unwrap_or_else(|| UNNAMED_MODEL.into()),
            patch: patch_of(row)?,
            id: row.fields.get("id").cloned(),
            cost: row.fields.get("cost").and_then(|cost| dollars(&row.place, cost)),
            transcript: None,
        })
    }

    /// Returns a candidate whose patch stays in memory.
    pub fn into_candidate(self, index: usize, instance: usize) -> Candidate {
        let patch = Patch::from_bytes(self.patch.as_deref());
        Candidate {
            index,
            instance,
            model: self.model,
            patch,
            id: self.id,
            cost: self.cost,
            transcript: self.transcript,
        }
    }
}

/// Returns a prediction's patch, which may have to be taken out of the model's whole answer.
fn patch_of(row: &Row) -> Result<Option<Vec<u8>>> {
    // A table that joins several kinds of prediction has all their columns, with gaps.
    let mut patch_keys = vec!["model_patch", "fix_patch"];
    // SWE-rebench's predictions call it `patch`. In a dataset's row, that is the instance's own fix.
    let is_other = |key: &&str| row.fields.contains_key(*key);
    if !["model_patch", "fix_patch", "full_output", "FAIL_TO_PASS", "test_patch"]
        .iter()
        .any(is_other)
    {
        patch_keys.push("patch");
    }
    if let Some(key) = patch_keys.iter().find(|key| row.has(key)) {
        return row.patch_bytes(key);
    }
    let mut keys = patch_keys.iter().chain(&["full_output"]);
    if !keys.any(|key| row.fields.contains_key(*key)) {
        return Err(row.error(format_args!(
            "a prediction needs the keys instance_id and model_patch; this one has: {}",
            row.keys()
        )));
    }
    let answer: Option<String> = row.optional("full_output", "a string or null")?;
    Ok(answer.map(|answer| completion::patch_in(&answer).into_bytes()))
}

/// The official harnesses take any other key, so a `cost` that means something else is no reason to refuse a patch.
fn dollars(place: &str, cost: &Value) -> Option<f64> {
    static COMPLAINT: Once = Once::new();
    let dollars = cost.as_f64().filter(|dollars| (0.0..=MAX_DOLLARS).contains(dollars));
    if dollars.is_none() && !cost.is_null() {
        let found = one_line(&cost.to_string(), 60);
        COMPLAINT.call_once(|| {
            notice::say(format!(
                "{place}: a cost should be a number of US dollars, not {found}; such are left out"
            ))
        });
    }
    dollars
}

pub fn gold(instances: &[Instance]) -> Result<Vec<Candidate>> {
    let candidate = |(index, instance): (usize, &Instance)| {
        let patch = instance
            .gold_patch
            .clone()
            .ok_or_else(|| bad_input!("{}: has no `patch` for --gold to grade", instance.place))?;
        Ok(Candidate::new(index, index, "gold", patch))
    };
    instances.iter().enumerate().map(candidate).collect()
}

/// Predictions for instances that were not chosen are left out, but keep their place in the numbering.
pub fn read_predictions(store: &Store, paths: &[PathBuf], dataset: &Dataset) -> Result<Predictions> {
    let mut found = Predictions::default();
    let mut spool = Spool::new(store);
    let mut index = 0;
    let ignores_unknown_instances = dataset
        .instances
        .iter()
        .all(|instance| instance.rules().ignores_unknown_instances);
    let mut add = |place: &str, prediction: Prediction| {
        let Prediction {
            instance_id,
            model,
            patch,
            id,
            cost,
            transcript,
        } = prediction;
        if let Some(instance) = dataset.position(&instance_id) {
            let patch = spool.keep(patch.as_deref())?;
            found.candidates.push(Candidate {
                index,
                instance,
                model,
                patch,
                id,
                cost,
                transcript,
            });
        } else if let Some(id) = dataset.id_of(&instance_id) {
            found.passed_over.entry(model).or_default().insert(id.to_owned());
        } else if model == UNNAMED_MODEL && ignores_unknown_instances {
            // Multi-SWE-bench's users keep one patch file for many datasets.
            notice::say_once("patches for instances that are not in the dataset are left out, as Multi-SWE-bench does");
        } else {
            return Err(bad_input!(
                "{place}: the dataset has no instance {}; remove this prediction or use its dataset",
                one_line(&instance_id, 200)
            ));
        }
        index += 1;
        Ok(cancel::check()?)
    };
    for path in paths {
        if path.is_dir() {
            read_folder(path, dataset, &mut add)
        } else {
            read_file(path, &mut add)
        }?;
    }
    if found.candidates.is_empty() {
        return Err(bad_input!(
            "{}: has no prediction for the instances chosen",
            files::names(paths)
        ));
    }
    Ok(found)
}

fn read_file(path: &Path, mut add: impl FnMut(&str, Prediction) -> Result<()>) -> Result<()> {
    let mut add_row = |row: &Row| {
        let mut prediction = Prediction::from_row(row)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let patch = prediction.patch.as_deref().unwrap_or_default();
        if let Some(trajectory) = Trajectory::beside(folder, &prediction.instance_id, patch) {
            prediction.cost = prediction.cost.or_else(|| dollars(&trajectory.path, &trajectory.cost));
            prediction.transcript = Some(trajectory.path);
        }
        prediction.transcript = transcript::named_in(row, folder).or(prediction.transcript);
        add(&row.place, prediction)
    };
    rows::read(path, |row| {
        if row.fields.is_empty() || !row.fields.values().all(Value::is_object) {
            return add_row(&row);
        }
        // One object keyed by instance id, as agents write it.
        row.fields.into_iter().try_for_each(|(key, value)| {
            let Value::Object(mut fields) = value else {
                unreachable!("checked above")
            };
            fields.entry("instance_id").or_insert_with(|| key.as_str().into());
            add_row(&Row {
                place: format!("{}, under {key:?}", row.place),
                fields,
            })
        })
    })
}

/// Reads a folder of patches. The folder's name is taken for the model's.
fn read_folder(folder: &Path, dataset: &Dataset, mut add: impl FnMut(&str, Prediction) -> Result<()>) -> Result<()> {
    let model = files::folder_name(folder)?;
    let mut is_empty = true;
    for entry in files::list(folder)? {
        let Some((instance_id, path)) = patch_at(&entry)? else {
            if dataset.position(&files::name(&entry)).is_some() {
                notice::say(format!(
                    "{}: holds no patch.diff, so this instance has no prediction",
                    entry.display()
                ));
            }
            continue;
        };
        let patch = Some(files::read(&path)?);
        let prediction = Prediction {
            instance_id,
            model: model.clone(),
            patch,
            id: None,
            cost: None,
            transcript: None,
        };
        add(&path.display().to_string(), prediction)?;
        is_empty = false;
    }
    if is_empty {
        return Err(bad_input!(
            "{}: holds no <instance_id>.patch, <instance_id>.diff or <instance_id>/patch.diff; \
             give a folder of those, or a file of predictions",
            folder.display()
        ));
    }
    Ok(())
}

/// Returns the instance and the patch that an entry of a folder stands for.
fn patch_at(entry: &Path) -> Result<Option<(String, PathBuf)>> {
    if !entry.is_dir() {
        let id = entry
            .file_stem()
            .filter(|_| files::has_extension(entry, &["patch", "diff"]));
        return Ok(id.map(|id| (id.to_string_lossy().into_owned(), entry.to_owned())));
    }
    let id = files::name(entry);
    let names = [
        "patch.diff".into(),
        "fix.patch".into(),
        format!("{id}.patch"),
        format!("{id}.diff"),
    ];
    let mut found = files::list(entry)?;
    found.retain(|path| names.iter().any(|name| name.eq_ignore_ascii_case(&files::name(path))));
    if found.len() > 1 {
        return Err(bad_input!(
            "{}: either could be the patch; keep one",
            files::names(&found)
        ));
    }
    Ok(found.pop().map(|path| (id, path)))
}
