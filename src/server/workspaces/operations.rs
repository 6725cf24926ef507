//! What each route below `/workspaces` does.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use axum::http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::bodies::{self, Run, Seconds, parse};
use super::fleet::Fleet;
use crate::rootfs::Reference;
use crate::sandbox::{Ending, Errand, Input, Session, Stream, Streams};
use crate::server::rejection::Rejection;
use crate::workspace::{self, Exec, Handle, Name, RemoteWorkspace, SessionControl, SessionRead, SessionSpec, transfer};

/// The most that one command may print. All of it is held in memory.
const MAX_OUTPUT: u64 = 16 << 20;
const ROWS: u16 = 24;
const COLUMNS: u16 = 80;

pub struct Call {
    pub method: Method,
    /// What follows `/workspaces`, still percent-encoded.
    pub path: String,
    pub body: Vec<u8>,
    pub is_draining: bool,
}

pub struct Reply {
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl From<Value> for Reply {
    fn from(json: Value) -> Self {
        Self {
            content_type: "application/json",
            body: format!("{json}\n").into_bytes(),
        }
    }
}

pub fn perform(fleet: &Fleet, call: &Call) -> Result<Reply, Rejection> {
    let parts: Vec<&str> = call.path.split('/').filter(|part| !part.is_empty()).collect();
    let route = (call.method.as_str(), &parts[..]);
    if call.is_draining && matches!(route, ("POST", [] | [_, "fork"])) {
        return Err(Rejection::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the server is draining",
        ));
    }
    Ok(match route {
        ("POST", []) => describe(&fleet.start(parse(&call.body)?)?).into(),
        ("GET", []) => {
            let running = fleet.names().into_iter().filter_map(|name| fleet.find(&name).ok());
            Value::from_iter(running.map(|workspace| describe(&workspace))).into()
        }
        ("DELETE", [name]) => done(fleet.stop(&name_in(name)?))?,
        (_, [name, rest @ ..]) => on_workspace(fleet, &fleet.find(&name_in(name)?)?, call, rest)?,
        _ => return Err(no_such_route()),
    })
}

fn on_workspace(fleet: &Fleet, workspace: &RemoteWorkspace, call: &Call, parts: &[&str]) -> Result<Reply, Rejection> {
    let body = &call.body[..];
    Ok(match (call.method.as_str(), parts) {
        ("GET", []) => describe(workspace).into(),
        ("POST", ["exec"]) => exec(workspace, &parse(body)?)?.into(),
        ("POST", ["fork"]) => describe(&fleet.fork(workspace, parse(body)?)?).into(),
        ("POST", ["snapshot"]) => {
            // A name of the client's choosing could replace an image that rows are graded on.
            let name = format!("snapshot-{}", Name::random()?);
            workspace
                .snapshot()?
                .save_as(fleet.store(), &Reference::parse(&name)?)?;
            json!({"rootfs": name}).into()
        }
        ("GET", ["diff"]) => {
            let patch = workspace::patch(workspace, None)?;
            json!({"instance_id": workspace.info().instance_id, "model_patch": patch}).into()
        }
        ("PUT", ["files", path @ ..]) => done(transfer::write_file(workspace, &path_in(path), body, 0o644))?,
        ("PUT", ["archive", path @ ..]) => done(transfer::unpack_in(workspace, body, &path_in(path)))?,
        ("GET", ["files", path @ ..]) => Reply {
            content_type: "application/octet-stream",
            body: transfer::read_file(workspace, &existing(workspace, path)?, fleet.largest_file)?,
        },
        ("GET", ["archive", path @ ..]) => {
            let path = existing(workspace, path)?;
            let mut body = Vec::new();
            workspace.errand(Errand::Pack { path, follows: true }, fleet.largest_file, &mut body)?;
            let content_type = "application/x-tar";
            Reply { content_type, body }
        }
        ("POST", ["sessions"]) => start_session(workspace, &parse(body)?)?.into(),
        ("GET", ["sessions"]) => Value::from_iter(workspace.sessions()?.iter().map(workspace::json::of_session)).into(),
        ("DELETE", ["sessions", session]) => done(workspace.remove_session(&name_in(session)?))?,
        ("POST", ["sessions", session, verb]) => on_session(workspace, &name_in(session)?, verb, body)?,
        _ => return Err(no_such_route()),
    })
}

