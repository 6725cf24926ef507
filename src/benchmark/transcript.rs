//! Finds the transcript of the agent that made a prediction.

use std::io::BufReader;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::base::notice;
use crate::base::text::file_name;
use crate::dataset::Row;

const MAX_ADDRESS_LENGTH: usize = 2000;
/// mini-swe-agent's, and then SWE-agent's.
const TRAJECTORY_EXTENSIONS: [&str; 2] = ["traj.json", "traj"];

/// Returns what the prediction's `transcript` names: a web address, or a file, whose path may start from `folder`.
///
/// Other tools keep the whole conversation under that key, so any other value is ignored.
pub fn named_in(row: &Row, folder: &Path) -> Option<String> {
    let name = row.fields.get("transcript")?.as_str()?;
    if name.len() > MAX_ADDRESS_LENGTH {
        return None;
    }
    match Url::parse(name) {
        Ok(address) if matches!(address.scheme(), "http" | "https") => Some(address.into()),
        _ => absolute_path_of_file(&folder.join(name)),
    }
}

fn absolute_path_of_file(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    path.canonicalize().ok()?.into_os_string().into_string().ok()
}

/// The record that mini-swe-agent or SWE-agent leaves of one instance, beside its predictions.
pub struct Trajectory {
    /// It is absolute.
    pub path: String,
    pub cost: Value,
}

impl Trajectory {
    /// Returns the trajectory in `folder` that made `patch`, if there is one.
    pub fn beside(folder: &Path, instance_id: &str, patch: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Contents {
            info: Value,
        }

        let id = file_name(instance_id);
        let path = TRAJECTORY_EXTENSIONS
            .iter()
            .find_map(|extension| absolute_path_of_file(&folder.join(&id).join(format!("{id}.{extension}"))))?;
        let file = BufReader::new(std::fs::File::open(&path).ok()?);
        let Ok(Contents { info }) = serde_json::from_reader(file) else {
            notice::say(format!(
                "{path}: is not a trajectory, so it gives its patch no cost or transcript"
            ));
            return None;
        };
        // Another file's patch for the same instance was not made by this trajectory.
        if let Some(submitted) = info["submission"].as_str()
            && submitted.trim() != String::from_utf8_lossy(patch).trim()
        {
            return None;
        }
        let cost = info["model_stats"]["instance_cost"].clone();
        Some(Self { path, cost })
    }
}
