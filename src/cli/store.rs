//! `proofbox store`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::exit_status::SOME_NOT_DONE;
use super::stdout::print;
use crate::base::notice;
use crate::base::text::printable;
use crate::base::units::show_size;
use crate::store::{GRACE, Policy, Share, Size, Store, Usage};

const FORMAT: u32 = 1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how many bytes and files the store and this node's scratch hold
    Du {
        /// Print the figures as one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove what is old or over --store-limit, and clear this node's scratch
    ///
    /// It also merges small files, and is safe while runs go on. It exits with 1 if the store cannot be brought within
    /// the limit.
    Gc(GcFlags),
    /// Check everything in the store against its digest, and remove what is damaged
    Verify,
}

#[derive(clap::Args)]
pub struct GcFlags {
    /// Remove what has not been used for this many days
    #[arg(long, value_name = "N", default_value_t = 30)]
    days: u16,
    /// Remove all that is not in use, whatever its age in days
    ///
    /// --grace still holds, and downloads stay unless you give --fetched.
    #[arg(long, conflicts_with = "days")]
    all: bool,
    /// Also remove what only a network or a bundle can bring back
    ///
    /// That means packages, datasets, git mirrors, imported images and bundles' layers.
    #[arg(long)]
    fetched: bool,
    /// Keep whatever was used within this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = GRACE.as_secs())]
    grace: u64,
}

pub fn main(store: &Store, command: Command, limit: Option<u64>) -> Result<u8> {
    match command {
        Command::Du { json } => show_usage(store, json, limit),
        Command::Gc(flags) => collect(store, &flags, limit),
        Command::Verify => verify(store),
    }
}

fn show_usage(store: &Store, is_json: bool, limit: Option<u64>) -> Result<u8> {
    let stored = store.usage()?;
    let scratch = store.scratch_usage()?;
    if is_json {
        let usage = json!({"format": FORMAT, "limit": limit, "store": stored, "scratch": scratch});
        print(&format!("{usage}\n"))?;
        return Ok(0);
    }
    let limit_remark = match limit {
        Some(limit) => format!(", limited to {}", show_size(limit)),
        None => String::new(),
    };
    let mut text = format!(
        "{:12}{:>11}{:>9}{:>11}{:>11}\n",
        "", "size", "files", "in use", "fetched"
    );
    text += &usage_table("store", &stored, &limit_remark);
    text += &usage_table("scratch", &scratch, "");
    print(&text)?;
    Ok(0)
}

/// Returns a line for the total, which ends with the path and `remark`, and a line for each part.
fn usage_table(title: &str, usage: &Usage, remark: &str) -> String {
    let mut table = format!(
        "{}  {}{remark}\n",
        usage_row(title, &usage.total),
        printable(&usage.path)
    );
    for (part, share) in &usage.parts {
        let name = format!("  {part:?}").to_lowercase();
        table += &usage_row(&name, share);
        table.push('\n');
    }
    table
}

fn usage_row(name: &str, share: &Share) -> String {
    let cell = |bytes| if bytes == 0 { "-".to_owned() } else { show_size(bytes) };
    let size = cell(share.size.bytes);
    let in_use = cell(share.bytes_in_use);
    let fetched = cell(share.bytes_fetched);
    format!("{name:12}{size:>11}{:>9}{in_use:>11}{fetched:>11}", share.size.files)
}

fn collect(store: &Store, flags: &GcFlags, limit: Option<u64>) -> Result<u8> {
    let days = if flags.all { 0 } else { u64::from(flags.days) };
    let grace = Duration::from_secs(flags.grace);
    let collected = store.collect(&Policy {
        grace,
        unused_for: Duration::from_secs(days * 24 * 3600),
        limit,
        fetched_too: flags.fetched,
    })?;
    print(&format!(
        "store: {}, merged {} packs of results; {} left\n",
        show_removed(collected.removed),
        collected.merged_packs,
        show_size(collected.bytes_left)
    ))?;
    print(&format!("scratch: {}\n", show_removed(store.collect_scratch(grace)?)))?;
    if let Some(limit) = limit
        && collected.bytes_left > limit
    {
        let mut reasons = "the rest is in use, or was within --grace".to_owned();
        if !flags.fetched {
            reasons += ", or fetched (see --fetched)";
        }
        notice::say(format!("still over {}: {reasons}", show_size(limit)));
        return Ok(SOME_NOT_DONE);
    }
    Ok(0)
}

fn show_removed(size: Size) -> String {
    format!("removed {} files ({})", size.files, show_size(size.bytes))
}

fn verify(store: &Store) -> Result<u8> {
    let verified = store.verify_all()?;
    for path in &verified.damaged {
        print(&format!("damaged: {}\n", printable(&path.to_string_lossy())))?;
    }
    print(&format!(
        "checked {} files ({}): {} damaged\n",
        verified.files,
        show_size(verified.bytes),
        verified.damaged.len()
    ))?;
    if verified.damaged.is_empty() {
        return Ok(0);
    }
    notice::say("what was damaged is made again when needed; before going offline, run `fetch` or `bundle load` again");
    Ok(SOME_NOT_DONE)
}
