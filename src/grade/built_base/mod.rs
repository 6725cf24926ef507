//! An instance's base, built without its test patch, for people and agents to work on.

use std::io;
use std::path::Path;

use anyhow::{Result, ensure};

use super::image::carried;
use super::job::Job;
use super::prepare::patient_limits;
use super::{Grader, Plan, Steps, Trades};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::dataset::Instance;
use crate::rootfs::Built;
use crate::sandbox::{Input, Limits, Sandbox, Spec, host};
use crate::source;
use crate::store::Kind;
use crate::tree::{self, Times};

/// Raise it when a change alters what the layer holds.
const REVISION: u32 = 2;

/// The fix and the hidden tests, in an image of Multi-SWE-bench.
const CARRIED_PATCHES: [&str; 2] = ["/home/fix.patch", "/home/test.patch"];

pub struct BuiltBase {
    /// On an image, with a last layer that hides its own checkout and patches.
    pub rootfs: Built,
    /// Holds the checkout alone, at the plan's directory.
    pub checkout: Digest,
}

impl Grader<'_> {
    /// Made once and stored. A build that fails leaves what it had done by then.
    pub fn built_base(&self, plan: &Plan) -> Result<BuiltBase> {
        let (store, inputs) = (self.builder.store, self.inputs(plan)?);
        let instance = Instance {
            test_patch: String::new(),
            ..plan.instance.clone()
        };
        let steps = match &plan.steps {
            // The benchmark has built it, and the script would only install it again.
            Steps::Script(_) if plan.is_on_an_image() => Some(Steps::Commands {
                build: Vec::new(),
                test: String::new(),
            }),
            Steps::Commands { build, .. } => Some(Steps::Commands {
                build: build.clone(),
                test: String::new(),
            }),
            Steps::Script(script) => without_patch(script, &plan.instance.test_patch).map(Steps::Script),
        };
        let key = Digest::of_json(&(
            "built base",
            REVISION,
            inputs.rootfs.digest(),
            inputs.sources,
            &plan.directory,
            &steps,
        ));
        let checkout = store.layer(Kind::Build, key, |out| {
            notice::say(format!("building the base of {}", instance.id));
            let steps = steps.unwrap_or_else(|| {
                notice::say(format!(
                    "{}: its script cannot build without the hidden tests, so it is not run",
                    instance.id
                ));
                Steps::Commands {
                    build: Vec::new(),
                    test: String::new(),
                }
            });
            let (test_files, test_build, trades) = (Vec::new(), Vec::new(), Trades::default());
            let plan = Plan {
                instance: &instance,
                steps,
                test_files,
                test_build,
                trades,
                ..plan.clone()
            };
            let layers = inputs.unpack(store)?;
            let spec = self.builder.spec(layers, base_limits(&plan))?;
            let _admitted = self.admission.admit(&plan, false)?;
            let history = match plan.is_on_an_image() {
                true => None,
                false => source::earlier_files(store, self.repos, plan.sources())?,
            };
            build(&spec, &plan, &inputs.rootfs, history, out)
        })?;
        let mut rootfs = inputs.rootfs;
        if plan.is_on_an_image() {
            let carried = CARRIED_PATCHES.into_iter().filter(|_| plan.carries_scripts());
            let hidden: Vec<&Path> = carried.map(Path::new).chain([plan.directory.as_path()]).collect();
            let key = Digest::of_json(&("hidden", &hidden));
            rootfs
                .0
                .push(store.layer(Kind::Build, key, |out| Ok(tree::whiteouts(out, &hidden)?))?);
        }
        Ok(BuiltBase { rootfs, checkout })
    }
}

/// A tight limit that was meant for an agent must not leave everyone a half-built tree.
fn base_limits(plan: &Plan) -> Limits {
    Limits {
        memory: plan.limits.memory.max(Limits::default().memory),
        ..patient_limits(plan)
    }
}

fn build(spec: &Spec, plan: &Plan, rootfs: &Built, history: Option<Vec<u8>>, out: &mut dyn io::Write) -> Result<()> {
    let oom_kills_before = host::oom_kills();
    let hurried = plan.in_parallel(spec.limits.cpus);
    let mut job = Job::new(Sandbox::create(spec)?, hurried.as_ref().unwrap_or(plan), None).on(rootfs);
    let mut built = if plan.is_on_an_image() {
        job.housekeep(include_str!("forget.sh"))
    } else {
        Ok(())
    };
    if let Some(pack) = history {
        let command = rootfs.command(["git", "index-pack", "--stdin"], &plan.directory);
        built = job
            .sandbox
            .exec(&command, Input::Bytes(&pack), &mut Vec::new())
            .and_then(|exit| {
                ensure!(
                    exit.status.success(),
                    "git cannot take in the history of {}",
                    plan.instance.repo
                );
                Ok(())
            });
    }
    built = built.and_then(|()| {
        if plan.carries_scripts() {
            carried::build_base(&mut job)
        } else {
            job.build_base()
        }
    });
    if built.is_ok() && hurried.is_some() && job.progress.failed_build.take().is_some() {
        // Some makefiles are right only in order.
        job.plan = plan;
        built = job.build_base();
    }
    if let Some(step) = &job.progress.failed_build {
        // It would be stored part-built for good.
        ensure!(
            host::oom_kills() == oom_kills_before,
            "the build failed as the host ran out of memory"
        );
        notice::say(format!(
            "{}: `{}` fails on the base, which is left part-built",
            plan.instance.id, step.command
        ));
    }
    let tidied = built.and_then(|()| job.housekeep(include_str!("tidy.sh")));
    let copy = |archive: &mut dyn io::Read| Ok(io::copy(archive, out).map(drop)?);
    let exported = tidied.and_then(|()| job.sandbox.export(Path::new("/"), &plan.directory, Times::Kept, copy));
    job.sandbox.finish_with(exported)
}

/// The script up to its tests, less the here-document that applies `patch`. `None` if it gets its tests some other way.
fn without_patch(script: &str, patch: &str) -> Option<String> {
    let start = script.find(super::TESTS_START)?;
    let start = script[..start].rfind('\n').map_or(0, |at| at + 1);
    let (mut kept, mut lines, mut was_found) = (String::new(), script[..start].lines(), patch.trim().is_empty());
    while let Some(line) = lines.next() {
        match line
            .split_once("<<")
            .filter(|(command, _)| command.starts_with("git apply"))
        {
            Some((_, word)) => {
                let end = word.split_whitespace().next()?.trim_matches(['\'', '"']);
                was_found |= lines.find(|line| *line == end).is_some();
            }
            None => kept += &format!("{line}\n"),
        }
    }
    was_found.then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_builds_only_if_its_test_patch_can_be_taken_out() {
        let script = |middle: &str| format!("cd /x\n{middle}\nmake\n: '{}'\nmake check\n", crate::grade::TESTS_START);
        let applied = script("git apply -v - <<'EOF_1'\n+secret\nEOF\nEOF_1");
        assert_eq!(without_patch(&applied, "+secret").as_deref(), Some("cd /x\nmake\n"));
        assert_eq!(
            without_patch(&script("echo c2VjcmV0 | base64 -d > test"), "+secret"),
            None
        );
    }
}
