//! `proofbox validate`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::exit_status::SOME_NOT_DONE;
use super::flags::{BuildFlags, LimitFlags, at_least};
use super::help::{headings, reworded};
use super::progress::Progress;
use super::stdout::print;
use super::workload::{DatasetFlags, GradingFlags, report_ungradable};
use crate::author::validate::{Concluder, Finding, Ground, Output, Subject, Trials};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::{file_name, one_line, replace_file};
use crate::benchmark::{self, Dialect, Draft, Outcome};
use crate::grade::{Choices, GradeOptions, Grader};
use crate::report::aligned;
use crate::source::Repos;
use crate::store::Store;
use crate::testlog::TestStatus;
use crate::verdict::Verdict;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Unit {
    /// List the tests that the recipe's parser finds
    Test,
    /// List the recipe's finer cases too, which only proofbox can grade
    Case,
}

#[derive(clap::Args)]
#[command(mut_arg("dialect", |flag| {
    reworded(flag, "Write this benchmark's format, and follow its rules [default: the first row's]").visible_alias("format")
}))]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Write the sound rows to this file
    ///
    /// The format is JSON Lines, unless the name ends in .json or .parquet. For swe-bench-5, a name with none of these
    /// formats' endings gets a folder of tasks.
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// Repeat each of the three test runs N times to find flaky tests, at most 100
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100))]
    repeats: usize,
    /// Choose what the lists of tests name [default: case if the recipe's cases are `listed`, or else test]
    #[arg(long, value_enum, ignore_case = true)]
    unit: Option<Unit>,
    /// Write the logs and the journal into this folder
    #[arg(long, default_value = ".", value_name = "DIR")]
    #[arg(help_heading = headings::OUTPUT)]
    out: PathBuf,
    /// Print what became of each row as a line of JSON, instead of the table
    #[arg(long, help_heading = headings::OUTPUT)]
    json: bool,
    #[command(flatten)]
    running: RunningFlags,
}

// These are the flags of grading that make sense for a validation. clap would show a doc comment as help.
#[derive(clap::Args)]
struct RunningFlags {
    /// Run this many jobs at once [default: one for each core]
    #[arg(long, short, value_name = "N", value_parser = at_least::<usize>(1))]
    jobs: Option<usize>,
    /// Build from scratch for every run, and reuse nothing
    #[arg(long)]
    cold: bool,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    build: BuildFlags,
}

impl From<RunningFlags> for GradingFlags {
    fn from(flags: RunningFlags) -> Self {
        Self {
            jobs: flags.jobs,
            cold: flags.cold,
            limits: flags.limits,
            build: flags.build,
            ..Self::default()
        }
    }
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let grading = GradingFlags::from(arguments.running);
    let flags = &arguments.dataset;
    let out_file = &arguments.out_file;
    flags.check_output(out_file)?;
    let drafts = benchmark::read_drafts(store, &flags.query())?;
    let mut choices = flags.choices(&grading, drafts.iter().map(|draft| &draft.instance))?;
    let dialect = flags.dialect.unwrap_or(drafts[0].instance.dialect);
    check_dialects(&drafts, dialect)?;
    let repos = Repos::new(flags.repos.clone())?;
    let by_case = arguments.unit.map(|unit| unit == Unit::Case);
    let mut subjects = Vec::new();
    for draft in drafts {
        subjects.push(Subject::new(draft, dialect, by_case, &mut choices)?);
    }
    check_subjects(store, &repos, &subjects, &choices)?;
    // This only tries the path. The output is made at the end, so that a killed run leaves nothing half-written.
    drop(Output::create(out_file, dialect)?);

