//! `proofbox run`.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use super::exit_status::OUR_FAULT;
use super::flags::{BindFlags, BuildFlags, LimitFlags, ReachFlags, UserFlags, variables};
use super::help::headings;
use super::result_file::ResultFile;
use super::terminal::Console;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::units::rounded;
use crate::reuse::CommandCache;
use crate::rootfs::{self, Built, LockFile, PackageName, Rootfs};
use crate::sandbox::{
    Ending, Exit, Input, Isolation, Limits, Mount, Network, Options, Published, Report, Sandbox, Spec, Status, Users,
    is_root,
};
use crate::source::checkout::{self, Checkout, Output};
use crate::store::{Store, again_if_vanished};

const RESULT_FORMAT: u32 = 1;
const DEFAULT_TIMEOUT_SECONDS: f64 = 3600.0;
const DEFAULT_OUTPUT_LIMIT: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run on this root filesystem
    ///
    /// Name a shipped one, a definition's file, a Dockerfile or its folder, a stored image, or `docker://IMAGE`.
    #[arg(long, default_value = rootfs::DEFAULT, value_name = "NAME|FILE")]
    rootfs: String,
    /// Add this Debian package to the root filesystem
    ///
    /// Its lock is kept in the store. The flag may be repeated.
    #[arg(long, value_name = "NAME", value_parser = |name: &str| PackageName::try_from(name.to_owned()))]
    package: Vec<PackageName>,
    /// Show this folder at /work, copy-on-write [default: the current directory]
    ///
    /// The folders / and /tmp, your home and those above it are shown only if you name them.
    #[arg(long, value_name = "DIR")]
    checkout: Option<PathBuf>,
    /// Show no folder at /work
    #[arg(long, conflicts_with = "checkout")]
    no_checkout: bool,
    /// Afterwards, copy this file or folder from /work back into the checkout
    ///
    /// A quoted glob such as `'**/*.xml'` works too. The copy is made whatever the command's status, unless a limit was
    /// broken. The flag may be repeated.
    #[arg(long, value_name = "PATH", conflicts_with = "no_checkout")]
    copy_out: Vec<PathBuf>,
    #[command(flatten)]
    binds: BindFlags,
    #[command(flatten)]
    user: UserFlags,
    #[command(flatten)]
    reach: ReachFlags,
    /// Set this variable, or without a value pass on the host's
    ///
    /// Otherwise the command has only an image's variables, PATH, HOME, LANG, TZ and, on a terminal, TERM. The flag may
    /// be repeated.
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    #[arg(help_heading = headings::INSIDE)]
    env: Vec<OsString>,
    /// Start the command in this directory [default: /work; with --no-checkout, an image's working directory]
    #[arg(long, short, value_name = "DIR", help_heading = headings::INSIDE)]
    workdir: Option<PathBuf>,
    /// Replay the commands whose inputs are as in the last run that succeeded
    ///
    /// That includes tests. Use it only for a checkout that you trust, since the command can write its own cache.
    #[arg(long)]
    cache: bool,
    /// Write the outcome, the resources used and the isolation in force to this file, as JSON
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// Run this command with these arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    pub build: BuildFlags,
}

impl Arguments {
    /// Returns the directory to show to the command, after checking that `--copy-out` fits it.
    fn choose_checkout(&self, store: &Store) -> Result<Option<Checkout>> {
        if self.no_checkout {
            return Ok(None);
        }
        let checkout = Checkout::choose(store, self.checkout.as_deref())?;
        for path in &self.copy_out {
            let Some(checkout) = &checkout else {
                return Err(bad_input!("--copy-out needs a checkout; name one with --checkout"));
            };
            checkout.check_output(path)?;
        }
        Ok(checkout)
    }

    fn mounts(&self, checkout: Option<&Checkout>) -> Result<Vec<Mount>> {
        let mut mounts = Vec::from_iter(checkout.map(Checkout::mount));
        mounts.extend(self.binds.mounts()?);
        // A mount inside another must come after it.
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(mounts)
    }

    /// Returns how the command is isolated. Allowing a host asks for a network to reach it by.
    fn options(&self) -> Options {
        let mut options = self.build.options();
        if options.network == Network::None && !self.reach.allow.is_empty() {
            options.network = Network::Outbound;
        }
        options
    }

    fn user<'a>(&'a self, built: &'a Built) -> Option<&'a str> {
        self.user.user.as_deref().or(built.user())
    }

    fn users(&self, built: &Built) -> Users {
        match self.user.users {
            // Mapping subordinate ids takes two more programs, which a command of root's need not wait for.
            Users::Auto if is_root(self.user(built)) => Users::One,
            Users::Auto => built.default_users(),
            chosen => chosen,
        }
    }

    fn directory(&self, built: &Built, has_checkout: bool) -> PathBuf {
        let mut directory = default_directory(built, has_checkout).to_owned();
        directory.extend(&self.workdir);
        directory
    }

    fn chosen_limits(&self) -> Limits {
        self.limits.chosen().over(Limits {
            timeout: DEFAULT_TIMEOUT_SECONDS,
            output: DEFAULT_OUTPUT_LIMIT,
            ..Limits::default()
        })
    }
}

/// Returns where the command starts without `--workdir`.
fn default_directory(built: &Built, has_checkout: bool) -> &Path {
    if has_checkout {
        Path::new(checkout::TARGET)
    } else {
        built.directory().unwrap_or(Path::new("/"))
    }
}

/// What is known of the command once its sandbox has ended.
struct Finished {
    status: Status,
    seconds: f64,
    isolation: Isolation,
    report: Report,
}