fn on_session(workspace: &RemoteWorkspace, session: &Name, verb: &str, body: &[u8]) -> Result<Reply, Rejection> {
    let control = match verb {
        "read" => return Ok(read_session(workspace, session, parse(body)?)?.into()),
        "send" => {
            let bodies::Send { input, encoding } = parse(body)?;
            return done(workspace.send_to_session(session, &encoding.decode(&input)?));
        }
        "interrupt" => SessionControl::Interrupt,
        "close" => SessionControl::CloseInput,
        "signal" => SessionControl::Signal(parse::<bodies::Signal>(body)?.number.into()),
        "resize" => {
            let bodies::Resize { rows, columns } = parse(body)?;
            SessionControl::Resize { rows, columns }
        }
        _ => return Err(no_such_route()),
    };
    done(workspace.control_session(session, control))
}

fn describe(workspace: &RemoteWorkspace) -> Value {
    workspace::json::of_workspace(workspace.name(), &workspace.description)
}

fn done(outcome: Result<()>) -> Result<Reply, Rejection> {
    outcome?;
    Ok(json!({}).into())
}

fn no_such_route() -> Rejection {
    Rejection::new(
        StatusCode::NOT_FOUND,
        "workspaces have no such route, or not with this method",
    )
}

fn name_in(part: &str) -> Result<Name, Rejection> {
    part.parse().map_err(|why| Rejection::new(StatusCode::NOT_FOUND, why))
}

/// Returns the absolute path that the rest of a route stands for.
fn path_in(parts: &[&str]) -> PathBuf {
    let bytes = percent_decode_str(&parts.join("/")).collect();
    Path::new("/").join(OsString::from_vec(bytes))
}

fn existing(workspace: &RemoteWorkspace, parts: &[&str]) -> Result<PathBuf, Rejection> {
    let path = path_in(parts);
    match transfer::stat(workspace, &path, true)? {
        Some(_) => Ok(path),
        None => {
            let reason = format!("{}: no such file or folder", path.display());
            Err(Rejection::new(StatusCode::NOT_FOUND, reason))
        }
    }
}

#[derive(Default)]
struct Printed {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Session for Printed {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            Stream::Stdout => self.stdout.write_all(bytes),
            Stream::Stderr => self.stderr.write_all(bytes),
        }
    }
}

/// Describes the command of `run` on pipes or on a terminal, as a session would run it.
fn session_spec(workspace: &RemoteWorkspace, run: &Run, terminal_by_default: bool) -> Result<SessionSpec> {
    let mut spec = SessionSpec::new(Name::random()?, run.command(workspace)?);
    spec.timeout = run.timeout.map(|Seconds(seconds)| seconds);
    spec.command.streams = Streams::Separate;
    if run.terminal.unwrap_or(terminal_by_default) {
        spec = spec.on_terminal(ROWS, COLUMNS);
    }
    Ok(spec)
}

fn exec(workspace: &RemoteWorkspace, run: &Run) -> Result<Value> {
    let SessionSpec { command, timeout, .. } = session_spec(workspace, run, false)?;
    let input = run.encoding.decode(&run.input)?;
    let exec = Exec {
        command,
        input: Input::Bytes(&input),
        timeout,
        most_output: workspace.info().limits.output.min(MAX_OUTPUT),
    };
    let mut printed = Printed::default();
    let completion = exec.run(workspace, &mut printed)?;
    let ending = Ending::of(completion.status, &completion.report, &completion.limits);
    let mut result = workspace::json::of_ending(&ending, completion.report.exceeded_limit);
    result["stdout"] = run.encoding.encode(&printed.stdout).into();
    result["stderr"] = run.encoding.encode(&printed.stderr).into();
    Ok(result)
}

fn start_session(workspace: &RemoteWorkspace, run: &Run) -> Result<Value> {
    let input = run.encoding.decode(&run.input)?;
    let spec = session_spec(workspace, run, true)?;
    let name = spec.name.clone();
    workspace.start_session(spec)?;
    workspace.send_to_session(&name, &input)?;
    Ok(json!({"name": name}))
}

fn read_session(workspace: &RemoteWorkspace, session: &Name, read: bodies::Read) -> Result<Value> {
    let asked = SessionRead::new(read.from, read.wait.map(Duration::from), read.until);
    let output = workspace.read_session(session, asked)?;
    let mut result = workspace::json::of_session_output(&output);
    result["stdout"] = read.encoding.encode(&output.bytes_of(Stream::Stdout)).into();
    result["stderr"] = read.encoding.encode(&output.bytes_of(Stream::Stderr)).into();
    Ok(result)
}