    let builder = grading.build.builder(store, &[])?;
    let options = GradeOptions {
        is_checking: true,
        ..grading.options()
    };
    let grader = Grader::new(&builder, &repos, options);
    let name = file_name(&out_file.file_name().unwrap_or_default().to_string_lossy());
    let directory = arguments.out.join("logs/validation").join(name);
    let workers = grading.workers();
    let trials = Trials {
        grader: &grader,
        repos: &repos,
        directory: &directory,
        repeats: arguments.repeats,
        workers,
        rootfs: flags.rootfs.as_deref(),
    };
    let mut ledger = trials.begin(&subjects, &choices)?;
    let mut progress = Progress::start(ledger.work_left().most, 0, workers);
    trials.run(&mut subjects, &mut choices, &mut ledger, &mut |result, left| {
        let summary = format!("{}: {}", result.model_name_or_path, summary(&result.verdict));
        progress.finished_as(result, &summary, left);
    })?;
    drop(progress);

    let mut output = Output::create(out_file, dialect)?;
    let mut concluder = Concluder::new(&builder, &repos, &choices);
    let mut findings = Vec::new();
    for (subject, row) in subjects.iter().zip(&ledger.rows) {
        findings.push(concluder.conclude(subject, row, &mut output)?);
    }
    if findings.iter().any(|finding| finding.kept) || !out_file.exists() {
        output.finish()?;
    } else {
        notice::say(format!("no row is kept, so {} stays as it was", out_file.display()));
    }
    let lines: String = findings.iter().map(|finding| format!("{}\n", json!(finding))).collect();
    replace_file(&directory.join("findings.jsonl"), lines.as_bytes())?;
    if arguments.json {
        print(&lines)?;
    } else {
        print(&table(&findings, out_file, &directory))?;
    }
    if findings.iter().any(|finding| finding.ground == Some(Ground::Undecided)) {
        notice::say("some rows are undecided; once the cause is gone, the same command runs only what is missing");
        return Ok(SOME_NOT_DONE);
    }
    ledger.journal.finish()?;
    Ok(0)
}

fn check_dialects(drafts: &[Draft], format: Dialect) -> Result<()> {
    let mut instances = drafts.iter().map(|draft| &draft.instance);
    if let Some(instance) = instances.find(|instance| !instance.rules().rows_can_be_written) {
        return Err(bad_input!(
            "{}: is a row of {}, whose lists cannot be derived anew; try it with `proofbox eval --check`",
            instance.place,
            instance.dialect.name()
        ));
    }
    if !format.rules().rows_can_be_written {
        return Err(bad_input!(
            "rows of {} cannot be written; choose another --format",
            format.name()
        ));
    }
    Ok(())
}

/// Reports every fault of the rows that can be found before work starts.
fn check_subjects(store: &Store, repos: &Repos, subjects: &[Subject], choices: &Choices) -> Result<()> {
    let mut tasks = Vec::new();
    for subject in subjects {
        // Both of a row's tasks have the same sources.
        let [task, _] = subject.tasks(choices)?;
        if let Ok(plan) = &task.plan {
            plan.check_sources(store, repos)?;
        }
        tasks.push(task);
    }
    report_ungradable(&Vec::from_iter(&tasks))
}

/// Returns the counts of passed and failed tests, or the outcome if the tests did not run to their end.
pub fn summary(verdict: &Verdict) -> String {
    if !matches!(verdict.outcome, Outcome::Resolved | Outcome::TestsFailed) {
        return verdict.outcome.to_string();
    }
    let count = |wanted| verdict.tests.values().filter(|status| **status == wanted).count();
    format!(
        "{} passed, {} failed",
        count(TestStatus::Passed),
        count(TestStatus::Failed)
    )
}

fn table(findings: &[Finding], out_file: &Path, directory: &Path) -> String {
    let mut rows = vec![["instance", "result", "why"].map(String::from).to_vec()];
    for finding in findings {
        let result = match &finding.ground {
            Some(ground) => json!(ground).as_str().unwrap_or_default().to_owned(),
            None => "kept".to_owned(),
        };
        rows.push(vec![
            one_line(finding.instance_id, 50),
            result,
            one_line(&finding.reason, 160),
        ]);
    }
    let kept = findings.iter().filter(|finding| finding.kept).count();
    format!(
        "{}\nkept {kept} of {} in {}; logs are in {}\n",
        aligned(&rows),
        findings.len(),
        out_file.display(),
        directory.display()
    )
}
