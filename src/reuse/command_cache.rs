//! The cache of `run --cache`. Each run is recorded, and replays what it can from the last one that succeeded.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use anyhow::Result;

use super::findings::Findings;
use super::request::{Mode, Request, Scope};
use super::trace::{SIMILAR_TRACE_DIRECTORY, export, mount};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::sandbox::{Exit, Mount, Observe, Observed, Sandbox};
use crate::store::{Kind, Store};

pub struct CommandCache<'a> {
    store: &'a Store,
    key: Digest,
}

impl<'a> CommandCache<'a> {
    /// Only the checkout's name counts, since CI may put it in another place each time.
    pub fn new(store: &'a Store, rootfs: Digest, checkout: Option<&Path>, command: &[OsString]) -> Self {
        let project = checkout.and_then(Path::file_name);
        let key = Digest::of_json(&("command", env!("PROOFBOX_TRACING_CODE"), rootfs, project, command));
        Self { store, key }
    }

    /// Returns the mount that shows the last run's trace to the observer, if there is one.
    pub fn mount(&self) -> Option<Mount> {
        let layer = self.store.find_layer(Kind::SimilarBuild, self.key)?;
        Some(mount(&self.store.unpacked(layer).ok()?, SIMILAR_TRACE_DIRECTORY))
    }

    pub fn observer() -> Observe {
        Request::new(Mode::Record, Scope::Commands, Scope::Commands).to_observe()
    }

    /// Keeps the trace of a command that has succeeded. Returns false if it may have failed only for being recorded.
    pub fn finish(&self, sandbox: &mut Sandbox, exit: &Exit) -> bool {
        let mut findings = Findings::default();
        match &exit.observed {
            Some(Observed::Done(report)) => findings.add(report),
            Some(Observed::Failed(why)) => {
                notice::say(format!(
                    "the cache broke off ({why}), so the command runs again without it"
                ));
                return false;
            }
            Some(Observed::Unavailable(why)) => {
                notice::say(format!("{why}, so nothing is cached"));
                return true;
            }
            None => return true,
        }
        if let (Some(program), false) = (&findings.tracing_program, exit.status.success()) {
            notice::say(format!(
                "{program} cannot be traced, so the command runs again without the cache"
            ));
            return false;
        }
        notice::say(summary(&findings));
        // A test that failed by chance must not be replayed as failing.
        if exit.status.success()
            && let Err(error) = self.save(sandbox)
        {
            notice::say(format!("the cache cannot be saved: {error:#}"));
        }
        true
    }

    fn save(&self, sandbox: &mut Sandbox) -> Result<()> {
        let layer = self
            .store
            .add_layer(|out| export(sandbox, |trace| Ok(io::copy(trace, out).map(drop)?)))?;
        self.store.suggest_layer(Kind::SimilarBuild, self.key, layer);
        Ok(())
    }
}

/// Says what was replayed, and why the costliest of the other commands was not.
fn summary(findings: &Findings) -> String {
    let mut text = if findings.commands + findings.compiler_runs == 0 {
        "the cache had nothing to replay".to_owned()
    } else {
        let replayed = findings.describe_replayed();
        format!(
            "the cache saved {:.1} s by replaying {replayed}",
            findings.saved_seconds
        )
    };
    if let Some(miss) = findings.misses.first() {
        text += &format!("; at the greatest cost, it {}", miss.describe());
    }
    text
}
