//! Runs Python code of the benchmarks' own harnesses, of a user's file or of a row. See docs/reference/images.md.
//!
//! Each call gets a sandbox of its own, with no network and with limits, so none of that code has to be trusted.

use std::io;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::cancel;
use crate::base::digest::Digest;
use crate::base::parallel::Once;
use crate::base::text::one_line;
use crate::rootfs::{self, Builder, Built, Downloads, Rootfs};
use crate::sandbox::{Input, Interference, Limit, Limits, Network, Sandbox, Session, Stream, Streams};
use crate::store::again_if_vanished;
use crate::testlog::{Answer, Function, Parser};

const DRIVER: &str = include_str!("driver.py");
const MAX_SECONDS: f64 = 300.0;
const MAX_MEMORY: u64 = 4 << 30;
const MAX_OUTPUT: u64 = 256 << 20;

/// Returns the root filesystem that the code runs in: the default one, which has Python, with the pinned packages.
pub fn rootfs() -> Result<Rootfs> {
    #[derive(Deserialize)]
    struct Packages {
        wheels: Downloads,
    }

    let packages: Packages = toml::from_str(include_str!("packages.toml"))?;
    Ok(Rootfs::load(rootfs::DEFAULT, "".as_ref())?.with_downloads(packages.wheels))
}

/// Returns [`rootfs`] if any of `parsers` needs it.
pub fn rootfs_for<'p>(mut parsers: impl Iterator<Item = &'p Parser>) -> Result<Option<Rootfs>> {
    if parsers.all(|parser| parser.function().is_none()) {
        return Ok(None);
    }
    rootfs().map(Some)
}

pub struct Harness<'a> {
    builder: &'a Builder<'a>,
    /// Whether answers are taken from the store and added to it.
    caches: bool,
    rootfs: Once<Built>,
}

impl<'a> Harness<'a> {
    /// Nothing is built or downloaded until some code has to run.
    pub fn new(builder: &'a Builder<'a>, caches: bool) -> Self {
        Self {
            builder,
            caches,
            rootfs: Once::default(),
        }
    }

    /// Fails if `parser` is a program that cannot be loaded.
    pub fn check(&self, parser: &Parser) -> Result<()> {
        let Some(function) = parser.function() else {
            return Ok(());
        };
        match self.call::<Value>(&request("load", function), b"")? {
            Ok(_) => Ok(()),
            Err(why) => bail!("its parser cannot be loaded: {why}; give one with --log-parsers"),
        }
    }

    /// Returns what `parser` makes of `log`, or `None` if it is built in and so needs no sandbox.
    pub fn parse(&self, parser: &Parser, log: &[u8]) -> Result<Option<Answer>> {
        let Some(function) = parser.function() else {
            return Ok(None);
        };
        let answer = self.call(&request("parse", function), log)?;
        Ok(Some(answer.map_or_else(Answer::Crash, Answer::Tests)))
    }

    /// Returns the text that `driver.py` answers to `request`.
    pub fn ask(&self, request: &Value) -> Result<String> {
        self.call(request, b"")?.map_err(|why| anyhow!(why))
    }

    /// The outer error is a fault of ours or of the host. The inner one says how the code failed.
    fn call<T: DeserializeOwned>(&self, request: &Value, log: &[u8]) -> Result<Result<T, String>> {
        let store = self.builder.store;
        let rootfs = self.rootfs.get_or_make(|| self.build())?;
        let input = [&serde_json::to_vec(request)?, &b"\n"[..], log].concat();
        let key = Digest::of_json(&("harness", DRIVER, rootfs.digest(), Digest::of(&input)));
        if self.caches
            && let Some(stored) = store.result(key)
            && let Ok(answer) = serde_json::from_slice(&stored)
        {
            return Ok(Ok(answer));
        }
        let printed = match self.run(rootfs, &input)? {
            Ok(printed) => printed,
            Err(why) => return Ok(Err(why)),
        };
        let Ok(answer) = serde_json::from_slice(&printed) else {
            return Ok(Err("it ended without an answer".into()));
        };
        if self.caches {
            // Without the stored answer, the code only has to run again.
            let _ = store.add_result(key, &printed);
        }
        Ok(Ok(answer))
    }

    fn build(&self) -> Result<Built> {
        let wanted = rootfs()?;
        again_if_vanished(|| self.builder.build(&wanted)).context("cannot get the benchmarks' Python packages")
    }

    /// Returns the driver's standard output, or how it failed.
    fn run(&self, rootfs: &Built, input: &[u8]) -> Result<Result<Vec<u8>, String>> {
        let limits = Limits {
            timeout: MAX_SECONDS,
            memory: MAX_MEMORY,
            output: MAX_OUTPUT,
            ..Limits::default()
        };
        let mut spec = self.builder.spec(rootfs.unpack(self.builder.store)?, limits)?;
        spec.options.network = Network::None;
        // A parser that goes through a set must give the same answer each time.
        let mut command = rootfs
            .command(["python3", "-c", DRIVER], "/")
            .env("PYTHONHASHSEED", "0");
        command.streams = Streams::Separate;

        let mut sandbox = Sandbox::create(&spec)?;
        let mut printed = Printed::default();
        let exit = sandbox.exec(&command, Input::Bytes(input), &mut printed);
        cancel::check()?;
        let report = sandbox.finish()?;
        if let Some(limit) = report.exceeded_limit {
            return Ok(Err(describe(limit)));
        }
        let status = exit?.status;
        match report.interference {
            None | Some(Interference::OutOfMemoryNearby) if status.success() => Ok(Ok(printed.output)),
            Some(cause) => bail!("{}", cause.describe()),
            None => Ok(Err(printed
                .last_error()
                .unwrap_or(format!("exit status {}", status.code())))),
        }
    }
}

fn request(action: &str, function: &Function) -> Value {
    let mut request = json!({"action": action, "function": function});
    if let Function::Source { source, .. } = function {
        request["text"] = json!(*source.text);
        request["origin"] = json!(source.origin);
    }
    request
}

/// The usual descriptions name flags, which do not apply to these limits.
fn describe(limit: Limit) -> String {
    match limit {
        Limit::Timeout => format!("it ran for more than {MAX_SECONDS} seconds"),
        Limit::Memory => "it ran out of memory".into(),
        Limit::Pids => "it started too many processes".into(),
        Limit::Disk | Limit::Output => "it wrote too much".into(),
    }
}

#[derive(Default)]
struct Printed {
    output: Vec<u8>,
    errors: Vec<u8>,
}

impl Printed {
    /// Returns the last line of standard error, with the place that a traceback names last.
    fn last_error(&self) -> Option<String> {
        let errors = String::from_utf8_lossy(&self.errors);
        let mut lines = errors.lines().rev().map(str::trim).filter(|line| !line.is_empty());
        let error = one_line(lines.next()?, 200);
        match lines.find_map(|line| line.strip_prefix("File ")) {
            Some(place) => Some(format!("{error} ({})", one_line(place, 160))),
            None => Some(error),
        }
    }
}

impl Session for Printed {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            Stream::Stdout => self.output.extend(bytes),
            Stream::Stderr => self.errors.extend(bytes),
        }
        Ok(())
    }
}
