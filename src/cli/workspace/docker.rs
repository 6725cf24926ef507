//! `proofbox workspace docker`: as much of docker's command line as mini-swe-agent uses, on workspaces.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use super::exec::How;
use super::flags::WorkspaceFlags;
use crate::base::error::bad_input;
use crate::base::text::{replace_file, shell_quote};
use crate::base::units::{parse_seconds, parse_size};
use crate::base::{cancel, notice, parallel};
use crate::cli::flags::{at_least, check_not_among, parse_bind, parse_memory, variables};
use crate::cli::{SOME_NOT_DONE, print};
use crate::dataset::{self, Instance};
use crate::sandbox::{Access, Network, check_vm, host};
use crate::store::Store;
use crate::workspace::host::Order;
use crate::workspace::{Folder, Name, in_turn};

const HEADING: &str = "#!/bin/sh\n# Written by proofbox: a stand-in for docker that starts workspaces.\n";

#[derive(clap::Args)]
pub struct Arguments {
    /// The stand-in to write; name it in MSWEA_DOCKER_EXECUTABLE
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// How many instances to build at once [default: one for every four cores]
    #[arg(long, short, value_name = "N", value_parser = at_least::<usize>(1))]
    jobs: Option<usize>,
    #[command(flatten)]
    workspace: WorkspaceFlags,
    /// What the stand-in was called with, from its own name on.
    #[arg(last = true, hide = true)]
    call: Vec<OsString>,
}

/// proofbox's stand-in for docker, which knows no more than this
#[derive(Parser)]
enum Docker {
    /// Start a workspace for the instance whose image this is
    Run(Run),
    /// Run a command in one
    Exec(Exec),
    /// End workspaces
    #[command(visible_aliases = ["rm", "kill"])]
    Stop {
        #[arg(long, short)]
        force: bool,
        #[arg(long, short)]
        time: Option<u32>,
        #[arg(required = true)]
        names: Vec<Name>,
    },
}

#[derive(clap::Args)]
struct Run {
    #[arg(long, short, required = true)]
    detach: bool,
    /// A workspace is always removed
    #[arg(long)]
    rm: bool,
    #[arg(long)]
    name: Option<Name>,
    #[arg(long, short)]
    workdir: Option<PathBuf>,
    #[arg(long, short)]
    env: Vec<OsString>,
    #[arg(long, short, value_name = "SRC:DST[:ro]")]
    volume: Vec<String>,
    #[arg(long, alias = "net", value_enum)]
    network: Option<Network>,
    #[arg(long, short, value_parser = parse_memory)]
    memory: Option<u64>,
    /// There is never any swap
    #[arg(long, value_parser = parse_size)]
    memory_swap: Option<u64>,
    #[arg(long, value_parser = parse_seconds, value_name = "N")]
    cpus: Option<f64>,
    #[arg(long, value_parser = at_least::<u64>(4))]
    pids_limit: Option<u64>,
    #[arg(long, value_parser = ["linux/amd64", "linux/x86_64"])]
    platform: Option<String>,
    #[arg(long, short, value_parser = ["root", "0", "0:0"])]
    user: Option<String>,
    image: String,
    #[arg(value_parser = ["sleep"])]
    program: String,
    #[arg(value_parser = parse_sleep)]
    life: f64,
}

#[derive(clap::Args)]
struct Exec {
    #[arg(long, short)]
    interactive: bool,
    /// A terminal is given if there is one
    #[arg(long, short)]
    tty: bool,
    #[arg(long, short)]
    workdir: Option<PathBuf>,
    #[arg(long, short)]
    env: Vec<OsString>,
    #[arg(long, short, value_parser = ["root", "0", "0:0"])]
    user: Option<String>,
    name: Name,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_sleep(text: &str) -> Result<f64, String> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];
    let (number, unit) = units
        .iter()
        .find_map(|&(letter, unit)| Some((text.strip_suffix(letter)?, unit)))
        .unwrap_or((text, 1.0));
    Ok((parse_seconds(if text.starts_with("inf") { "1e9" } else { number })? * unit).min(1e9))
}

impl Arguments {
    pub fn is_called(&self) -> bool {
        !self.call.is_empty()
    }
}

pub fn main(store: &Store, folder: &Folder, arguments: Arguments) -> Result<u8> {
    if !arguments.is_called() {
        return set_up(store, &arguments);
    }
    match Docker::parse_from(&arguments.call) {
        Docker::Run(run) => start(store, folder, &arguments.workspace, run)?,
        Docker::Exec(Exec {
            interactive,
            workdir,
            env,
            name,
            command,
            ..
        }) => {
            return How {
                workdir,
                env,
                no_input: !interactive,
                ..How::default()
            }
            .run(&folder.find(&name)?, command);
        }
        Docker::Stop { names, .. } => names
            .iter()
            .try_for_each(|name| folder.stop(name).and_then(|_| print(&format!("{name}\n"))))?,
    }
    Ok(0)
}

