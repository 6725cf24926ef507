//! `proofbox convert`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::bundle::users_files::UsersFiles;
use super::exit_status::success_if;
use super::flags::LimitFlags;
use super::help::headings;
use super::workload::{DatasetFlags, GradingFlags, Workload};
use crate::author::harbor::{EnvironmentFlags, VerdictFlags, Writer};
use crate::base::error::bad_input;
use crate::base::text::file_name;
use crate::base::units::parse_seconds;
use crate::base::{cancel, cleanup, notice};
use crate::benchmark;
use crate::grade::{Plan, Task};
use crate::rootfs::Builder;
use crate::store::Store;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Write a folder of tasks for `harbor run --env proofbox.harbor:Environment`
    Harbor,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Write the tasks of this framework
    #[arg(long, value_enum, ignore_case = true)]
    format: Format,
    /// Write the tasks into this folder, which must be new or empty
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// Let an agent work on one task for this many seconds
    #[arg(long, default_value = "3600", value_name = "SECONDS", value_parser = parse_seconds)]
    agent_timeout: f64,
    /// Reward the benchmark's own decision, which a patch can earn by changing how it is tested
    #[arg(long, help_heading = headings::GRADING)]
    no_strict: bool,
    /// Skip the reference run, which grades each instance's own fix
    #[arg(long, help_heading = headings::GRADING)]
    no_reference: bool,
    /// For Multi-SWE-bench, try `patch --fuzz=5` where git does not apply a patch
    #[arg(long, help_heading = headings::GRADING)]
    fuzzy: bool,
    /// Run a candidate whose tests fail or time out up to N more times, at most 100
    #[arg(long, default_value_t, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(..=100))]
    #[arg(help_heading = headings::GRADING)]
    retries: usize,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    let Format::Harbor = arguments.format;
    let shown = arguments.out.display();
    let target = std::path::absolute(&arguments.out)?;
    let is_empty_folder = std::fs::read_dir(&target).is_ok_and(|mut entries| entries.next().is_none());
    if target.exists() && !is_empty_folder {
        return Err(bad_input!("-o {shown}: is not an empty folder; name a new one"));
    }
    let grading = GradingFlags {
        limits: arguments.limits,
        ..GradingFlags::default()
    };
    let workload = Workload::load(store, &arguments.dataset, &grading)?;
    let tasks = workload.tasks()?;
    workload.check(store, &tasks)?;
    let plans: Vec<&Plan> = tasks.iter().filter_map(|task| task.gradable_plan().ok()).collect();
    plans.iter().copied().try_for_each(check_needs_no_dockerfile)?;
    lock_packages(store, &plans)?;
    let writer = writer(arguments, &plans)?;

    // The tasks are written beside the target and renamed, so that Harbor never finds some of them only.
    let target = target.canonicalize().unwrap_or(target);
    let parent = target.parent().unwrap_or(&target);
    let _cleanup = cleanup::Pending::begin();
    let staging = fs_err::create_dir_all(parent)
        .and_then(|()| tempfile::tempdir_in(parent))
        .map_err(|error| bad_input!("{error}; choose another -o"))?;
    let rows = staging.path().join("rows.jsonl");
    let rows_file = BufWriter::new(fs_err::File::create(&rows)?);
    benchmark::write_rows(store, &arguments.dataset.query(), &workload.dataset, rows_file)?;
    let folder = staging.path().join("tasks");
    write_tasks(store, arguments, &writer, &tasks, &rows, &folder)?;
    fs_err::rename(folder, &target)?;
    notice::say(format!(
        "{} of {} instances are tasks in {shown}; give Harbor `--env proofbox.harbor:Environment`",
        plans.len(),
        tasks.len()
    ));
    Ok(success_if(plans.len() == tasks.len()))
}

/// A task does not carry a build context, so a Dockerfile must have been built under a name.
fn check_needs_no_dockerfile(plan: &Plan) -> Result<()> {
    let Some(dockerfile) = plan.rootfs.dockerfile() else {
        return Ok(());
    };
    let file = dockerfile.file.display();
    let name = match &plan.instance.image {
        Some(image) if plan.sources().is_none() => format!("{image}`"),
        _ => "NAME`, and use that name in its place".to_owned(),
    };
    Err(bad_input!(
        "{file}: a task cannot carry it; run `proofbox rootfs build {file} --name {name}"
    ))
}

/// Writes the locks that are missing, since each task would otherwise lock its own copy on another day.
fn lock_packages(store: &Store, plans: &[&Plan]) -> Result<()> {
    let builder = Builder::new(store, Default::default());
    let without_images = plans.iter().filter(|plan| plan.own_image().is_none());
    builder.missing(without_images.map(|plan| &plan.rootfs)).map(drop)
}

fn writer(arguments: &Arguments, plans: &[&Plan]) -> Result<Writer> {
    let flags = &arguments.dataset;
    let definitions = plans.iter().flat_map(|plan| plan.rootfs.users_files());
    let named = flags.recipe.iter().chain(&flags.log_parsers).cloned();
    let own = UsersFiles::new(named.chain(definitions))?;
    let mut users_files = BTreeMap::new();
    for path in &own.paths {
        users_files.insert(own.name(path)?, path.clone());
    }
    let mut environment = EnvironmentFlags {
        dialect: flags.dialect,
        repos: flags.with_absolute_paths().repos,
        recipe: flags.recipe.as_deref().map(|path| own.name(path)).transpose()?,
        log_parsers: flags.log_parsers.as_deref().map(|path| own.name(path)).transpose()?,
        rootfs: None,
        rootfs_file: None,
        images: flags.images,
        namespace: flags.namespace.clone(),
        image_tag: flags.image_tag.clone(),
    };
    match flags.rootfs.as_deref().map(Path::new) {
        Some(path) if path.exists() => environment.rootfs_file = Some(own.name(path)?),
        _ => environment.rootfs = flags.rootfs.clone(),
    }
    let limits = arguments.limits.chosen();
    let verdict = VerdictFlags {
        strict: !arguments.no_strict,
        reference: !arguments.no_reference,
        fuzzy: arguments.fuzzy,
        retries: arguments.retries,
        timeout: limits.timeout,
        memory: limits.memory,
        pids: limits.pids,
        cpus: limits.cpus,
        disk: limits.disk,
        output: limits.output,
    };
    Ok(Writer {
        environment,
        verdict,
        users_files,
        agent_timeout: arguments.agent_timeout,
    })
}

/// Writes a folder for each task that can be graded. `rows` has a line for each of `tasks`.
fn write_tasks(
    store: &Store,
    arguments: &Arguments,
    writer: &Writer,
    tasks: &[Task],
    rows: &Path,
    folder: &Path,
) -> Result<()> {
    let drafts = benchmark::read_drafts(store, &arguments.dataset.query())?;
    let rows = BufReader::new(fs_err::File::open(rows)?).lines();
    fs_err::create_dir(folder)?;
    for ((task, draft), row) in tasks.iter().zip(drafts).zip(rows) {
        cancel::check()?;
        let Ok(plan) = task.gradable_plan() else { continue };
        let place = &task.instance.place;
        let name = file_name(&task.instance.id);
        if folder.join(&name).exists() {
            return Err(bad_input!(
                "{place}: an earlier row's task is called {name} too; rename one"
            ));
        }
        let statement = Some(draft.statement.as_str()).filter(|text| !text.trim().is_empty());
        if statement.is_none() {
            notice::say(format!(
                "{place}: has no `problem_statement`, so its task tells an agent nothing"
            ));
        }
        writer.write(&folder.join(name), plan, &row?, statement)?;
    }
    Ok(())
}
