//! `proofbox logs`.

use std::io::{IsTerminal, Write};

use anyhow::{Result, anyhow};

use super::print;
use super::report::RunFlags;
use crate::base::error::bad_input;
use crate::base::text::{one_line, printable};
use crate::batch::journal::{self, Manifest};
use crate::grade::Record;
use crate::report::SavedLogs;
use crate::testlog::plain_text;

const MOST_LISTED: usize = 10;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("candidate").required(true).multiple(true))]
pub struct Arguments {
    #[command(flatten)]
    run: RunFlags,
    /// The candidate's position in the input, from 0
    #[arg(long, value_name = "N", group = "candidate")]
    index: Option<usize>,
    /// The candidate's own `id`
    #[arg(long, group = "candidate")]
    id: Option<String>,
    /// The candidate's instance
    #[arg(long, short, value_name = "ID", group = "candidate")]
    instance: Option<String>,
    /// The candidate's model_name_or_path
    #[arg(long, value_name = "NAME", group = "candidate")]
    model: Option<String>,
    /// Which file: test_output.txt, run_instance.log, patch.diff, eval.sh or attempt-N.txt
    #[arg(long, default_value = "test_output.txt", value_name = "NAME")]
    file: String,
}

impl Arguments {
    fn selects(&self, record: &Record) -> bool {
        let id = || {
            record
                .id
                .as_ref()
                .map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned))
        };
        self.index.is_none_or(|index| index == record.index)
            && (self.id.is_none() || self.id == id())
            && self
                .instance
                .as_ref()
                .is_none_or(|instance| *instance == record.instance_id)
            && self
                .model
                .as_ref()
                .is_none_or(|model| *model == record.model_name_or_path)
    }
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let (mut found, mut count) = (Vec::new(), 0);
    for directory in arguments.run.locate()?.1 {
        // Of the run that was started last, finished or not.
        let manifests = Manifest::all_in(&directory)?;
        let input = manifests.last().map(|manifest| manifest.assignment.input);
        let is_current = |writer: &String| {
            input.is_none()
                || manifests
                    .iter()
                    .any(|it| it.writer == *writer && Some(it.assignment.input) == input)
        };
        let writers: Vec<String> = journal::writers(&directory).into_iter().filter(is_current).collect();
        journal::read(&directory, &writers, |writer, record| {
            count += usize::from(arguments.selects(&record));
            if arguments.selects(&record) && count <= MOST_LISTED {
                found.push((directory.clone(), writer.to_owned(), record));
            }
            Ok(())
        })?;
    }
    let [(directory, writer, record)] = &found[..] else {
        let line = |(_, _, it): &(_, _, Record)| {
            let names = one_line(&format!("{} {}", it.instance_id, it.model_name_or_path), 120);
            format!("\n  --index {}: {names} {}", it.index, it.verdict.outcome)
        };
        return Err(bad_input!(
            "{count} results fit; choose one{}",
            found.iter().map(line).collect::<String>()
        ));
    };
    let log = SavedLogs::default().read(directory, writer, record, &arguments.file)?;
    let log = log.ok_or_else(|| {
        anyhow!(
            "{} of #{} was not kept; see eval's --logs",
            arguments.file,
            record.index
        )
    })?;
    // Code under test wrote it, and must not drive a terminal.
    if std::io::stdout().is_terminal() {
        print(&printable(&plain_text(&log).replace("\r\n", "\n")))?;
    } else if let Err(error) = std::io::stdout().write_all(&log)
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }
    Ok(0)
}
