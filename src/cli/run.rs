//! `proofbox run`.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::checkout::{self, Checkout};
use super::exit_status::{OUR_FAULT, TIMED_OUT};
use super::flags::{BindFlags, BuildFlags, LimitFlags, variables};
use super::terminal::Console;
use crate::base::error::bad_input;
use crate::base::units::rounded;
use crate::base::{notice, text};
use crate::rootfs::{self, Built, Rootfs};
use crate::sandbox::{Input, Interference, Limit, Limits, Mount, Report, Sandbox, Status};
use crate::store::{Store, again_if_vanished};
use crate::tree;

const RECORD_FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// A shipped root filesystem, a definition's path, an imported image, or docker://IMAGE
    #[arg(long, default_value = rootfs::DEFAULT, value_name = "NAME|FILE")]
    rootfs: String,
    /// The directory to show at /work, where writes stay in the sandbox [default: the current one]
    #[arg(long, value_name = "DIR")]
    checkout: Option<PathBuf>,
    /// Show no directory at /work
    #[arg(long, conflicts_with = "checkout")]
    no_checkout: bool,
    /// Copy this file or folder, named from /work, back into the checkout afterwards; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "no_checkout")]
    copy_out: Vec<PathBuf>,
    #[command(flatten)]
    binds: BindFlags,
    /// Set a variable, or with no value pass on the host's; no other goes in
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Where the command starts [default: /work; with --no-checkout, an image's working directory]
    #[arg(long, short, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Write a JSON record of how it ended, what it used and what was in force
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    pub build: BuildFlags,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let rootfs = Rootfs::load(&arguments.rootfs, Path::new(""))?;
    let checkout = if arguments.no_checkout {
        None
    } else {
        Checkout::choose(store, arguments.checkout.as_deref())?
    };
    checkout::check_outputs(checkout.as_ref(), &arguments.copy_out)?;
    let mut mounts: Vec<Mount> = checkout.iter().map(Checkout::mount).collect();
    mounts.extend(arguments.binds.mounts()?);
    // A mount inside another must come after it.
    mounts.sort_by(|a, b| a.target.cmp(&b.target));
    let result_file = arguments
        .result
        .as_deref()
        .map(|file| ResultFile::open("--result", file))
        .transpose()?;

    let builder = arguments.build.builder(store, &mounts)?;
    let (layers, built) = again_if_vanished(|| {
        builder
            .build(&rootfs)
            .and_then(|built| Ok((built.unpack(store)?, built)))
    })?;
    let limits = arguments.limits.chosen().over(Limits {
        timeout: 3600.0,
        output: 1 << 30,
        ..Limits::default()
    });
    let mut sandbox = Sandbox::create(&crate::sandbox::Spec {
        mounts,
        ..builder.spec(layers, limits)?
    })?;
    let began = Instant::now();
    let status = execute(&mut sandbox, &built, &arguments, checkout.is_some())?;
    let seconds = began.elapsed().as_secs_f64();
    let staged = match &checkout {
        Some(_) if status != Status::Stopped => {
            checkout::stage_outputs(store, &mut sandbox, &arguments.copy_out, &limits)
        }
        _ => Vec::new(),
    };
    let isolation = sandbox.isolation().clone();
    let report = sandbox.finish()?;

    let (outcome, mut exit_status, reason) = judge(status, &report, &limits);
    reason.iter().for_each(notice::say);
    for output in staged.into_iter().filter(|_| reason.is_none()) {
        if let Err(error) =
            output.and_then(|output| checkout.as_ref().map_or(Ok(()), |checkout| checkout.receive(output)))
        {
            notice::say(format!("{error:#}"));
            // A failed build often leaves no output; its own status says more.
            exit_status = if exit_status == 0 { OUR_FAULT } else { exit_status };
        }
    }
    if let Some(file) = result_file {
        let record = json!({
            "format": RECORD_FORMAT,
            "command": arguments.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
            "outcome": outcome,
            "exit_status": exit_status,
            "signal": if let Status::Signalled(signal) = status { Some(signal) } else { None },
            "reason": reason,
            "limit": report.breach,
            "seconds": { "total": rounded(seconds), "cpu": rounded(report.cpu_seconds) },
            "peak": report.peak,
            "isolation": isolation,
            "digests": { "rootfs": built.digest() },
        });
        file.write(&format!("{record}\n"))?;
    }
    Ok(exit_status)
}

fn execute(sandbox: &mut Sandbox, built: &Built, arguments: &Arguments, has_checkout: bool) -> Result<Status> {
    let start = if has_checkout {
        Path::new(checkout::TARGET)
    } else {
        built.directory().unwrap_or(Path::new("/"))
    };
    let mut console = Console::attach(true)?;
    let mut command = built.command(
        &arguments.command,
        arguments
            .workdir
            .as_ref()
            .map_or(start.to_owned(), |dir| start.join(dir)),
    );
    console.prepare(&mut command);
    command.environment.extend(variables(&arguments.env));
    match sandbox.exec(&command, Input::From(std::io::stdin().as_fd()), &mut console) {
        Err(error) if is_broken_pipe(&error) => Ok(Status::Signalled(libc::SIGPIPE)),
        other => Ok(other?.status),
    }
}

/// Our reader has gone, as the command would have found by SIGPIPE.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// The outcome, our exit status, and an explanation if the command did not simply end.
pub fn judge(status: Status, report: &Report, limits: &Limits) -> (&'static str, u8, Option<String>) {
    let killed = Status::Stopped.code() as u8;
    let broke = |limit: Limit| Some(format!("the command {}", limit.describe(limits)));
    match (report.breach, report.interference, status) {
        (Some(Limit::Timeout), ..) => ("timeout", TIMED_OUT, broke(Limit::Timeout)),
        (Some(Limit::Memory), ..) => ("out_of_memory", killed, broke(Limit::Memory)),
        (Some(limit), ..) => ("limit_exceeded", killed, broke(limit)),
        (None, Some(cause), _) if !status.success() && cause != Interference::OutOfMemoryNearby => {
            ("infra_error", OUR_FAULT, Some(cause.describe().to_owned()))
        }
        (None, _, Status::Exited(code)) => ("exited", code as u8, None),
        (None, _, _) => ("signalled", status.code() as u8, None),
    }
}

/// Its folder is opened before the command starts, which through a writable bind could put links on the way to it.
pub struct ResultFile<'a> {
    flag: &'a str,
    path: &'a Path,
    folder: OwnedFd,
}

impl<'a> ResultFile<'a> {
    pub fn open(flag: &'a str, path: &'a Path) -> Result<Self> {
        let folder = tree::open_root(std::path::absolute(path)?.parent().unwrap_or(path));
        let file = Self {
            flag,
            path,
            folder: folder.map_err(|error| bad_input!("{flag} {}: {error}", path.display()))?,
        };
        file.place().map_err(|why| bad_input!("{why}"))?;
        Ok(file)
    }

    fn place(&self) -> Result<PathBuf, String> {
        let place = Path::new("/proc/self/fd")
            .join(self.folder.as_raw_fd().to_string())
            .join(self.path.file_name().unwrap_or_default());
        if place.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(format!(
                "{} {}: is a link, a FIFO or a folder; name a plain file",
                self.flag,
                self.path.display()
            ));
        }
        Ok(place)
    }

    pub fn write(&self, record: &str) -> Result<()> {
        let written = text::replace_file(&self.place().map_err(|why| anyhow!(why))?, record.as_bytes());
        written.map_err(|error| anyhow!("{} {}: {}", self.flag, self.path.display(), error.kind()))
    }
}
