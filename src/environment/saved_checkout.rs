//! An image's checkout may be built, or differ from its commit. Git cannot restore it, so we keep a copy of what a patch names.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::Result;

use super::job::Job;

const RESTORE: &str = include_str!("shell/restore_checkout.sh");

/// See [`super::Environment::save_checkout`].
pub fn save(job: &mut Job, patch: &[u8], files: &mut BTreeSet<OsString>) -> Result<Option<String>> {
    // The tools may read an odd patch's headers otherwise than we do.
    let listed = job.output_of(include_str!("shell/list_patched_files.sh"), patch)?;
    files.extend(split_names(&listed).map(OsStr::to_owned));
    job.try_internal(include_str!("shell/save_checkout.sh"), &join_names(files.iter()))
}

pub fn restore(job: &mut Job) -> Result<Option<String>> {
    job.try_internal(RESTORE, b"")
}

/// Restores the checkout, and writes what that has undone to `path`, as a patch.
pub fn restore_into_patch(job: &mut Job, path: &str) -> Result<Option<String>> {
    let take_back = include_str!("shell/take_back_as_patch.sh");
    job.try_internal(
        &format!("restore_checkout() (\n{RESTORE})\nexec > {path}\n{take_back}"),
        b"",
    )
}

/// Splits a list in which each name ends in a null byte.
pub fn split_names(list: &[u8]) -> impl Iterator<Item = &OsStr> {
    list.split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(OsStr::from_bytes)
}

/// Returns such a list for our scripts. Names that lead out of the checkout are dropped, since no patch can write there.
pub fn join_names<'n>(names: impl Iterator<Item = &'n OsString>) -> Vec<u8> {
    let is_inside = |name: &&OsString| {
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        Path::new(name).components().all(is_plain) && !name.as_bytes().contains(&0)
    };
    names
        .filter(is_inside)
        .flat_map(|name| [b"./", name.as_bytes(), b"\0"].concat())
        .collect()
}
