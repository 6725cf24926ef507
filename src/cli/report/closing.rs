//! The final reports and the summary that end a run.

use std::path::PathBuf;

use anyhow::Result;

use super::context::Context;
use crate::base::notice;
use crate::base::text::file_name;
use crate::batch::Shard;
use crate::cli::progress;
use crate::cli::stdout::print;
use crate::report::{Soundness, Tally, closing_table};

/// Writes the final reports, unless this is one shard of several, and says how the run went.
pub fn conclude(context: &Context, tally: &Tally, shard: Option<Shard>, is_stdout_taken: bool) -> Result<()> {
    let shard = shard.filter(|shard| shard.of > 1);
    let reports = match shard {
        Some(_) => Vec::new(),
        None => write_reports(context, tally)?,
    };
    let table = if context.is_check {
        Soundness::of(tally).table()
    } else {
        closing_table(tally)
    };
    if is_stdout_taken {
        progress::say(table.trim_end());
    } else {
        print(&table)?;
    }

    for path in reports {
        notice::say(format!("report: {}", path.display()));
    }
    if let Some(shard) = shard {
        notice::say(format!(
            "shard {shard} is done; when all are, `proofbox report` merges them"
        ));
    } else if tally.superseded() > 0 {
        notice::say(
            "a report counts a model's last candidate for each instance, as SWE-bench does; the journal has them all",
        );
    }
    let run_directory = context.layout.run_directory();
    if run_directory.exists() {
        notice::say(format!("logs and journal: {}", run_directory.display()));
    }
    report_audits(tally);
    Ok(())
}

/// Writes the benchmark's final reports, or the file of `--check`, and returns their paths.
fn write_reports(context: &Context, tally: &Tally) -> Result<Vec<PathBuf>> {
    let layout = &context.layout;
    if !context.is_check {
        return Ok(layout.write_final_reports(&context.roster, tally)?);
    }
    let name = format!("check.{}.json", file_name(&layout.run_id));
    let path = layout.report_directory().join(name);
    Soundness::of(tally).write(&path)?;
    Ok(vec![path])
}

fn report_audits(tally: &Tally) {
    let differed = tally.audits_differed;
    let audited = tally.audits_agreed + differed;
    if differed > 0 {
        notice::say(format!(
            "AUDIT FAILED: {differed} of {audited} results changed when graded again without reuse, and are flagged audit_mismatch. \
             Unless those tests are flaky, reuse is at fault: grade with --cold, and please report it"
        ));
    } else if audited > 0 {
        notice::say(format!(
            "audit: all {audited} results were the same when graded again without reuse"
        ));
    }
}
