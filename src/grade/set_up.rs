//! Does once what a benchmark does to a checkout before any candidate, and stores the changes as a layer.

use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};

use super::keys::{Inputs, SetUpKey};
use super::plan::Plan;
use super::resources::Resources;
use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::base::{download, notice};
use crate::benchmark::SetUp;
use crate::sandbox::{Input, Network, Sandbox};
use crate::testlog::first_error;
use crate::tree::{self, Times};

const SCRIPT_PATH: &str = "/tmp/proofbox-set-up";

/// Returns the layer that goes on top of `inputs`, if the instance needs one. `unpack` gives the folders of their layers.
pub fn layer(
    resources: &Resources,
    plan: &Plan,
    inputs: &Inputs,
    unpack: impl FnOnce() -> Result<Vec<PathBuf>>,
) -> Result<Option<Digest>> {
    static THIS_PROCESS: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

    let Some(set_up) = plan.environment.set_up_once(plan.instance) else {
        return Ok(None);
    };
    let answer = match &set_up.request {
        Some(request) => resources.harness.ask(request)?,
        None => String::new(),
    };
    let only_for = resources.options.cold.then(|| *THIS_PROCESS);
    let key = SetUpKey::new(plan, inputs, &set_up, &answer, only_for);
    let make = |out: &mut dyn Write| {
        let _admitted = resources.admission.admit(plan)?;
        let mut spec = resources.builder.spec(unpack()?, plan.limits_for_the_base())?;
        // An installation downloads what it needs, as a build of an image does.
        let may_download = !set_up.installation.is_empty() && !download::is_forbidden();
        spec.options.network = if may_download { Network::Host } else { Network::None };
        let mut sandbox = Sandbox::create(&spec)?;
        let done = run(&mut sandbox, plan, inputs, &set_up, &answer);
        let written = done.and_then(|()| sandbox.write_layer(Times::Kept, out));
        sandbox.finish_with(written)
    };
    resources.cache().set_up(&key, make).map(Some)
}

fn run(sandbox: &mut Sandbox, plan: &Plan, inputs: &Inputs, set_up: &SetUp, answer: &str) -> Result<()> {
    let id = &plan.instance.id;
    // This returns why the script failed, if it did.
    let mut try_script = |script: &str, input: &str| -> Result<Option<String>> {
        sandbox.import(|out| Ok(tree::one_file(out, &SCRIPT_PATH[1..], script.as_bytes())?))?;
        let command = inputs
            .rootfs
            .command(["/bin/bash", SCRIPT_PATH], &plan.procedure.directory);
        let mut output = Vec::new();
        let status = sandbox
            .exec(&command, Input::Bytes(input.as_bytes()), &mut output)?
            .status;
        if status.success() {
            return Ok(None);
        }
        Ok(Some(
            first_error(&output).unwrap_or(format!("exit status {}", status.code())),
        ))
    };

    if !set_up.installation.is_empty() {
        notice::say(format!("installing {id}"));
    }
    for command in &set_up.installation {
        let Some(why) = try_script(&format!("{}{command}", set_up.prelude), "")? else {
            continue;
        };
        let failure = format!("`{}` failed: {why}", one_line(command, 80));
        // What is stored would stay incomplete, also for a later run that has a network.
        ensure!(!download::is_forbidden(), "{failure}; install it without --offline");
        notice::say(format!(
            "{id}: {failure}; the installation goes on, as the benchmark's does"
        ));
    }
    if let Some(why) = try_script(&set_up.script, answer)? {
        bail!(
            "cannot set up the checkout at {}: {why}",
            plan.procedure.directory.display()
        );
    }
    Ok(())
}
