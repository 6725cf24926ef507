//! Does once what a benchmark does to a checkout before any candidate, and stores the changes as a layer.

use std::io::Write;
use std::sync::LazyLock;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::keys::{Inputs, SetUpKey};
use super::plan::Plan;
use super::resources::Resources;
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::{one_line, shell_quote};
use crate::benchmark::SetUp;
use crate::rootfs::{CommandStep, SCRIPT_PATH};
use crate::sandbox::{Input, Network, Sandbox};

/// No layer records this folder.
const FAILURES_PATH: &str = "/dev/pipes/failures";

/// Returns the layer that goes on top of `inputs`, if the instance needs one. Unless it `may_run`, that must be stored.
pub fn layer(resources: &Resources, plan: &Plan, inputs: &Inputs, may_run: bool) -> Result<Option<Digest>> {
    static THIS_PROCESS: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

    let Some(set_up) = plan.environment.set_up_once(plan.instance) else {
        return Ok(None);
    };
    let answer = match &set_up.request {
        Some(request) => resources.harness.ask(request)?,
        None => String::new(),
    };
    let script = script(&set_up, &answer);
    let mut key = SetUpKey::new(plan, inputs, &script, resources.options.cold.then(|| *THIS_PROCESS));
    if let Some(layer) = resources.cache().find_set_up(&key) {
        return Ok(Some(layer));
    }

    let mut network = Network::None;
    if !set_up.installation.is_empty() {
        network = resources.builder.network_for_steps();
        key.lacked_a_network = network == Network::None;
    }
    if !may_run {
        let stored = resources.cache().find_set_up(&key);
        return stored.context("its set-up is not stored").map(Some);
    }
    let make = |out: &mut dyn Write| {
        let _admitted = resources.admission.admit(plan, plan.limits.memory)?;
        if !set_up.installation.is_empty() {
            notice::say(format!("installing {}", plan.instance.id));
        }
        let mut base = inputs.rootfs.clone();
        base.layers.extend(inputs.sources);
        let step = CommandStep {
            base: &base,
            command: base.command(["/bin/bash", SCRIPT_PATH], &plan.procedure.directory),
            script: Some(&script),
            mounts: Vec::new(),
            network,
        };
        let afterwards = |sandbox: &mut Sandbox| report_failures(sandbox, plan, inputs);
        let done = resources.builder.run_step(step, out, afterwards);
        done.with_context(|| format!("cannot set up the checkout at {}", plan.procedure.directory.display()))
    };
    resources.cache().set_up(&key, make).map(Some)
}

fn script(set_up: &SetUp, answer: &str) -> String {
    let mut script = format!(
        "failures={FAILURES_PATH}\nprelude={}\nanswer={}\n{}",
        shell_quote(set_up.prelude),
        shell_quote(answer),
        include_str!("set_up.sh")
    );
    for command in &set_up.installation {
        script += &format!("run_step {}\n", shell_quote(command));
    }
    script + &set_up.script
}

fn report_failures(sandbox: &mut Sandbox, plan: &Plan, inputs: &Inputs) {
    let command = inputs.rootfs.command(["cat", FAILURES_PATH], "/");
    let mut failures = Vec::new();
    let exit = sandbox.exec(&command, Input::Nothing, &mut failures);
    if !exit.is_ok_and(|exit| exit.status.success()) {
        return;
    }
    for failure in String::from_utf8_lossy(&failures).lines() {
        notice::say(format!(
            "{}: {}; the installation went on, as the benchmark's does",
            plan.instance.id,
            one_line(failure, 300)
        ));
    }
}
