//! The file of GitHub's answers so far, from which an interrupted `collect` resumes.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::notice;

const FORMAT: u32 = 1;

/// One line of the file.
#[derive(Serialize, Deserialize)]
pub struct SavedPage {
    format: u32,
    url: String,
    /// The address of the next page.
    pub next: Option<String>,
    /// The fields of the answer that proofbox reads. It is null if GitHub has no such page, or hides it.
    pub body: Value,
}

pub struct SavedPages {
    path: PathBuf,
    by_url: HashMap<String, SavedPage>,
}

impl SavedPages {
    /// Reads the pages that an earlier run saved in `path`, if any. Damaged lines are skipped.
    pub fn load(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap_or_default();
        let by_url: HashMap<_, _> = bytes
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<SavedPage>(line).ok())
            .filter(|page| page.format == FORMAT)
            .map(|page| (page.url.clone(), page))
            .collect();
        if !by_url.is_empty() {
            notice::say(format!("resuming: {} answers are in {}", by_url.len(), path.display()));
        }
        Self {
            path: path.to_owned(),
            by_url,
        }
    }

    pub fn get(&self, url: &str) -> Option<&SavedPage> {
        self.by_url.get(url)
    }

    pub fn add(&mut self, url: &str, body: Value, next: Option<String>) -> Result<&SavedPage> {
        let page = SavedPage {
            format: FORMAT,
            url: url.to_owned(),
            next,
            body,
        };
        // A hidden page is not written down, because the next run's token may be allowed to see it.
        if !page.body.is_null() {
            let mut file = fs_err::OpenOptions::new().append(true).create(true).open(&self.path)?;
            // The newline comes first, to end any line that a killed run left unfinished.
            file.write_all(format!("\n{}", serde_json::to_string(&page)?).as_bytes())?;
        }
        Ok(self.by_url.entry(url.to_owned()).or_insert(page))
    }
}
