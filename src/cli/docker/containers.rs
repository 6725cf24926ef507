//! The commands of `docker` that act on existing containers.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::attach::write_chunks;
use super::engine::{Engine, for_each, report};
use crate::base::notice;
use crate::base::units::show_size;
use crate::cli::stdout::print;
use crate::cli::workspace::copy::report_left_out;
use crate::docker::command_line::containers::{Copy, Kill, Logs, Port, Remove, Several, Stop};
use crate::docker::describe::container::HOST_ADDRESS;
use crate::docker::{Container, DockerError, copy, daemon_error};
use crate::sandbox::Stream;

/// Does `action` to each container, and prints its name as it was given.
pub fn act_on(engine: &Engine, flags: &Several, action: impl Fn(&Container) -> Result<()>) -> Result<u8> {
    for_each(&flags.names, |name| {
        action(&engine.container(name)?)?;
        print(&format!("{name}\n"))
    })
}

pub fn stop(engine: &Engine, flags: &Stop) -> Result<u8> {
    act_on(engine, &flags.containers, |container| {
        let seconds = flags.timeout.unwrap_or(container.record.stop_timeout);
        let limit = u64::try_from(seconds).ok().map(Duration::from_secs);
        container.stop(flags.signal.unwrap_or(container.record.stop_signal), limit)
    })
}

pub fn kill(engine: &Engine, flags: &Kill) -> Result<u8> {
    act_on(engine, &flags.containers, |container| container.kill(flags.signal))
}

pub fn wait(engine: &Engine, flags: &Several) -> Result<u8> {
    for_each(&flags.names, |name| match engine.container(name)?.wait(None)? {
        Some(end) => print(&format!("{}\n", end.code)),
        None => unreachable!("without a limit, only the end ends the wait"),
    })
}

pub fn remove(engine: &Engine, flags: &Remove) -> Result<u8> {
    for_each(&flags.containers.names, |name| {
        let Some(container) = Container::find(engine.registry, name)? else {
            let error = DockerError::NoSuchContainer(name.to_owned()).into();
            if !flags.force {
                return Err(error);
            }
            report(&error);
            return Ok(());
        };
        if container.state.end().is_none() && !flags.force {
            return Err(daemon_error!(
                "cannot remove container {name:?}: container is {}: stop the container before removing or force remove",
                container.state.name()
            ));
        }
        container.remove()?;
        print(&format!("{name}\n"))
    })
}

pub fn port(engine: &Engine, flags: &Port) -> Result<u8> {
    let mut text = String::new();
    for (inside, on_host) in engine.container(&flags.container)?.ports() {
        match flags.port {
            None => text += &format!("{inside}/tcp -> {HOST_ADDRESS}:{on_host}\n"),
            Some(wanted) if wanted == inside => text += &format!("{HOST_ADDRESS}:{on_host}\n"),
            Some(_) => {}
        }
    }
    if let Some(port) = flags.port
        && text.is_empty()
    {
        bail!("no public port '{port}/tcp' published for {}", flags.container);
    }
    print(&text).map(|()| 0)
}

pub fn logs(engine: &Engine, flags: &Logs) -> Result<u8> {
    let container = engine.container(&flags.container)?;
    let mut from = 0;
    let mut is_first = true;
    while let Some(mut output) = container.read(Some(from), !is_first)? {
        if is_first && flags.tail != usize::MAX {
            keep_last_lines(&mut output.chunks, flags.tail);
        } else if output.dropped > 0 {
            notice::say(format!("{} of the log are no longer kept", show_size(output.dropped)));
        }
        match write_chunks(&output.chunks) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            other => other?,
        }
        if !flags.follow || output.end.is_some() {
            break;
        }
        from = output.next;
        is_first = false;
    }
    Ok(0)
}

fn keep_last_lines(chunks: &mut Vec<(Stream, Vec<u8>)>, lines: usize) {
    let ends_with_newline = chunks.last().is_some_and(|(_, bytes)| bytes.ends_with(b"\n"));
    // This many newlines lie between the end and the line before the first that is kept.
    let mut newlines = lines + usize::from(ends_with_newline);
    if lines == 0 {
        chunks.clear();
    }
    for position in (0..chunks.len()).rev() {
        let bytes = &mut chunks[position].1;
        if let Some(newline) = memchr::memrchr_iter(b'\n', bytes).nth(newlines - 1) {
            bytes.drain(..=newline);
            chunks.drain(..position);
            return;
        }
        newlines -= memchr::memchr_iter(b'\n', bytes).count();
    }
}

pub fn copy(engine: &Engine, flags: &Copy) -> Result<u8> {
    let Copy { source, target, .. } = flags;
    match (copy::in_container(source), copy::in_container(target)) {
        (None, Some((name, target))) if source == "-" => {
            copy::unpack_in(&engine.container(name)?, io::stdin().lock(), &target)?;
        }
        (None, Some((name, target))) => {
            let container = engine.container(name)?;
            copy::copy_in(engine.store, &container, Path::new(source), &target, flags.follow_link)?;
        }
        (Some(_), None) if target == "-" && io::stdout().is_terminal() => bail!("standard output is a terminal"),
        (Some((name, source)), None) if target == "-" => {
            copy::pack_out(
                &engine.container(name)?,
                &source,
                flags.follow_link,
                io::stdout().lock(),
            )?;
        }
        (Some((name, source)), None) => {
            report_left_out(&copy::copy_out(&engine.container(name)?, &source, Path::new(target))?);
        }
        (Some(_), Some(_)) => bail!("copying between containers is not supported"),
        (None, None) => bail!("must specify at least one container source"),
    }
    Ok(0)
}
