//! `proofbox workspace cp`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::error::bad_input;
use crate::base::notice;
use crate::workspace::transfer::{self, Links};
use crate::workspace::{Handle, Name, Registry};

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Copy this file or folder, written NAME:PATH if it is in a workspace
    ///
    /// FOLDER/. stands for a folder's contents.
    source: String,
    /// Copy it to this path, written NAME:PATH if it is in a workspace
    target: String,
}

pub fn main(registry: &Registry, Arguments { source, target }: &Arguments) -> Result<u8> {
    match (in_workspace(source), in_workspace(target)) {
        (None, Some((name, target))) => transfer::copy_in(&registry.find(&name)?, Path::new(source), target)?,
        (Some((name, source)), None) => copy_out(&registry.find(&name)?, source, Path::new(target))?,
        _ => {
            return Err(bad_input!(
                "write one side as NAME:PATH, and begin a host's path with ./ if it has a colon"
            ));
        }
    }
    Ok(0)
}

/// Parses `NAME:PATH`.
fn in_workspace(word: &str) -> Option<(Name, &Path)> {
    let (name, path) = word.split_once(':')?;
    Some((name.parse().ok()?, Path::new(path)))
}

fn copy_out(workspace: &impl Handle, source: &Path, target: &Path) -> Result<()> {
    let left_out = transfer::copy_out(workspace, source, target, workspace.info().limits.disk, Links::Inward)?;
    report_left_out(&left_out);
    Ok(())
}

pub fn report_left_out(left_out: &[PathBuf]) {
    for path in left_out.iter().take(MAX_LISTED) {
        notice::say(format!(
            "left out {}: it is git's, a special file or a link to elsewhere",
            path.display()
        ));
    }
    if left_out.len() > MAX_LISTED {
        notice::say(format!("and {} more", left_out.len() - MAX_LISTED));
    }
}
