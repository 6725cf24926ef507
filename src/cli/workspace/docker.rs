//! `proofbox workspace docker`: writes a `docker` script that starts a built instance when given its image's name.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::flags::WorkspaceFlags;
use crate::base::text::shell_quote;
use crate::base::{cancel, notice, parallel};
use crate::cli::docker::dataset::Dataset;
use crate::cli::docker::dispatch::run_command_line;
use crate::cli::exit_status::success_if;
use crate::cli::flags::at_least;
use crate::cli::stdout::print;
use crate::docker;
use crate::sandbox::host;
use crate::store::Store;
use crate::workspace::releasing_image;

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the script to this file
    ///
    /// Put it on PATH as `docker`, or name it in MSWEA_DOCKER_EXECUTABLE for mini-swe-agent.
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// Build this many instances at once [default: one for every four cores]
    #[arg(long, short, value_name = "N", value_parser = at_least::<usize>(1))]
    jobs: Option<usize>,
    #[command(flatten)]
    workspace: WorkspaceFlags,
    /// The caller's working directory. The script has since moved to where `workspace docker` was run.
    #[arg(long, hide = true)]
    called_in: Option<PathBuf>,
    /// What the script was called with, from its own name on.
    #[arg(last = true, hide = true)]
    call: Vec<OsString>,
}

impl Arguments {
    pub fn is_called_as_docker(&self) -> bool {
        !self.call.is_empty()
    }
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    let Some((_, words)) = arguments.call.split_first() else {
        return set_up(store, arguments);
    };
    let dataset = Dataset {
        flags: &arguments.workspace,
        directory: std::env::current_dir()?,
    };
    if let Some(directory) = &arguments.called_in {
        // If it has gone, a relative path must lead nowhere rather than into the dataset's directory.
        let _ = std::env::set_current_dir(directory).or_else(|_| std::env::set_current_dir("/proc"));
    }
    run_command_line(store, arguments.workspace.options(), Some(dataset), words)
}

/// Writes the script. Builds every instance too, since mini-swe-agent waits only two minutes for a container.
fn set_up(store: &Store, arguments: &Arguments) -> Result<u8> {
    let Arguments {
        out_file, workspace, ..
    } = arguments;
    workspace.dataset.check_output(out_file)?;
    docker::check_replaceable(out_file)?;
    let workload = workspace.workload(store)?;
    let tasks = workload.tasks()?;
    workload.check(store, &tasks)?;
    let process_arguments: Vec<OsString> = std::env::args_os().skip(1).filter(|word| word != "--").collect();
    docker::write_launcher(out_file, store, &process_arguments)?;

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