/// Builds beforehand, since mini-swe-agent waits only two minutes for a container.
fn set_up(
    store: &Store,
    Arguments {
        out_file,
        jobs,
        workspace,
        ..
    }: &Arguments,
) -> Result<u8> {
    check_not_among(out_file, &workspace.dataset.datasets)?;
    if std::fs::read(out_file).is_ok_and(|text| !text.starts_with(HEADING.as_bytes())) {
        return Err(bad_input!(
            "{}: is no stand-in, and would be lost; choose another -o",
            out_file.display()
        ));
    }
    let benchmark = workspace.benchmark(store)?;
    let tasks = benchmark.tasks()?;
    benchmark.check(store, &tasks)?;
    replace_file(out_file, script(store)?.as_bytes()).map_err(|error| bad_input!("{error}; choose another -o"))?;
    fs_err::set_permissions(out_file, PermissionsExt::from_mode(0o700))?;
    let plans: Vec<_> = tasks.iter().flat_map(|task| &task.plan).collect();
    let are_built = workspace.with_maker(store, &benchmark, |make| {
        parallel::try_map(&plans, jobs.unwrap_or(host::cores().div_ceil(4)), |plan| {
            let built = in_turn(store, plan, plans.len(), || make(plan));
            cancel::check()?;
            Ok(built
                .inspect_err(|error| notice::say(format!("{}: {error:#}", plan.instance.id)))
                .is_ok())
        })
    })?;
    let path = std::path::absolute(out_file)?;
    print(&format!(
        "export MSWEA_DOCKER_EXECUTABLE={}\n",
        shell_quote(&path.to_string_lossy())
    ))?;
    Ok(if are_built.contains(&false) || plans.len() < tasks.len() {
        SOME_NOT_DONE
    } else {
        0
    })
}

/// It repeats this very command line, with docker's after it.
fn script(store: &Store) -> Result<String> {
    let quote = |word: &Path| {
        word.to_str()
            .map(shell_quote)
            .ok_or_else(|| bad_input!("{word:?}: is not UTF-8"))
    };
    let words = std::env::args_os()
        .skip(1)
        .filter(|word| word != "--")
        .map(|word| quote(word.as_ref()));
    let [store, scratch] = store.places().map(quote);
    Ok(format!(
        "{HEADING}cd {} || exit 125\nPROOFBOX_STORE={} PROOFBOX_SCRATCH={} exec {} {} -- docker \"$@\"\n",
        quote(&std::env::current_dir()?)?,
        store?,
        scratch?,
        quote(&std::env::current_exe()?)?,
        words.collect::<Result<Vec<_>>>()?.join(" ")
    ))
}

fn start(store: &Store, folder: &Folder, flags: &WorkspaceFlags, run: Run) -> Result<()> {
    let name = super::free_name(folder, run.name)?;
    let volume = |text: &String| match text.strip_suffix(":ro") {
        Some(bind) => parse_bind("-v", bind, Access::ReadOnly),
        None => parse_bind("-v", text.strip_suffix(":rw").unwrap_or(text), Access::Writable),
    };
    let volumes = run.volume.iter().map(volume).collect::<Result<Vec<_>>>()?;
    let benchmark = flags.benchmark(store)?;
    let tasks = benchmark.tasks()?;
    let task = &tasks[position_of(store, flags, &benchmark.dataset.instances, &run.image)?];
    benchmark.check(store, [task])?;
    let plan = task.plan.as_ref().map_err(|why| bad_input!("{why}"))?;
    let mut blueprint = flags.with_maker(store, &benchmark, |make| make(plan))?;
    blueprint.mounts.extend(volumes);
    blueprint.mounts.sort_by(|a, b| a.target.cmp(&b.target));
    blueprint.options.network = run.network.unwrap_or(blueprint.options.network);
    if blueprint.options.backend == crate::sandbox::Backend::Vm {
        check_vm(&blueprint.options, &blueprint.mounts)?;
    }
    blueprint.about.environment.extend(variables(&run.env));
    blueprint.about.start = run.workdir;
    let limits = &mut blueprint.about.limits;
    (limits.timeout, limits.memory) = (run.life, run.memory.unwrap_or(limits.memory));
    limits.cpus = run.cpus.map_or(limits.cpus, |cpus| cpus.ceil() as usize);
    limits.pids = run.pids_limit.unwrap_or(limits.pids);
    super::start(
        store,
        &Order {
            name,
            blueprint,
            expires_after: Duration::from_secs_f64(run.life),
        },
    )
}

/// By a benchmark's rule for naming images, whatever the registry and tag, or else by a column that names it.
fn position_of(store: &Store, flags: &WorkspaceFlags, instances: &[Instance], image: &str) -> Result<usize> {
    let last = image.rsplit('/').next().unwrap_or(image).to_lowercase();
    let untagged = last
        .split(':')
        .next()
        .unwrap_or_default()
        .trim_start_matches("sweb.eval.x86_64.")
        .replace("_1776_", "__");
    let is_named = |instance: &Instance| {
        instance.image.as_deref() == Some(image)
            || instance.id.eq_ignore_ascii_case(&untagged)
            || instance.pull_id().replace('/', "_m_").eq_ignore_ascii_case(&last)
    };
    if let Some(position) = instances.iter().position(is_named) {
        return Ok(position);
    }
    let names_it = |draft: &dataset::Draft| {
        ["image_name", "docker_image"]
            .iter()
            .any(|column| draft.columns.get(*column).is_some_and(|name| name == image))
    };
    let position = dataset::read_drafts(store, &flags.dataset.query())?
        .iter()
        .position(names_it);
    position.ok_or_else(|| bad_input!("{image} is the image of no instance that this stand-in was written for"))
}
