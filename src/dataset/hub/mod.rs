//! Datasets on Hugging Face: one commit's files of a split, verified and kept in the store.

mod api;
mod id;
mod settings;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use api::{Hub, Listed, Listing};
pub use id::HubId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{files, layout};
use crate::base::digest::Digest;
use crate::base::error::{BadInput, bad_input};
use crate::base::{cancel, notice, offline};
use crate::store::{Kind, Store};

const FORMAT: u32 = 1;

/// A split as it was when it was last fetched.
#[derive(PartialEq, Serialize, Deserialize)]
struct Snapshot {
    format: u32,
    dataset: String,
    split: String,
    commit: String,
    files: Vec<Stored>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Stored {
    path: String,
    git_id: String,
    blob: Digest,
}

/// One of a split's files, in the store.
pub struct Fetched {
    /// What messages call it.
    pub name: String,
    pub path: PathBuf,
}

/// Returns the files of `split`, downloading those that the store lacks.
pub fn fetch(store: &Store, id: &HubId, split: &str) -> Result<Vec<Fetched>> {
    let known = store
        .reference(Kind::Dataset, key(id, &id.revision, split))
        .filter(|known: &Snapshot| known.format == FORMAT);
    let intact = || known.as_ref().filter(|known| known.is_intact(store));
    let is_offline = offline::is_on() || settings::is_offline();
    if (is_offline || api::is_commit(&id.revision))
        && let Some(snapshot) = intact()
    {
        return Ok(snapshot.announce(store));
    }
    if is_offline {
        return Err(bad_input!(
            "{id}: is no file or folder, the store has no split {split:?} of such a dataset, and --offline or \
             HF_HUB_OFFLINE forbids downloads; run `proofbox fetch` where there is a network"
        ));
    }
    let hub = Hub::from_environment()?;
    match hub.list(id) {
        Ok(listing) => Ok(update(store, &hub, id, split, &listing, known.as_ref())?.announce(store)),
        Err(error) if error.is::<BadInput>() || cancel::signal().is_some() => Err(error),
        Err(error) => {
            let Some(snapshot) = intact() else { return Err(error) };
            notice::say(format!("{error:#}; using what was fetched before"));
            Ok(snapshot.announce(store))
        }
    }
}

/// Returns a snapshot's key. It leaves out the endpoint, so that what came through a mirror is found without one.
fn key(id: &HubId, revision: &str, split: &str) -> Digest {
    Digest::of_json(&(FORMAT, id.repo().to_lowercase(), revision, split.to_lowercase()))
}

/// Stores the split as `listing` has it, under both its revision and its commit.
fn update(
    store: &Store,
    hub: &Hub,
    id: &HubId,
    split: &str,
    listing: &Listing,
    known: Option<&Snapshot>,
) -> Result<Snapshot> {
    let mut files = Vec::new();
    for file in files_of_split(listing, split).map_err(|why| bad_input!("{id}: {why}"))? {
        let download = |path: &Path| hub.download(id, &listing.commit, file, path);
        let blob = match file.digest().or_else(|| known?.blob_of(file)) {
            Some(blob) if store.has_intact_blob(blob) => blob,
            _ => store.download_blob(Digest::of(&file.git_id), download)?,
        };
        files.push(Stored {
            path: file.path.clone(),
            git_id: file.git_id.clone(),
            blob,
        });
    }
    let snapshot = Snapshot {
        format: FORMAT,
        dataset: id.repo(),
        split: split.to_owned(),
        commit: listing.commit.clone(),
        files,
    };
    for revision in [&id.revision, &listing.commit] {
        let key = key(id, revision, split);
        if store.reference(Kind::Dataset, key).as_ref() != Some(&snapshot) {
            store.remove_reference(Kind::Dataset, key);
            store.add_reference(Kind::Dataset, key, &snapshot)?;
        }
    }
    Ok(snapshot)
}

/// Returns the files that the dataset's card declares for `split`, or else those that the folder rules find.
fn files_of_split<'a>(listing: &'a Listing, split: &str) -> Result<Vec<&'a Listed>, String> {
    let patterns = declared_patterns(&listing.card, split);
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    let is_declared = |file: &&Listed| patterns.iter().any(|pattern| pattern.matches_with(&file.path, options));
    let mut files: Vec<&Listed> = listing.files.iter().filter(is_declared).collect();
    if files.is_empty() {
        let paths: Vec<String> = listing.files.iter().map(|file| file.path.clone()).collect();
        let chosen: HashSet<&str> = layout::files_of_split(&paths, split)?.into_iter().collect();
        files.extend(listing.files.iter().filter(|file| chosen.contains(file.path.as_str())));
    }
    files.sort_by_key(|file| &file.path);
    Ok(files)
}

/// Returns the globs that the card's default configuration gives for `split`.
fn declared_patterns(card: &Value, split: &str) -> Vec<glob::Pattern> {
    let configs = one_or_many(&card["configs"]);
    let is_default =
        |config: &&Value| configs.len() == 1 || config["config_name"] == "default" || config["default"] == true;
    let Some(config) = configs.iter().find(is_default) else {
        return Vec::new();
    };
    one_or_many(&config["data_files"])
        .iter()
        .filter(|entry| entry["split"] == split)
        .flat_map(|entry| one_or_many(&entry["path"]))
        .filter_map(|path| glob::Pattern::new(path.as_str()?).ok())
        .collect()
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl Snapshot {
    fn is_intact(&self, store: &Store) -> bool {
        self.files.iter().all(|file| store.has_intact_blob(file.blob))
    }

    /// Returns the blob of `file`, if this snapshot has the same file.
    fn blob_of(&self, file: &Listed) -> Option<Digest> {
        let stored = self.files.iter().find(|stored| stored.git_id == file.git_id)?;
        Some(stored.blob)
    }

    /// Tells the user the id that gives these very rows again, and returns their files.
    fn announce(&self, store: &Store) -> Vec<Fetched> {
        let paths: Vec<&str> = self.files.iter().map(|file| file.path.as_str()).collect();
        notice::say(format!(
            "{}@{}: reading {}",
            self.dataset,
            self.commit,
            files::names(&paths)
        ));
        let fetched = |file: &Stored| Fetched {
            name: format!("{}/{}", self.dataset, file.path),
            path: store.blob_path(file.blob),
        };
        self.files.iter().map(fetched).collect()
    }
}
