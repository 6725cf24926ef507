//! `proofbox score`.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::SIGPIPE;
use tokio::sync::mpsc;

use super::exit_status::success_if;
use super::scoring::ScoringFlags;
use crate::base::{cancel, notice};
use crate::batch::stream::{Answer, AnswerSender, Intake, Line};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    scoring: ScoringFlags,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let input_failed = Arc::new(AtomicBool::new(false));
    let statistics = arguments.scoring.grade(store, |intake, _, _| {
        let (sender, answers) = mpsc::unbounded_channel();
        // Neither thread is joined, since after Ctrl-C the reader may never get another line.
        spawn_reader(intake.clone(), sender, input_failed.clone());
        std::thread::spawn(move || write_results(answers));
        intake.capacity.wait_until_closed_and_empty();
        Ok(())
    })?;
    Ok(success_if(
        !input_failed.load(Ordering::SeqCst) && !statistics.has_failures(),
    ))
}

fn spawn_reader(intake: Arc<Intake>, sender: AnswerSender, input_failed: Arc<AtomicBool>) {
    std::thread::spawn(move || {
        if let Err(error) = read_candidates(&intake, &sender) {
            notice::say(format!("error: cannot read standard input: {error}"));
            input_failed.store(true, Ordering::SeqCst);
        }
        intake.capacity.close();
    });
}

fn read_candidates(intake: &Intake, sender: &AnswerSender) -> io::Result<()> {
    for line in intake.parser.read(io::stdin().lock()) {
        match line? {
            Line::Cancel(which) => {
                intake.backlog.cancel(&which);
            }
            Line::Request(request) => match intake.capacity.acquire(request.bytes) {
                Some(permit) => intake.backlog.add(*request, permit, sender),
                None => break,
            },
        }
    }
    Ok(())
}

/// Prints each result. They are all that this command is for, so work stops when they cannot be written.
fn write_results(mut answers: mpsc::UnboundedReceiver<Answer>) {
    while let Some(answer) = answers.blocking_recv() {
        if let Err(error) = io::stdout().write_all(answer.line.as_bytes()) {
            notice::say_once(format!("error: cannot write to standard output: {error}"));
            cancel::request(SIGPIPE);
        }
    }
}
