//! Datasets on Hugging Face: one commit's files of a split, verified and kept in the store.

mod api;
mod id;

use std::path::PathBuf;

use anyhow::Result;
use api::{Hub, Listed, Listing};
pub use id::HubId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::layout;
use crate::base::digest::Digest;
use crate::base::error::{BadInput, bad_input};
use crate::base::{cancel, download, notice};
use crate::store::{Kind, Store};

const FORMAT: u32 = 1;

/// What a split was when it was last fetched.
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

/// The split's files in the store, each with its name for messages.
pub fn fetch(store: &Store, id: &HubId, split: &str) -> Result<Vec<(String, PathBuf)>> {
    let known = store.reference(Kind::Dataset, key(&id.repo, &id.revision, split));
    let known = known.filter(|known: &Snapshot| known.format == FORMAT);
    let stored = || {
        known
            .as_ref()
            .filter(|known| known.files.iter().all(|file| store.has_intact_blob(file.blob)))
    };
    let is_offline = download::is_forbidden()
        || api::variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
    if (is_offline || api::is_commit(&id.revision))
        && let Some(snapshot) = stored()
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
            let Some(snapshot) = stored() else { return Err(error) };
            notice::say(format!("{error:#}; using what was fetched before"));
            Ok(snapshot.announce(store))
        }
    }
}

/// The endpoint is no part of it: what was fetched through a mirror is found where none is set.
fn key(repo: &str, revision: &str, split: &str) -> Digest {
    Digest::of_json(&(FORMAT, repo.to_lowercase(), revision, split.to_lowercase()))
}

fn update(
    store: &Store,
    hub: &Hub,
    id: &HubId,
    split: &str,
    listing: &Listing,
    known: Option<&Snapshot>,
) -> Result<Snapshot> {
    let keep = |file: &Listed| {
        let before = || Some(known?.files.iter().find(|known| known.git_id == file.git_id)?.blob);
        let blob = match file
            .digest()
            .or_else(before)
            .filter(|blob| store.has_intact_blob(*blob))
        {
            Some(blob) => blob,
            None => store.download_blob(Digest::of(&file.git_id), |path| {
                hub.download(id, &listing.commit, file, path)
            })?,
        };
        Ok(Stored {
            path: file.path.clone(),
            git_id: file.git_id.clone(),
            blob,
        })
    };
    let files = files_of_split(listing, split).map_err(|why| bad_input!("{id}: {why}"))?;
    let snapshot = Snapshot {
        format: FORMAT,
        dataset: id.repo.clone(),
        split: split.to_owned(),
        commit: listing.commit.clone(),
        files: files.into_iter().map(keep).collect::<Result<_>>()?,
    };
    for revision in [&id.revision, &listing.commit] {
        let key = key(&id.repo, revision, split);
        if store.reference(Kind::Dataset, key).as_ref() != Some(&snapshot) {
            store.remove_reference(Kind::Dataset, key);
            store.add_reference(Kind::Dataset, key, &snapshot)?;
        }
    }
    Ok(snapshot)
}

fn files_of_split<'a>(listing: &'a Listing, split: &str) -> Result<Vec<&'a Listed>, String> {
    let paths: Vec<String> = listing.files.iter().map(|file| file.path.clone()).collect();
    let patterns = declared_patterns(&listing.card, split);
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    let is_declared = |path: &&str| patterns.iter().any(|pattern| pattern.matches_with(path, options));
    let mut chosen: Vec<&str> = paths.iter().map(String::as_str).filter(is_declared).collect();
    if chosen.is_empty() {
        chosen = layout::files_of_split(&paths, split)?;
    }
    chosen.sort();
    let mut files: Vec<&Listed> = listing
        .files
        .iter()
        .filter(|file| chosen.binary_search(&&*file.path).is_ok())
        .collect();
    files.sort_by_key(|file| &file.path);
    Ok(files)
}

/// Where the card's default configuration puts a split.
fn declared_patterns(card: &Value, split: &str) -> Vec<glob::Pattern> {
    fn items(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let configs = items(&card["configs"]);
    let is_default =
        |config: &&Value| configs.len() == 1 || config["config_name"] == "default" || config["default"] == true;
    let entries = configs
        .iter()
        .find(is_default)
        .into_iter()
        .flat_map(|config| items(&config["data_files"]));
    let paths = entries
        .filter(|entry| entry["split"] == split)
        .flat_map(|entry| items(&entry["path"]));
    paths
        .filter_map(|path| glob::Pattern::new(path.as_str()?).ok())
        .collect()
}

impl Snapshot {
    /// Tells the user the id that gives these very rows again.
    fn announce(&self, store: &Store) -> Vec<(String, PathBuf)> {
        let paths: Vec<&str> = self.files.iter().map(|file| file.path.as_str()).collect();
        notice::say(format!(
            "{}@{}: reading {}",
            self.dataset,
            self.commit,
            super::files::names(&paths)
        ));
        self.files
            .iter()
            .map(|file| (format!("{}/{}", self.dataset, file.path), store.blob_path(file.blob)))
            .collect()
    }
}
