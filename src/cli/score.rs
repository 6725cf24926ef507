//! `proofbox score`, and what `serve` has in common with it.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGPIPE, SIGTERM};
use tokio::sync::mpsc;

use super::SOME_NOT_DONE;
use super::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use super::flags::at_least;
use crate::base::units::parse_size;
use crate::base::{cancel, notice};
use crate::batch::stream::{self, Answer, Backlog, Line, Parser, Reply, Room};
use crate::grade::Grader;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// How many candidates may be owed a record at once
    #[arg(long, default_value_t = 1024, value_name = "N", value_parser = at_least::<usize>(1))]
    queue: usize,
    /// The longest candidate, as JSON
    #[arg(long, default_value = "16M", value_name = "SIZE", value_parser = parse_size)]
    max_line: u64,
    #[command(flatten)]
    grading: GradingFlags,
}

/// The way in for candidates.
pub struct Intake {
    pub parser: Parser,
    pub room: Room,
    pub backlog: Arc<Backlog>,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    with_intake(store, &arguments, |intake| {
        let (reply, answers) = mpsc::unbounded_channel();
        let (reading, was_cut_off) = (intake.clone(), Arc::new(AtomicBool::new(false)));
        let cut_off = was_cut_off.clone();
        // Neither is waited for: after Ctrl-C, the reader may never get another line.
        std::thread::spawn(move || {
            if let Err(error) = read(&reading, &reply) {
                notice::say(format!("error: cannot read standard input: {error}"));
                cut_off.store(true, Ordering::SeqCst);
            }
            reading.room.close();
        });
        std::thread::spawn(move || write(answers));
        intake.room.wait_until_closed_and_empty();
        let has_failed = was_cut_off.load(Ordering::SeqCst) || intake.backlog.status().tally.has_failures();
        Ok(if has_failed { SOME_NOT_DONE } else { 0 })
    })
}

/// Checks the dataset, and grades what `feed` takes in until it returns.
pub fn with_intake(store: &Store, arguments: &Arguments, feed: impl FnOnce(Arc<Intake>) -> Result<u8>) -> Result<u8> {
    let Arguments {
        dataset,
        queue,
        max_line,
        grading,
    } = arguments;
    let benchmark = Arc::new(Benchmark::load(store, dataset, grading)?);
    let tasks = benchmark.tasks()?;
    benchmark.check(store, &tasks)?;
    let builder = grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &benchmark.repos, grading.manner());
    let (rows, room) = (benchmark.clone(), Room::new(*queue));
    let parser = Parser::new(Box::new(move |name| rows.dataset.position(name)), *max_line);
    let status = stream::grade(&grader, tasks, grading.workers(), !grading.cold, &room, |backlog| {
        let status = feed(Arc::new(Intake {
            parser,
            room: room.clone(),
            backlog: backlog.clone(),
        }))?;
        cancel::check()?;
        // An instance may still be in preparation for candidates that were cancelled.
        cancel::request(SIGTERM);
        anyhow::Ok(status)
    })??;
    // The store still has to be looked after.
    cancel::withdraw();
    Ok(status)
}

fn read(intake: &Intake, reply: &Reply) -> io::Result<()> {
    for line in intake.parser.read(io::stdin().lock()) {
        match line? {
            Line::Cancel(id) => drop(intake.backlog.cancel(&id)),
            Line::Entry(entry) => match intake.room.wait_for_seat(entry.bytes) {
                Some(seat) => intake.backlog.add(*entry, seat, reply),
                None => break,
            },
        }
    }
    Ok(())
}

/// Records are all that this command makes, so work stops when they cannot be written.
fn write(mut answers: mpsc::UnboundedReceiver<Answer>) {
    while let Some(answer) = answers.blocking_recv() {
        if let Err(error) = io::stdout().write_all(answer.line.as_bytes()) {
            notice::say_once(format!("error: cannot write to standard output: {error}"));
            cancel::request(SIGPIPE);
        }
    }
}
