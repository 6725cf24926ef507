//! `docker run` and `docker exec`.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::{Result, bail};

use super::attach;
use super::engine::{Engine, report};
use super::variables::environment_of;
use crate::base::notice;
use crate::cli::exit_status::after_signal;
use crate::cli::flags::parse_bind;
use crate::cli::progress;
use crate::cli::run::{explain_bad_system_call, is_broken_pipe};
use crate::cli::stdout::print;
use crate::cli::terminal::{Console, separate_or_merged, terminal_size};
use crate::docker::command_line::containers::Exec as ExecFlags;
use crate::docker::command_line::run::{Process, PullPolicy, Run};
use crate::docker::command_line::values::Bind;
use crate::docker::{Creation, DockerError, Image, default_limits};
use crate::sandbox::{Access, Ending, Input, Mount, Streams};
use crate::workspace::{Exec, Handle, Name, NotRunning, SessionSpec, WorkspaceSpec};

pub fn run(engine: &Engine, flags: &Run) -> Result<u8> {
    check_terminal(&flags.process, flags.detach)?;
    let environment = environment_of(&flags.process)?;
    let mounts = flags.volume.iter().chain(&flags.mount).map(mount);
    let mounts = mounts.collect::<Result<_>>()?;
    let (image, spec) = workspace_on_image(engine, flags)?;
    let creation = Creation {
        run: flags,
        image_id: image.id,
        spec,
        environment,
        mounts,
        // The log keeps the two streams apart, wherever ours lead.
        streams: terminal(&flags.process).unwrap_or(Streams::Separate),
    };
    let container = creation.start(engine.store, engine.registry)?;
    if flags.detach {
        print(&format!("{}\n", container.record.id))?;
        return Ok(0);
    }
    let end = attach::until_end(&container)?;
    if let Some(reason) = &end.reason {
        notice::say(reason);
    }
    if flags.rm {
        container.remove()?;
    }
    Ok(end.code)
}

/// Returns the image, and a workspace on it that the flags have not changed yet.
fn workspace_on_image(engine: &Engine, flags: &Run) -> Result<(Image, WorkspaceSpec)> {
    let word = flags.image();
    if let Some(dataset) = &engine.dataset
        && let Some(spec) = dataset.spec(engine.store, word)?
    {
        return Ok((Image::of_instance(word, &spec.info.directory), spec));
    }
    let image = match (flags.pull, Image::find(&engine.builder, word)?) {
        (PullPolicy::Never, _) => Image::get(&engine.builder, word)?,
        (PullPolicy::Missing, Some(image)) => image,
        (PullPolicy::Missing, None) if !flags.quiet => {
            progress::say(&format!("Unable to find image '{}' locally", word.escape_debug()));
            engine.pull(word)?
        }
        _ => engine.pull(word)?,
    };
    let built = image.whole(&engine.builder)?;
    let spec = WorkspaceSpec::on_rootfs(word, &built, engine.options, default_limits());
    Ok((image, spec))
}

fn mount(bind: &Bind) -> Result<Mount> {
    if bind.makes_source && !bind.source.exists() {
        fs_err::create_dir_all(&bind.source)?;
    }
    let access = if bind.is_read_only {
        Access::ReadOnly
    } else {
        Access::Writable
    };
    parse_bind(
        "-v",
        &format!("{}:{}", bind.source.display(), bind.target.display()),
        access,
    )
}

fn check_terminal(process: &Process, is_detached: bool) -> Result<()> {
    if process.tty && process.interactive && !is_detached && !io::stdin().is_terminal() {
        bail!("the input device is not a TTY");
    }
    Ok(())
}

/// Returns a terminal as large as ours, if the flags ask for one.
fn terminal(process: &Process) -> Option<Streams> {
    let (rows, columns) = terminal_size();
    process.tty.then_some(Streams::Terminal {
        rows,
        columns,
        with_stderr: true,
    })
}

pub fn exec(engine: &Engine, mut flags: ExecFlags) -> Result<u8> {
    let process = &flags.process;
    check_terminal(process, flags.detach)?;
    let container = engine.container(&flags.words.remove(0).to_string_lossy())?;
    container.check_is_running()?;
    let workspace = &container.workspace;
    let mut command = workspace.command(flags.words);
    command.directory.extend(&process.workdir);
    command.environment.extend(environment_of(process)?);
    command.user = process.user.clone().filter(|user| !user.is_empty()).or(command.user);
    command.streams = terminal(process).unwrap_or_else(separate_or_merged);
    if process.tty {
        command.environment.insert(0, ("TERM".into(), "xterm".into()));
    }
    if flags.detach {
        let mut session = SessionSpec::new(Name::random()?, command);
        session.has_input = process.interactive;
        workspace.start_session(session)?;
        return Ok(0);
    }

    let stdin = io::stdin();
    let exec = Exec {
        command,
        input: if process.interactive {
            Input::From(stdin.as_fd())
        } else {
            Input::Nothing
        },
        timeout: None,
        most_output: container.limits().output,
    };
    let completion = match exec.run(workspace, &mut Console::attach(process.interactive && process.tty)?) {
        Err(error) if is_broken_pipe(&error) => return Ok(after_signal(libc::SIGPIPE)),
        // The container has been removed under the command.
        Err(error) if error.is::<NotRunning>() => {
            report(&DockerError::NotRunning(container.record.id.clone()).into());
            return Ok(after_signal(libc::SIGKILL));
        }
        other => other?,
    };
    explain_bad_system_call(completion.status);
    let ending = Ending::of(completion.status, &completion.report, &completion.limits);
    if let Some(reason) = &ending.reason {
        notice::say(reason);
    }
    Ok(ending.exit_status)
}
