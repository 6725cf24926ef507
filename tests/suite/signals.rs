//! A signal ends every command promptly, even while it is blocked on something that never answers.

use std::fs::File;
use std::io::read_to_string;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};

use crate::gate::await_sleeper;
use crate::project::Benchmark::Multilingual;
use crate::project::Project;
use crate::support::{Place, eventually, marked_sleep, processes_with};
use crate::{Suite, tests};

/// proofbox waits ten seconds for clean-up. No command here has that much to clean up, so none may wait it out.
const DEADLINE: Duration = Duration::from_secs(9);
const SIGNALS: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::HUP];

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        while_reading_input,
        while_checking_sources,
        while_waiting_for_a_server,
        while_nobody_reads_the_output,
    );
}

/// A proofbox whose output is not read until it has ended. It is killed if the test fails first.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    /// Sends `signal`, checks that it ends the command, and returns what is on standard output.
    #[track_caller]
    fn interrupt(mut self, signal: Signal) -> String {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        let sent = Instant::now();
        while self.0.try_wait().unwrap().is_none() {
            assert!(sent.elapsed() < DEADLINE, "{signal:?} did not end it");
            std::thread::sleep(Duration::from_millis(10));
        }
        let stderr = read_to_string(self.0.stderr.take().unwrap()).unwrap();
        assert_eq!(self.0.wait().unwrap().code(), Some(128 + signal.as_raw()), "{stderr}");
        assert!(!stderr.contains("error") && !stderr.contains("would stop"), "{stderr}");
        read_to_string(self.0.stdout.take().unwrap()).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns a place whose commands heed SIGHUP, even if the tests run under nohup.
fn place_that_heeds_hang_ups() -> Place {
    let mut place = Place::new();
    place.wrapper = vec!["env".into(), "--default-signal=HUP".into()];
    place
}

/// Calls `test` with the words of each command line and one of the signals, all at the same time.
fn for_each_command(lines: &[&str], test: impl Fn(&[&str], Signal) + Sync) {
    std::thread::scope(|scope| {
        for (line, signal) in lines.iter().zip(SIGNALS.into_iter().cycle()) {
            let words: Vec<&str> = line.split(' ').collect();
            let test = &test;
            let thread = std::thread::Builder::new().name((*line).to_owned());
            thread.spawn_scoped(scope, move || test(&words, signal)).unwrap();
        }
    });
}

fn while_reading_input() {
    let lines = [
        "eval input --dry-run",
        "eval input --gold",
        "fetch input",
        "prepare input",
        "score input",
        "validate input -o valid.jsonl",
        "bundle create input -o bundle",
        "bundle load input",
    ];
    for_each_command(&lines, |words, signal| {
        let place = place_that_heeds_hang_ups();
        place.host("mkfifo input");
        let running = Running::start(&mut place.command(words));
        // This open succeeds only once there is a reader.
        let open = || rustix::fs::open(place.path("input"), OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty());
        let mut writer = None;
        eventually("it opens its input", || {
            writer = open().ok().map(File::from);
            writer.is_some()
        });
        assert_eq!(running.interrupt(signal), "");
    });
}

fn while_checking_sources() {
    let lines = [
        "eval rows.jsonl --repos repos --dry-run",
        "eval rows.jsonl --repos repos --gold",
        "fetch rows.jsonl --repos repos --dry-run",
    ];
    for_each_command(&lines, |words, signal| {
        let project = Project::at(place_that_heeds_hang_ups());
        let place = &project.place;
        place.write("rows.jsonl", project.row(Multilingual).to_string());
        let sleep = marked_sleep();
        place.write("bin/git", format!("#!/bin/sh\nexec sleep {sleep}\n"));
        std::fs::set_permissions(place.path("bin/git"), PermissionsExt::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", place.path("bin").display(), std::env::var("PATH").unwrap());

        let running = Running::start(place.command(words).env("PATH", path));
        await_sleeper(&sleep);
        assert_eq!(running.interrupt(signal), "");
        eventually("git is gone", || processes_with(&sleep).is_empty());
    });
}

fn while_waiting_for_a_server() {
    let place = Place::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let mut command = place.command(&["eval", "acme/rows", "--dry-run"]);
    command.env("HF_ENDPOINT", format!("http://{}", server.local_addr().unwrap()));
    command.env("NO_PROXY", "127.0.0.1").env_remove("HF_HUB_OFFLINE");
    let running = Running::start(&mut command);
    let mut connection = None;
    eventually("it connects", || {
        connection = server.accept().ok();
        connection.is_some()
    });
    assert_eq!(running.interrupt(Signal::TERM), "");
}

fn while_nobody_reads_the_output() {
    let place = Place::new();
    let running = Running::start(&mut place.command(&["run", "--", "yes"]));
    let stdout = running.0.stdout.as_ref().unwrap();
    let mut unread = 0;
    eventually("the pipe is full", || {
        std::thread::sleep(Duration::from_millis(200));
        let before = unread;
        unread = rustix::io::ioctl_fionread(stdout).unwrap();
        unread > 0 && unread == before
    });
    assert!(running.interrupt(Signal::TERM).starts_with("y\ny\n"));
}
