//! `proofbox prompts`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::flags::at_least;
use super::stdout::print;
use super::workload::DatasetFlags;
use crate::author::prompts::{Prompter, Recall, Source};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::benchmark;
use crate::dataset::RowWriter;
use crate::source::{CommitFiles, Repos};
use crate::store::Store;

/// This is the smallest of the three limits in SWE-bench's paper.
const BM25_TOKENS: usize = 13_000;
const ROWS_BETWEEN_NOTICES: usize = 100;
/// The flags of a dataset that choose how it is built, which no prompt depends on.
const UNUSED_FLAGS: [&str; 7] = [
    "dialect",
    "log_parsers",
    "rootfs",
    "recipe",
    "images",
    "namespace",
    "image_tag",
];

#[derive(clap::Args)]
#[command(mut_args(|flag| {
    let is_unused = UNUSED_FLAGS.contains(&flag.get_id().as_str());
    if is_unused { flag.hide(true) } else { flag }
}))]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Choose which files of the base commit a prompt shows
    #[arg(long, value_enum, ignore_case = true)]
    source: Source,
    /// Leave out files that would take a prompt past N tokens [default: 13000 for bm25; no limit for oracle]
    ///
    /// Tokens are counted with cl100k_base. Neither a file nor the problem statement is ever cut.
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    max_tokens: Option<usize>,
    /// Write the rows with their prompts to this file
    ///
    /// The format is JSON Lines, unless the name ends in .json or .parquet.
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// Print the closing figures as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let flags = &arguments.dataset;
    let max_tokens = match arguments.source {
        Source::Oracle => arguments.max_tokens.unwrap_or(usize::MAX),
        Source::Bm25 => arguments.max_tokens.unwrap_or(BM25_TOKENS),
    };
    flags.check_output(&arguments.out_file)?;
    let mut out = RowWriter::create(&arguments.out_file)?;
    let repos = Repos::new(flags.repos.clone())?;
    let rows = benchmark::read_drafts_with_rows(store, &flags.query())?;
    let mut prompter = Prompter::new(arguments.source, max_tokens);
    let mut commits = Vec::new();
    for (draft, _) in &rows {
        prompter.check(draft)?;
        let instance = &draft.instance;
        let commit = CommitFiles::open(store, &repos, &instance.repo, &instance.base_commit);
        commits.push(commit.map_err(|error| bad_input!("{}: {error:#}", instance.place))?);
    }

    let total = rows.len();
    let mut shares = Vec::new();
    for (done, ((draft, mut row), commit)) in rows.into_iter().zip(commits).enumerate() {
        if done > 0 && done % ROWS_BETWEEN_NOTICES == 0 {
            notice::say(format!("{done} of {total} prompts"));
        }
        let prompt = prompter.prompt(&draft, &commit)?;
        let id = draft.instance.id;
        if prompt.tokens > max_tokens {
            notice::say(format!(
                "{id}: takes {} tokens with no file, which is over the limit",
                prompt.tokens
            ));
        }
        shares.extend(prompt.recall);
        row.entry("instance_id").or_insert(id.into());
        row.insert("text".into(), prompt.text.into());
        row.insert("text_files".into(), prompt.files.into());
        row.insert("text_tokens".into(), prompt.tokens.into());
        out.add(row)?;
    }
    out.finish()?;

    let recall = Recall::of(&shares);
    if arguments.json {
        let figures = json!({"format": 1, "source": arguments.source, "prompts": total, "recall": recall});
        print(&format!("{figures}\n"))?;
        return Ok(0);
    }
    print(&format!("wrote {total} prompts to {}\n", arguments.out_file.display()))?;
    if let Some(Recall { rows, mean, all, any }) = recall {
        let [mean, all, any] = [mean, all, any].map(|share| format!("{:.1}%", 100.0 * share));
        print(&format!(
            "recall of the oracle's files over {rows} rows: mean {mean}, all {all}, any {any}\n"
        ))?;
    }
    Ok(0)
}
