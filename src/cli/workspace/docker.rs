//! `proofbox workspace docker`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use super::exec::ExecFlags;
use super::flags::WorkspaceFlags;
use super::start;
use crate::base::error::bad_input;
use crate::base::text::shell_quote;
use crate::base::{cancel, notice, parallel};
use crate::cli::exit_status::success_if;
use crate::cli::flags::{at_least, check_not_among, parse_bind, variables};
use crate::cli::stdout::print;
use crate::docker;
use crate::sandbox::{Backend, check_vm, host};
use crate::store::Store;
use crate::workspace::{Registry, StartRequest, releasing_image};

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

impl Arguments {
    pub fn is_called_as_docker(&self) -> bool {
        !self.call.is_empty()
    }
}

pub fn main(store: &Store, registry: &Registry, arguments: &Arguments) -> Result<u8> {
    if !arguments.is_called_as_docker() {
        return set_up(store, arguments);
    }
    match docker::Command::parse_from(&arguments.call) {
        docker::Command::Run(run) => start_workspace(store, registry, &arguments.workspace, run)?,
        docker::Command::Exec(exec) => {
            let flags = ExecFlags {
                common: super::CommandFlags {
                    workdir: exec.workdir,
                    env: exec.env.into(),
                    ..Default::default()
                },
                no_input: !exec.interactive,
                ..ExecFlags::default()
            };
            return flags.run(&registry.find(&exec.name)?, exec.command);
        }
        docker::Command::Stop(stop) => {
            for name in stop.names {
                registry.stop(&name)?;
                print(&format!("{name}\n"))?;
            }
        }
    }
    Ok(0)
}

/// Writes the stand-in. Builds every instance too, since mini-swe-agent waits only two minutes for a container.
fn set_up(store: &Store, arguments: &Arguments) -> Result<u8> {
    let Arguments {
        out_file, workspace, ..
    } = arguments;
    check_not_among(out_file, &workspace.dataset.datasets)?;
    docker::check_replaceable(out_file)?;
    let workload = workspace.workload(store)?;
    let tasks = workload.tasks()?;
    workload.check(store, &tasks)?;
    let own_arguments: Vec<OsString> = std::env::args_os().skip(1).filter(|word| word != "--").collect();
    docker::write_launcher(out_file, store, &own_arguments)?;

    let plans: Vec<_> = tasks.iter().filter_map(|task| task.plan.as_ref().ok()).collect();
    let jobs = arguments.jobs.unwrap_or(host::cores().div_ceil(4));
    let are_built = workspace.with_spec_builder(store, &workload, |build_spec| {
        parallel::try_map(&plans, jobs, |plan| {
            let built = releasing_image(store, plan, plans.len(), || build_spec(plan));
            cancel::check()?;
            if let Err(error) = &built {
                notice::say(format!("{}: {error:#}", plan.instance.id));
            }
            Ok(built.is_ok())
        })
    })?;
    let path = shell_quote(&std::path::absolute(out_file)?.to_string_lossy());
    print(&format!("export MSWEA_DOCKER_EXECUTABLE={path}\n"))?;
    Ok(success_if(!are_built.contains(&false) && plans.len() == tasks.len()))
}

fn start_workspace(store: &Store, registry: &Registry, flags: &WorkspaceFlags, run: docker::Run) -> Result<()> {
    let name = registry.free_name(run.name.clone())?;
    let volumes = run.volumes().map(|(bind, access)| parse_bind("-v", bind, access));
    let volumes = volumes.collect::<Result<Vec<_>>>()?;
    let workload = flags.workload(store)?;
    let tasks = workload.tasks()?;
    let position = docker::find_instance(store, &flags.dataset.query(), &workload.dataset.instances, &run.image)?;
    let task = &tasks[position];
    workload.check(store, [task])?;
    let plan = task.plan.as_ref().map_err(|why| bad_input!("{why}"))?;

    let mut spec = flags.with_spec_builder(store, &workload, |build_spec| build_spec(plan))?;
    spec.mounts.extend(volumes);
    spec.mounts.sort_by(|a, b| a.target.cmp(&b.target));
    spec.options.network = run.network.unwrap_or(spec.options.network);
    if spec.options.backend == Backend::Vm {
        check_vm(&spec.options, &spec.mounts)?;
    }
    spec.info.environment.extend(variables(&run.env));
    spec.info.limits = run.limits(spec.info.limits);
    spec.info.workdir = run.workdir;
    let request = StartRequest {
        name,
        spec,
        expires_after: Duration::from_secs_f64(run.seconds),
        owner: None,
    };
    start::launch(store, &request)
}
