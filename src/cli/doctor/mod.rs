//! `proofbox doctor`: says what this host allows, by trying each part of a sandbox's start-up by itself.

mod check;
mod host;
mod start_up;

use anyhow::Result;
use serde_json::json;

use self::check::{Check, Health};
use super::exit_status::success_if;
use super::stdout::print;
use crate::base::cancel;
use crate::base::text::printable;
use crate::store::Store;

const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let mut checks = vec![host::architecture(), host::kernel()];
    checks.extend(start_up::check(store));
    checks.extend(host::resources(store));
    // After an interruption no sandbox starts, which says nothing about the host.
    cancel::check()?;
    let can_grade = checks.iter().all(|check| check.status != Health::Failed);
    if arguments.json {
        let summary = json!({"format": FORMAT, "ok": can_grade, "checks": checks});
        print(&format!("{summary}\n"))?;
    } else {
        print(&checks.iter().map(as_text).collect::<String>())?;
    }
    Ok(success_if(can_grade))
}

/// Returns a line for the finding, with the cure indented beneath it.
fn as_text(check: &Check) -> String {
    let status = match check.status {
        Health::Ok => "ok",
        Health::Weaker => "weaker",
        Health::Failed => "FAILED",
    };
    let mut text = format!("{status:8}{:14}{}\n", check.name, check.detail);
    for line in check.cure.iter().flat_map(|cure| cure.lines()) {
        text += format!("{:22}{line}", "").trim_end();
        text.push('\n');
    }
    printable(&text)
}
