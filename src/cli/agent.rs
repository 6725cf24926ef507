//! `proofbox agent`.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::exit_status::success_if;
use super::flags::at_least;
use super::progress;
use super::workload::{DatasetFlags, GradingFlags, Workload};
use super::workspace::{AccessFlags, OutputFlags, prediction};
use crate::base::error::bad_input;
use crate::base::text::{file_name, one_line, replace_file_by};
use crate::base::units::parse_seconds;
use crate::base::{cancel, notice, parallel};
use crate::benchmark::{self, Draft};
use crate::grade::{Grader, Plan, Task};
use crate::store::Store;
use crate::workspace::agent::{Agent, Assignment, Attempt};
use crate::workspace::releasing_image;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Make this many attempts at each instance, as for pass@k
    #[arg(long, short = 'k', default_value = "1", value_name = "N", value_parser = at_least::<usize>(1))]
    attempts: usize,
    /// Stop the agent after this many seconds, and take its changes as they are
    #[arg(long, default_value = "3600", value_name = "SECONDS", value_parser = parse_seconds)]
    agent_timeout: f64,
    /// Run this many agents at once [default: as many as --jobs]
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    agents: Option<usize>,
    /// Write the predictions, and leave them ungraded
    #[arg(long)]
    no_grade: bool,
    /// Run this command as the agent, in the instance's checkout
    ///
    /// It gets the problem statement on standard input, in the file that $PROOFBOX_STATEMENT names, and in place of
    /// `{statement}` in its arguments.
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    outputs: OutputFlags,
    #[command(flatten)]
    grading: GradingFlags,
}

/// One attempt that the command line asks for.
struct Job<'a> {
    plan: &'a Plan<'a>,
    assignment: Assignment<'a>,
    is_done: bool,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let Arguments {
        dataset,
        access,
        outputs,
        grading,
        ..
    } = &arguments;
    let builder = grading.build.builder(store, &access.checked_mounts(&grading.build)?)?;
    let workload = Workload::load(store, dataset, grading)?;
    let tasks = workload.tasks()?;
    let rows = benchmark::read_drafts(store, &dataset.query())?;
    workload.check(store, &tasks)?;
    let agent = Agent {
        command: &arguments.command,
        timeout: arguments.agent_timeout,
        settings: access.digest()?,
    };
    let model = outputs.model_or(Path::new(&arguments.command[0]));
    let folder = outputs
        .out
        .join("agent")
        .join(file_name(&outputs.run_id))
        .join(file_name(&model));
    let jobs = list_jobs(&agent, &tasks, &rows, arguments.attempts, &folder)?;
    fs_err::create_dir_all(&folder).map_err(|error| bad_input!("{error}; choose another --out"))?;

    let grader = Grader::new(&builder, &workload.repos, grading.options());
    run_pending(&jobs, arguments.agents.unwrap_or(grading.workers()), |job| {
        releasing_image(store, job.plan, tasks.len(), || {
            let spec = access.spec(&grader, job.plan, &grading.build, None)?;
            agent.attempt(store, &spec, &job.assignment)
        })
    })?;

    let predictions = folder.join("predictions.jsonl");
    let written = write_predictions(&predictions, &agent, &jobs, &model)?;
    notice::say(format!("predictions and transcripts: {}", folder.display()));
    if written < jobs.len() {
        notice::say(format!(
            "{} attempts are not done; the same command makes them again",
            jobs.len() - written
        ));
    }
    let status = success_if(written == tasks.len() * arguments.attempts);
    if arguments.no_grade || written == 0 {
        return Ok(status);
    }
    let grading_status = arguments
        .outputs
        .grade(store, arguments.dataset, arguments.grading, &predictions)?;
    Ok(status.max(grading_status))
}

/// Lists every first attempt before any second, so that workers do not all wait for one instance's build.
fn list_jobs<'a>(
    agent: &Agent,
    tasks: &'a [Task],
    rows: &'a [Draft],
    attempts: usize,
    folder: &Path,
) -> Result<Vec<Job<'a>>> {
    let mut jobs = Vec::new();
    for number in 1..=attempts {
        for (task, row) in tasks.iter().zip(rows) {
            let Ok(plan) = &task.plan else { continue };
            let assignment = Assignment::new(row, number, folder)?;
            agent.check(&assignment)?;
            let is_done = agent.finished(&assignment)?.is_some();
            jobs.push(Job {
                plan,
                assignment,
                is_done,
            });
        }
    }
    Ok(jobs)
}

/// Makes the attempts that are not done, and prints a line about each. One that fails does not stop the others.
fn run_pending(jobs: &[Job], threads: usize, attempt: impl Fn(&Job) -> Result<Attempt> + Sync) -> Result<()> {
    let mut pending: Vec<&Job> = jobs.iter().filter(|job| !job.is_done).collect();
    // The attempts on one image go together, so that it is needed only once.
    pending.sort_by_key(|job| match job.plan.own_image() {
        Some(_) => job.plan.instance.id.as_str(),
        // The sort is stable, so these jobs come first and keep their order.
        None => "",
    });
    if pending.len() < jobs.len() {
        notice::say(format!(
            "resuming: {} of {} attempts are done; another --run-id makes them all again",
            jobs.len() - pending.len(),
            jobs.len()
        ));
    }
    let finished = AtomicUsize::new(0);
    parallel::try_map(&pending, threads, |job| {
        let made = attempt(job);
        cancel::check()?;
        let summary = match made {
            Ok(attempt) => summarise(&attempt),
            Err(error) => format!("not done: {}", one_line(&format!("{error:#}"), 2000)),
        };
        let count = finished.fetch_add(1, Ordering::Relaxed) + 1;
        let id = one_line(job.assignment.instance_id, 80);
        progress::say(&format!(
            "[{count}/{}] {id}, attempt {}: {summary}",
            pending.len(),
            job.assignment.number
        ));
        Ok(())
    })?;
    Ok(())
}

fn summarise(attempt: &Attempt) -> String {
    let ending = match &attempt.reason {
        Some(reason) => reason.clone(),
        None => format!("exit status {}", attempt.exit_status),
    };
    let mut parts = vec![ending, format!("a patch of {} lines", attempt.patch.lines().count())];
    if let Some(cost) = attempt.cost {
        parts.push(format!("${cost:.2}"));
    }
    if !attempt.refused_hosts.is_empty() {
        parts.push(format!(
            "refused, for want of --allow: {}",
            attempt.refused_hosts.join(" ")
        ));
    }
    if !attempt.unreachable_hosts.is_empty() {
        parts.push(format!("could not reach {}", attempt.unreachable_hosts.join(" ")));
    }
    one_line(&parts.join(", "), 1000)
}

/// Writes a prediction for each finished attempt, and counts them. Only one patch at a time is in memory.
fn write_predictions(path: &Path, agent: &Agent, jobs: &[Job], model: &str) -> Result<usize> {
    let mut written = 0;
    replace_file_by(path, |file| {
        let mut out = BufWriter::new(file);
        for Job { assignment, .. } in jobs {
            if let Some(attempt) = agent.finished(assignment).map_err(std::io::Error::other)? {
                let mut line = prediction(assignment.instance_id, model, &attempt.patch);
                if let Some(cost) = attempt.cost {
                    line["cost"] = cost.into();
                }
                line["transcript"] = assignment.relative_transcript().into();
                writeln!(out, "{line}")?;
                written += 1;
            }
        }
        out.flush()
    })?;
    Ok(written)
}
