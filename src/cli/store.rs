//! `proofbox store`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{SOME_NOT_DONE, print};
use crate::base::notice;
use crate::base::text::printable;
use crate::base::units::show_size;
use crate::store::{GRACE, Policy, Share, Size, Store, Usage};

const FORMAT: u32 = 1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what the store and this node's scratch hold
    Du {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove what is old or over --store-limit, merge small files, and clear this node's scratch; safe during runs
    Gc(Collection),
    /// Read everything against its digest, and remove what is damaged
    Verify,
}

#[derive(clap::Args)]
pub struct Collection {
    /// Remove what has not been used for this many days
    #[arg(long, value_name = "N", default_value_t = 30)]
    days: u16,
    /// Remove all that is not in use, however new
    #[arg(long, conflicts_with = "days")]
    all: bool,
    /// Also remove what only a network or a bundle can bring back: packages, datasets, mirrors, bundles' layers
    #[arg(long)]
    fetched: bool,
    /// Keep whatever was used this recently
    #[arg(long, value_name = "SECONDS", default_value_t = GRACE.as_secs())]
    grace: u64,
}

pub fn main(store: &Store, command: Command, limit: Option<u64>) -> Result<u8> {
    match command {
        Command::Du { json } => show_usage(store, json, limit).map(|()| 0),
        Command::Gc(collection) => collect(store, &collection, limit),
        Command::Verify => verify(store),
    }
}

fn show_usage(store: &Store, json: bool, limit: Option<u64>) -> Result<()> {
    let (stored, scratch) = (store.usage()?, store.scratch_usage()?);
    if json {
        return print(&format!(
            "{}\n",
            json!({"format": FORMAT, "limit": limit, "store": stored, "scratch": scratch})
        ));
    }
    let limit = limit
        .map(|limit| format!(", limited to {}", show_size(limit)))
        .unwrap_or_default();
    let heading = format!(
        "{:12}{:>11}{:>9}{:>11}{:>11}\n",
        "", "size", "files", "in use", "fetched"
    );
    print(&format!(
        "{heading}{}{}",
        table("store", &stored, &limit),
        table("scratch", &scratch, "")
    ))
}

fn table(title: &str, usage: &Usage, remark: &str) -> String {
    let row = |name: &str, share: &Share| {
        let [size, in_use, fetched] = [share.size.bytes, share.bytes_in_use, share.bytes_fetched]
            .map(|bytes| if bytes == 0 { "-".to_owned() } else { show_size(bytes) });
        format!("{name:12}{size:>11}{:>9}{in_use:>11}{fetched:>11}", share.size.files)
    };
    let parts = usage
        .parts
        .iter()
        .map(|(part, share)| row(&format!("  {part:?}").to_lowercase(), share) + "\n");
    format!(
        "{}  {}{remark}\n{}",
        row(title, &usage.total),
        printable(&usage.path),
        parts.collect::<String>()
    )
}

fn collect(store: &Store, collection: &Collection, limit: Option<u64>) -> Result<u8> {
    let days = if collection.all { 0 } else { u64::from(collection.days) };
    let (grace, unused_for) = (
        Duration::from_secs(collection.grace),
        Duration::from_secs(days * 24 * 3600),
    );
    let collected = store.collect(&Policy {
        grace,
        unused_for,
        limit,
        fetched_too: collection.fetched,
    })?;
    let show = |size: Size| format!("removed {} files ({})", size.files, show_size(size.bytes));
    let (merged, left) = (collected.merged_packs, show_size(collected.bytes_left));
    print(&format!(
        "store: {}, merged {merged} packs of results; {left} left\n",
        show(collected.removed)
    ))?;
    print(&format!("scratch: {}\n", show(store.collect_scratch(grace)?)))?;
    let Some(limit) = limit.filter(|&limit| collected.bytes_left > limit) else {
        return Ok(0);
    };
    let fetched = if collection.fetched {
        ""
    } else {
        ", or fetched (see --fetched)"
    };
    notice::say(format!(
        "still over {}: the rest is in use, or was within --grace{fetched}",
        show_size(limit)
    ));
    Ok(SOME_NOT_DONE)
}

fn verify(store: &Store) -> Result<u8> {
    let verified = store.verify_all()?;
    for path in &verified.damaged {
        print(&format!("damaged: {}\n", printable(&path.display().to_string())))?;
    }
    let (size, damaged) = (show_size(verified.bytes), verified.damaged.len());
    print(&format!(
        "checked {} files ({size}): {damaged} damaged\n",
        verified.files
    ))?;
    if damaged == 0 {
        return Ok(0);
    }
    notice::say("what was damaged is made again when needed; before going offline, run `fetch` or `bundle load` again");
    Ok(SOME_NOT_DONE)
}
