//! The runs that candidates are judged beside: that of the instance's own fix, and that of the base.

use anyhow::{Result, ensure};

use super::keys::Subject;
use super::runs::{Reuse, Run, Runner};
use crate::base::notice;
use crate::base::text::one_line;
use crate::dataset::Patch;
use crate::environment::is_install;
use crate::sandbox::Network;
use crate::verdict::{Baseline, Evidence};

/// A fix that does not resolve in this many tries marks its instance as broken in this environment.
const MAX_TRIES: usize = 3;

/// Returns the reference run, which is made when it is first needed. Returns `None` if there is to be none.
///
/// `first_try` is a run of the fix that the caller happens to have.
pub fn reference<'r>(runner: &'r Runner, first_try: Option<&Run>) -> Result<Option<&'r Baseline>> {
    if runner.resources.options.no_reference || runner.plan.instance.expected.is_open {
        return Ok(None);
    }
    let Some(fix) = runner.plan.instance.fix() else {
        notice::say_once(
            "some rows have no fix of their own, so they get no reference run: \
             a fault of such an instance, or a test that ends early, may go unnoticed",
        );
        return Ok(None);
    };
    let make = || match stored(runner)? {
        Some(baseline) => Ok(baseline),
        None => run_the_fix(runner, fix, first_try),
    };
    runner.task.reference.get_or_make(make).map(Some)
}

fn stored(runner: &Runner) -> Result<Option<Baseline>> {
    if runner.resources.options.cold {
        return Ok(None);
    }
    let evidence = match runner.resources.cache().reference(&runner.reference_key()?) {
        Some(evidence) => Some(evidence),
        None => runner.cached(&Subject::Reference)?.map(|run| run.evidence),
    };
    let Some(mut evidence) = evidence else {
        return Ok(None);
    };
    let verdict = runner.judge(&mut evidence)?;
    Ok(Some(Baseline { evidence, verdict }))
}

fn run_the_fix(runner: &Runner, fix: &Patch, first_try: Option<&Run>) -> Result<Baseline> {
    let bytes = fix.bytes()?;
    // The last try replays nothing, so that no fault in reuse can mark an instance as broken.
    let try_once = |number| {
        let reuse = if number == MAX_TRIES {
            Reuse::Nothing
        } else {
            Reuse::Commands
        };
        runner.run(Subject::Reference, &runner.plan.procedure, &bytes, reuse, &|| Ok(None))
    };
    let mut run = match first_try {
        Some(run) => run.clone(),
        None => try_once(1)?,
    };
    for number in 2..=MAX_TRIES {
        // Another run would not mend a parser.
        if !run.verdict.is_resolved() && run.verdict.fault.is_none() {
            run = try_once(number)?;
        }
    }
    if !runner.resources.options.cold {
        if run.verdict.is_resolved() {
            runner
                .resources
                .cache()
                .add_reference(&runner.reference_key()?, &run.evidence);
        } else {
            runner.store(&run)?;
        }
    }
    Ok(baseline(run))
}

/// Returns the run with no patch, in which everything is built.
pub fn base_run<'r>(runner: &'r Runner) -> Result<&'r Baseline> {
    runner.task.base_run.get_or_make(|| {
        let is_cached = !runner.resources.options.cold;
        let reuse = if is_cached { Reuse::Evidence } else { Reuse::Nothing };
        let run = runner.run(Subject::Base, &runner.plan.procedure, b"", reuse, &|| Ok(None))?;
        if is_cached {
            runner.store(&run)?;
        }
        Ok(baseline(run))
    })
}

/// Returns the run with no patch, or fails if that broke off before it could show how the base builds and tests.
///
/// A limit that is broken during the tests does show something, since the bug may be a hang or a leak.
pub fn conclusive_base_run<'r>(runner: &'r Runner) -> Result<&'r Baseline> {
    let base = base_run(runner)?;
    let reason = &base.verdict.reason;
    ensure!(
        base.verdict.fault.is_none(),
        "a run with no patch is needed to judge this one, and has no result: {reason}"
    );
    ensure!(
        base.evidence.exceeded_limit.is_none() || base.evidence.progress.test.is_some(),
        "a run with no patch is needed to judge this one, and broke a limit before its tests: {reason}"
    );
    Ok(base)
}

fn baseline(run: Run) -> Baseline {
    Baseline {
        evidence: run.evidence,
        verdict: run.verdict,
    }
}

/// Says why a reference run that did not resolve leaves failing candidates without a verdict.
pub fn describe_failure(runner: &Runner, reference: &Baseline) -> String {
    let verdict = &reference.verdict;
    let mut reason = format!("the instance's own fix is {} here: {}", verdict.outcome, verdict.reason);
    if let Some(line) = missing_command(&reference.evidence.logs.output)
        && !reason.contains(&line)
    {
        reason += &format!("; the log says \"{line}\"");
    }
    reason + network_advice(runner, &reference.evidence)
}

/// Returns a cure for a failed build that may have wanted the network, as the official harnesses give it.
pub fn network_advice(runner: &Runner, evidence: &Evidence) -> &'static str {
    let is_offline = runner.resources.builder.options.network == Network::None;
    let may_need_it = |command: &str| is_install(command) || runner.plan.own_image().is_some();
    match &evidence.progress.failed_build {
        Some(step) if is_offline && may_need_it(&step.command) => "; if it needs the network, grade it with --net host",
        _ => "",
    }
}

/// Returns the last line in which a shell or make says that a program is missing. `configure` prints earlier ones in passing.
fn missing_command(log: &[u8]) -> Option<String> {
    let tells = |line: &&[u8]| line.ends_with(b"command not found") || line.ends_with(b": not found");
    let line = log.rsplit(|&byte| byte == b'\n').find(tells)?;
    Some(one_line(&String::from_utf8_lossy(line), 200))
}
