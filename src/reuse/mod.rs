//! What the observer does inside a sandbox: it records the commands of a base build in a trace, replays them for
//! candidates, and watches what a candidate's processes do. docs/how-it-works/reuse.md explains why replaying is safe.
//!
//! The observer follows the build with ptrace, so no flag, variable or program of the build is changed. When reuse
//! cannot be shown to be safe, the command runs.

mod clock;
mod command_cache;
mod compilations;
mod context;
mod descriptors;
mod file_state;
mod findings;
mod follower;
mod hasher;
mod invocation;
mod misses;
mod process_state;
mod program;
mod record;
mod replay;
mod request;
mod trace;
mod watch;

use anyhow::Result;

pub use self::command_cache::CommandCache;
pub use self::compilations::database as compilation_database;
pub use self::findings::Findings;
pub use self::misses::Miss;
pub use self::request::{Mode, Request, Scope, TESTS_BEGIN};
pub use self::trace::{DIRECTORY, SIMILAR_TRACE_DIRECTORY, export, mount};
pub use self::watch::{Output, Processes, Runs, WatchOptions, is_build_script};
use crate::sandbox::observer::Tracer;

/// Runs the sandbox's observer for a serialised [`Request`], and returns its serialised [`Findings`].
pub fn observe(request: &str, tracer: &mut Tracer) -> Result<String> {
    let mut request: Request = serde_json::from_str(request)?;
    if matches!(request.mode, Mode::Record | Mode::Replay) && !clock::files_keep_our_time() {
        tracing::debug!("new files do not get this machine's exact time, so only compilers are reused");
        request.scope = request.scope.min(Scope::Compilers);
        request.in_tests = request.in_tests.min(Scope::Compilers);
    }
    let findings = match request.mode {
        Mode::Record => record::run(tracer, &request)?,
        Mode::ListCompilations => Findings {
            compilations: compilations::run(tracer)?,
            ..Findings::default()
        },
        Mode::Replay | Mode::Watch => follower::run(tracer, request)?,
    };
    Ok(serde_json::to_string(&findings)?)
}
