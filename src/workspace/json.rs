//! What the command line and the HTTP API say of workspaces, as JSON.

use serde_json::{Value, json};

use super::name::Name;
use super::protocol::Description;
use super::session::{SessionEnd, SessionOutput, SessionState};
use crate::base::units::rounded;
use crate::sandbox::{Ending, Limit};

const FORMAT: u32 = 1;

pub fn of_workspace(name: &Name, workspace: &Description) -> Value {
    let info = &workspace.info;
    json!({
        "format": FORMAT,
        "name": name,
        "instance_id": info.instance_id,
        "rootfs": info.rootfs,
        "directory": info.start_directory().to_string_lossy(),
        "user": info.user,
        "entrypoint": info.settings.entrypoint,
        "cmd": info.settings.cmd,
        "labels": info.labels,
        "pid": workspace.pid,
        "seconds": {
            "age": rounded(workspace.age.as_secs_f64()),
            "idle": rounded(workspace.idle_for.as_secs_f64()),
            "expires_in": rounded(workspace.expires_in().as_secs_f64()),
        },
        "isolation": workspace.isolation,
    })
}

/// Says how a command ended. `limit` is the one that it broke, if it broke any.
pub fn of_ending(ending: &Ending, limit: Option<Limit>) -> Value {
    json!({
        "format": FORMAT,
        "outcome": ending.outcome,
        "exit_status": ending.exit_status,
        "reason": ending.reason,
        "limit": limit,
    })
}

fn of_session_end(end: &SessionEnd) -> Value {
    of_ending(
        &Ending::of(end.status, &end.report, &end.limits),
        end.report.exceeded_limit,
    )
}

pub fn of_session(session: &SessionState) -> Value {
    let command: Vec<_> = session.argv.iter().map(|word| word.to_string_lossy()).collect();
    json!({
        "format": FORMAT,
        "name": session.name,
        "command": command,
        "end": session.end.as_ref().map(of_session_end),
    })
}

/// Describes a read of a session, without its bytes.
pub fn of_session_output(output: &SessionOutput) -> Value {
    json!({
        "format": FORMAT,
        "next": output.next,
        "dropped": output.dropped,
        "matched": output.matched,
        "end": output.end.as_ref().map(of_session_end),
    })
}