pub fn main(store: &Store, mut arguments: Arguments) -> Result<u8> {
    let rootfs =
        Rootfs::load(&arguments.rootfs, Path::new(""))?.with_packages(&arguments.package, &LockFile::Shipped(None));
    let checkout = arguments.choose_checkout(store)?;
    let mut mounts = arguments.mounts(checkout.as_ref())?;
    let limits = arguments.chosen_limits();
    let reach = arguments.reach.reach();
    reach.check(&arguments.options())?;
    let result_file = match &arguments.result {
        Some(path) => Some(ResultFile::open("--result", path)?),
        None => None,
    };

    let builder = arguments.build.builder(store, &mounts)?;
    let (layers, built) = again_if_vanished(|| {
        let built = builder.build(&rootfs)?;
        Ok((built.unpack(store)?, built))
    })?;
    if arguments.cache && (!is_root(arguments.user(&built)) || arguments.user.users == Users::Subordinate) {
        notice::say("--cache replays only root's commands with one uid, so this one runs in full");
        arguments.cache = false;
    }
    let folder = checkout.as_ref().map(|checkout| checkout.mount().source);
    let new_cache = || CommandCache::new(store, built.digest(), folder.as_deref(), &arguments.command);
    let cache = arguments.cache.then(new_cache);
    mounts.extend(cache.as_ref().and_then(CommandCache::mount));
    let mut sandbox = Sandbox::create(&Spec {
        mounts,
        options: arguments.options(),
        users: arguments.users(&built),
        reach,
        ..builder.spec(layers, limits)?
    })?;
    if let Some(user) = arguments.user(&built) {
        sandbox.prepare_for_user(user, default_directory(&built, checkout.is_some()))?;
    }
    for Published { host_port, port } in &sandbox.isolation().published {
        notice::say(format!("port {port} is published at 127.0.0.1:{host_port}"));
    }
    let began = Instant::now();
    let exit = execute(&mut sandbox, &built, &arguments, checkout.is_some())?;
    let status = exit.status;
    let seconds = began.elapsed().as_secs_f64();
    if cache.is_some_and(|cache| !cache.finish(&mut sandbox, &exit)) {
        sandbox.finish()?;
        arguments.cache = false;
        return main(store, arguments);
    }
    let mut outputs = Vec::new();
    if status != Status::Stopped {
        for path in &arguments.copy_out {
            outputs.push(Output::export(store, &mut sandbox, path, limits.disk));
        }
    }
    let finished = Finished {
        status,
        seconds,
        isolation: sandbox.isolation().clone(),
        report: sandbox.finish()?,
    };

    explain_bad_system_call(status);
    let mut ending = Ending::of(status, &finished.report, &limits);
    if let Some(reason) = &ending.reason {
        notice::say(reason);
    } else if let Some(checkout) = &checkout {
        let are_all_copied = copy_out(checkout, outputs);
        // A failed build often leaves no output, and then its own status says more than ours.
        if !are_all_copied && ending.exit_status == 0 {
            ending.exit_status = OUR_FAULT;
        }
    }
    if let Some(file) = result_file {
        file.write(&format!("{}\n", as_json(&arguments, &built, &finished, &ending)))?;
    }
    Ok(ending.exit_status)
}

/// Runs the user's command with our own streams, terminal and signals.
fn execute(sandbox: &mut Sandbox, built: &Built, arguments: &Arguments, has_checkout: bool) -> Result<Exit> {
    let mut command = built.command(&arguments.command, arguments.directory(built, has_checkout));
    command.user = arguments.user(built).map(str::to_owned);
    let mut console = Console::attach(!arguments.cache)?;
    console.prepare(&mut command);
    command.environment.extend(variables(&arguments.env));
    let stdin = std::io::stdin();
    let mut input = Input::From(stdin.as_fd());
    if arguments.cache {
        command.observe = Some(CommandCache::observer());
        // Whatever inherits an input could read it, and so could never be replayed.
        input = Input::Nothing;
    }
    match sandbox.exec(&command, input, &mut console) {
        Err(error) if is_broken_pipe(&error) => Ok(Exit {
            status: Status::Signalled(libc::SIGPIPE),
            observed: None,
        }),
        other => other,
    }
}

/// Copies `outputs` into the checkout, and reports each failure. Returns whether all were copied.
fn copy_out(checkout: &Checkout, outputs: Vec<Result<Output>>) -> bool {
    let mut are_all_copied = true;
    for output in outputs {
        if let Err(error) = output.and_then(|output| checkout.receive(output)) {
            notice::say(format!("{error:#}"));
            are_all_copied = false;
        }
    }
    are_all_copied
}

fn as_json(arguments: &Arguments, built: &Built, finished: &Finished, ending: &Ending) -> Value {
    let command: Vec<_> = arguments.command.iter().map(|word| word.to_string_lossy()).collect();
    let signal = match finished.status {
        Status::Signalled(signal) => Some(signal),
        _ => None,
    };
    json!({
        "format": RESULT_FORMAT,
        "command": command,
        "outcome": ending.outcome,
        "exit_status": ending.exit_status,
        "signal": signal,
        "reason": ending.reason,
        "limit": finished.report.exceeded_limit,
        "seconds": { "total": rounded(finished.seconds), "cpu": rounded(finished.report.cpu_seconds) },
        "peak": finished.report.peak,
        "isolation": finished.isolation,
        "digests": { "rootfs": built.digest() },
    })
}

/// Returns whether the reader of our output has gone. Outside a sandbox, the command would have died of SIGPIPE.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// Says why a command died of SIGSYS, which leaves no message of its own.
pub fn explain_bad_system_call(status: Status) {
    if let Some(why) = status.bad_system_call() {
        notice::say(why);
    }
}
