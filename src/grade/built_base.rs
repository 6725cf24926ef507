//! Builds an instance's base without its test patch, for people and agents to work on.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::keys::{BuiltBaseKey, HiddenPathsKey, Inputs};
use super::plan::Plan;
use super::prepare;
use super::resources::Resources;
use crate::base::digest::Digest;
use crate::base::notice;
use crate::benchmark::Instance;
use crate::environment::{Job, Procedure, Steps, commands};
use crate::reuse::{self, Mode};
use crate::rootfs::Built;
use crate::sandbox::{Input, Limits, Sandbox, host};
use crate::source;
use crate::tree::Times;

/// A project that has this file of its own keeps it.
const WRITE_COMPILE_COMMANDS: &str = "ls compile_commands.json &> /dev/null || cat > compile_commands.json";

pub struct BuiltBase {
    /// Its last layer hides whatever an image holds of the fix.
    pub rootfs: Built,
    /// This layer holds only the checkout, at `directory`.
    pub checkout: Digest,
    pub directory: PathBuf,
}

/// A build that fails leaves what it had done by then.
pub fn make(resources: &Resources, plan: &Plan) -> Result<BuiltBase> {
    let inputs = prepare::inputs(resources, plan)?;
    let mut located = plan.procedure.clone();
    if let Some(nested) = prepare::find_nested_checkout(resources.store(), plan, &inputs)? {
        located.directory = nested;
    }
    let steps = plan.environment.workspace_steps(&located);
    let key = BuiltBaseKey::new(plan, &inputs, steps.as_ref());
    let checkout = resources.cache().built_base(&key, |out| {
        let id = &plan.instance.id;
        notice::say(format!("building the base of {id}"));
        if steps.is_none() {
            notice::say(format!(
                "{id}: its script cannot build without the hidden tests, so it is not run"
            ));
        }
        let without_tests = Instance {
            test_patch: String::new(),
            ..plan.instance.clone()
        };
        let steps = steps.clone().unwrap_or_else(Steps::none);
        let mut procedure = Procedure::new(&without_tests, steps, plan.procedure.parser.clone());
        procedure.keep_going = located.keep_going;
        procedure.directory.clone_from(&located.directory);
        build_and_export(resources, plan, &procedure, &inputs, out)
    })?;

    let mut rootfs = inputs.rootfs;
    // An installation may have put files outside the checkout.
    rootfs.layers.extend(inputs.set_up);
    let hidden = plan.environment.hidden_paths(&located);
    if !hidden.is_empty() {
        rootfs
            .layers
            .push(resources.cache().hiding_layer(&HiddenPathsKey(&hidden))?);
    }
    Ok(BuiltBase {
        rootfs,
        checkout,
        directory: located.directory,
    })
}

fn build_and_export(
    resources: &Resources,
    plan: &Plan,
    procedure: &Procedure,
    inputs: &Inputs,
    out: &mut dyn io::Write,
) -> Result<()> {
    // A tight limit that was meant for an agent must not leave everyone a half-built tree.
    let limits = Limits {
        memory: plan.limits.memory.max(Limits::default().memory),
        ..plan.limits_for_the_base()
    };
    let spec = resources
        .builder
        .spec(prepare::unpack(resources.store(), inputs)?, limits)?;
    let _admitted = resources.admission.admit(plan, limits.memory)?;
    let history = match plan.sources() {
        Some(sources) => source::earlier_files(resources.store(), resources.repos, sources)?,
        None => None,
    };
    let parallel = procedure.in_parallel(limits.cpus);
    let observer = Some(Mode::ListCompilations);
    let mut job = Job::new(Sandbox::create(&spec)?, procedure, &inputs.rootfs, observer);
    let exported = build(&mut job, plan, parallel.as_ref(), history).and_then(|()| {
        let copy = |archive: &mut dyn io::Read| Ok(io::copy(archive, out).map(drop)?);
        job.sandbox
            .export(Path::new("/"), &procedure.directory, Times::Kept, copy)
    });
    job.sandbox.finish_with(exported)
}

/// `history` is a git pack with the files of earlier commits. `parallel` is a faster form of the job's procedure.
fn build<'a>(
    job: &mut Job<'a>,
    plan: &Plan,
    parallel: Option<&'a Procedure<'a>>,
    history: Option<Vec<u8>>,
) -> Result<()> {
    let oom_kills_before = host::oom_kills();
    plan.environment.hide_later_history(job)?;
    if let Some(pack) = history {
        let command = job
            .rootfs
            .command(["git", "index-pack", "--stdin"], &job.procedure.directory);
        let exit = job.sandbox.exec(&command, Input::Bytes(&pack), &mut Vec::new())?;
        ensure!(
            exit.status.success(),
            "git cannot take in the history of {}",
            plan.instance.repo
        );
    }

    let serial = job.procedure;
    job.procedure = parallel.unwrap_or(serial);
    plan.environment.build_base(job)?;
    if parallel.is_some() && job.progress.failed_build.take().is_some() {
        // Some makefiles are right only when their rules run in order.
        job.procedure = serial;
        plan.environment.build_base(job)?;
    }
    if let Some(step) = &job.progress.failed_build {
        // The tree would be stored part-built for good.
        ensure!(
            host::oom_kills() == oom_kills_before,
            "the build failed as the host ran out of memory"
        );
        notice::say(format!(
            "{}: `{}` fails on the base, which is left part-built",
            plan.instance.id, step.command
        ));
    }
    if let Some(database) = reuse::compilation_database(std::mem::take(&mut job.findings.compilations)) {
        job.run_checked(WRITE_COMPILE_COMMANDS, &database)?;
    }
    commands::ignore_built_files(job)
}
