//! `proofbox agent`.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use super::flags::at_least;
use super::workspace::{AccessFlags, Outputs};
use super::{SOME_NOT_DONE, progress};
use crate::base::error::bad_input;
use crate::base::text::{file_name, one_line};
use crate::base::units::parse_seconds;
use crate::base::{cancel, notice, parallel};
use crate::dataset::{self, Draft};
use crate::grade::{Grader, Plan};
use crate::store::Store;
use crate::workspace::agent::{Agent, Assignment, Attempt};
use crate::workspace::in_turn;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// How many attempts at each instance, as for pass@k
    #[arg(long, short = 'k', default_value = "1", value_name = "N", value_parser = at_least::<usize>(1))]
    attempts: usize,
    /// Stop the agent after this long, and take its changes as they are
    #[arg(long, default_value = "3600", value_name = "SECONDS", value_parser = parse_seconds)]
    agent_timeout: f64,
    /// How many agents to run at once [default: --jobs]
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    agents: Option<usize>,
    /// Write the predictions, and leave them ungraded
    #[arg(long)]
    no_grade: bool,
    /// The agent. It gets the problem statement as its input, in $PROOFBOX_STATEMENT, and in place of {statement}
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let Arguments {
        dataset,
        command,
        access,
        outputs,
        grading,
        ..
    } = &arguments;
    let builder = grading.build.builder(store, &access.checked_mounts(&grading.build)?)?;
    let benchmark = Benchmark::load(store, dataset, grading)?;
    let (tasks, drafts) = (benchmark.tasks()?, dataset::read_drafts(store, &dataset.query())?);
    benchmark.check(store, &tasks)?;
    let (agent, program) = (
        Agent {
            command,
            timeout: arguments.agent_timeout,
            settings: access.digest()?,
        },
        Path::new(&command[0]),
    );
    let folder = outputs
        .out
        .join("agent")
        .join(file_name(&outputs.run_id))
        .join(file_name(&outputs.model_or(program)));
    let mut work = Vec::new();
    // Every first attempt before any second, so that workers do not all wait for one instance's build.
    for number in 1..=arguments.attempts {
        for (plan, draft) in tasks
            .iter()
            .zip(&drafts)
            .filter_map(|(task, draft)| Some((task.plan.as_ref().ok()?, draft)))
        {
            let assignment = assign(draft, number, &folder)?;
            agent.check(&assignment)?;
            work.push((plan, agent.finished(&assignment)?.is_some(), assignment));
        }
    }
    fs_err::create_dir_all(&folder).map_err(|error| bad_input!("{error}; choose another --out"))?;
    let mut pending: Vec<_> = work.iter().filter(|(_, is_done, _)| !is_done).collect();
    // An image's attempts go together instead, so that it is needed once.
    pending.sort_by_key(|(plan, ..)| plan.is_on_an_image().then_some(&plan.instance.id));
    if pending.len() < work.len() {
        notice::say(format!(
            "resuming: {} of {} attempts are done; another --run-id makes them all again",
            work.len() - pending.len(),
            work.len()
        ));
    }
    let (grader, count) = (
        Grader::new(&builder, &benchmark.repos, grading.manner()),
        AtomicUsize::new(0),
    );
    let attempt = |plan: &Plan, assignment| {
        agent.attempt(
            store,
            &access.blueprint(&grader, plan, &grading.build, None)?,
            assignment,
        )
    };
    parallel::try_map(
        &pending,
        arguments.agents.unwrap_or(grading.workers()),
        |(plan, _, assignment)| {
            let made = in_turn(store, plan, tasks.len(), || attempt(plan, assignment));
            cancel::check()?;
            let news = made.as_ref().map_or_else(
                |error| format!("not done: {}", one_line(&format!("{error:#}"), 2000)),
                tell,
            );
            let (count, id) = (
                count.fetch_add(1, Ordering::Relaxed) + 1,
                one_line(assignment.instance_id, 80),
            );
            progress::say(&format!(
                "[{count}/{}] {id}, attempt {}: {news}",
                pending.len(),
                assignment.number
            ));
            Ok(())
        },
    )?;

    let predictions = folder.join("predictions.jsonl");
    let written = write_predictions(
        &predictions,
        &agent,
        work.iter().map(|(.., assignment)| assignment),
        |at, made| outputs.prediction(at.instance_id, program, &made.patch, made.cost),
    )?;
    notice::say(format!("predictions and transcripts: {}", folder.display()));
    if written < work.len() {
        notice::say(format!(
            "{} attempts are not done; the same command makes them again",
            work.len() - written
        ));
    }
    let status = if written < tasks.len() * arguments.attempts {
        SOME_NOT_DONE
    } else {
        0
    };
    if arguments.no_grade || written == 0 {
        return Ok(status);
    }
    Ok(arguments
        .outputs
        .grade(store, arguments.dataset, arguments.grading, &predictions)?
        .max(status))
}

fn assign<'a>(Draft { instance, columns }: &'a Draft, number: usize, folder: &Path) -> Result<Assignment<'a>> {
    let statement = columns
        .get("problem_statement")
        .and_then(|text| text.as_str())
        .filter(|it| !it.trim().is_empty());
    let statement = statement.ok_or_else(|| {
        bad_input!(
            "{}: has no `problem_statement` for the agent; add one, or give --skips {}",
            instance.place,
            instance.id
        )
    })?;
    let folder = folder.join(file_name(&instance.id)).join(number.to_string());
    Ok(Assignment {
        instance_id: &instance.id,
        base_commit: &instance.base_commit,
        statement,
        number,
        folder,
    })
}

fn tell(attempt: &Attempt) -> String {
    let mut news = vec![
        attempt
            .reason
            .clone()
            .unwrap_or_else(|| format!("exit status {}", attempt.exit_status)),
    ];
    news.push(format!("a patch of {} lines", attempt.patch.lines().count()));
    news.extend(attempt.cost.map(|cost| format!("${cost:.2}")));
    if !attempt.refused_hosts.is_empty() {
        news.push(format!(
            "refused, for want of --allow: {}",
            attempt.refused_hosts.join(" ")
        ));
    }
    if !attempt.unreachable_hosts.is_empty() {
        news.push(format!("could not reach {}", attempt.unreachable_hosts.join(" ")));
    }
    one_line(&news.join(", "), 1000)
}

/// One at a time, so that memory does not grow with the run. Returns how many are done.
fn write_predictions<'a>(
    path: &Path,
    agent: &Agent,
    assignments: impl Iterator<Item = &'a Assignment<'a>>,
    line: impl Fn(&Assignment, &Attempt) -> String,
) -> Result<usize> {
    let mut written = 0;
    crate::base::text::replace_file_by(path, |file| {
        let mut out = BufWriter::new(file);
        for assignment in assignments {
            if let Some(attempt) = agent.finished(assignment).map_err(std::io::Error::other)? {
                out.write_all(line(assignment, &attempt).as_bytes())?;
                written += 1;
            }
        }
        out.flush()
    })?;
    Ok(written)
}
