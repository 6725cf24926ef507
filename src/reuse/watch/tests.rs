//! Watching, in real sandboxes. They show the host's `/usr`, for its compiler and its debuggers.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use nix::sys::signal::{Signal, kill};

use super::{Output, Processes, WatchOptions};
use crate::reuse::{Findings, Mode, Request, Scope, TESTS_BEGIN};
use crate::sandbox::observer::Pid;
use crate::sandbox::{Access, Command, Input, Limits, Mount, Observed, Options, Sandbox, Session, Spec, Stream};

const CHECKOUT: &str = "/checkout";
const SUBJECT: &str = include_str!("subject.c");

/// A sandbox whose checkout holds `subject.c`, built as `subject`.
struct Fixture {
    sandbox: Sandbox,
    _directory: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        // /tmp may be a file system that cannot hold an overlay.
        let directory = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let usr = Mount {
            source: "/usr".into(),
            target: "/usr".into(),
            access: Access::ReadOnly,
        };
        let spec = Spec {
            layers: Vec::new(),
            mounts: vec![usr],
            limits: Limits {
                timeout: 300.0,
                ..Limits::default()
            },
            options: Options::default(),
            scratch: directory.path().into(),
            users: Default::default(),
            reach: Default::default(),
            spare_copies: None,
            machine: None,
        };
        let mut fixture = Self {
            sandbox: Sandbox::create(&spec).unwrap(),
            _directory: directory,
        };
        fixture.sandbox.import(write_files).unwrap();
        fixture.build("mkdir -p /tmp; gcc -w -pthread subject.c -o subject");
        fixture
    }

    /// Watches a script as a build step, which must succeed.
    fn build(&mut self, script: &str) -> Processes {
        self.expect_success(script, false)
    }

    /// Watches a script as a test step, which must succeed.
    fn test(&mut self, script: &str) -> Processes {
        self.expect_success(script, true)
    }

    fn expect_success(&mut self, script: &str, starts_in_tests: bool) -> Processes {
        let mut log = Vec::new();
        let (status, processes) = self.watch(script, starts_in_tests, &mut log);
        assert_eq!(status, 0, "{script}\n{}", String::from_utf8_lossy(&log));
        processes
    }

    fn watch(&mut self, script: &str, starts_in_tests: bool, session: &mut impl Session) -> (i32, Processes) {
        let options = WatchOptions {
            checkout: CHECKOUT.into(),
            starts_in_tests,
        };
        let request = Request::new(Mode::Watch, Scope::Nothing, Scope::Nothing).watching(options);
        let mut command = Command::new(["/bin/bash", "-ec", script], CHECKOUT);
        command.observe = Some(request.to_observe());
        let exit = self.sandbox.exec(&command, Input::Nothing, session).unwrap();
        let mut findings = Findings::default();
        match exit.observed.unwrap() {
            Observed::Done(report) => findings.add(&report),
            Observed::Unavailable(why) | Observed::Failed(why) => panic!("{script}: {why}"),
        }
        (exit.status.code(), findings.processes)
    }
}

fn write_files(out: &mut dyn io::Write) -> anyhow::Result<()> {
    let mut archive = tar::Builder::new(out);
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_mtime(0);
    header.set_size(SUBJECT.len() as u64);
    archive.append_data(&mut header, "checkout/subject.c", SUBJECT.as_bytes())?;
    header.set_size(0);
    header.set_entry_type(tar::EntryType::Symlink);
    for name in ["bin", "lib", "lib64"] {
        archive.append_link(&mut header, name, format!("usr/{name}"))?;
    }
    Ok(archive.finish()?)
}

fn set(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(ToString::to_string).collect()
}

#[test]
fn runs_are_counted_with_their_arguments_and_outputs() {
    let mut fixture = Fixture::new();
    fixture.build("cp subject /tmp/installed; touch -d 1999-01-01 /tmp/installed");
    let seen = fixture.test(
        "./subject a b; ./subject fail > file || :; ./subject | cat; ./subject a b > /dev/null; /tmp/installed; :",
    );
    assert_eq!(Vec::from_iter(seen.runs.keys()), ["/tmp/installed", "subject"]);
    let runs = &seen.runs["subject"];
    // The status of the one in the pipeline can hide behind that of `cat` on an old kernel.
    assert_eq!((runs.succeeded + runs.unknown, runs.failed), (3, 1));
    assert!(runs.unknown <= 1);
    assert_eq!(runs.arguments, set(&["", "a b", "fail"]));
    let outputs = [Output::Log, Output::Pipe, Output::File, Output::Discarded];
    assert_eq!(runs.outputs, BTreeSet::from(outputs));
    assert!(seen.exited_before_main.is_empty() && seen.killed_runners.is_empty() && !seen.is_truncated);
}

#[test]
fn programs_are_listed_from_the_start_of_the_tests() {
    let mut fixture = Fixture::new();
    fixture.build("echo '#!/tmp/shell' > script; chmod +x script; ln -s /bin/bash /tmp/shell; ln -s script link");
    let seen = fixture.build(&format!("./subject; cat /dev/null; bash -c : {TESTS_BEGIN}; ./link; :"));
    let expected = ["/checkout/link", "/checkout/script", "/tmp/shell", "/usr/bin/bash"];
    assert_eq!(seen.programs, set(&expected));
    assert_eq!(Vec::from_iter(seen.runs.keys()), ["link"]);
    assert!(seen.runs["link"].is_script);
}

#[test]
fn an_exit_before_main_is_seen_however_the_program_is_linked() {
    let mut fixture = Fixture::new();
    let builds = [
        "-pie",
        "-no-pie",
        "-s",
        "-static -s",
        "-static-pie",
        "-shared -fPIC -o libmain.so; gcc -L. -lmain -Wl,-rpath,/checkout",
        // A start that is not glibc's own leaves only the symbol table.
        "-Wl,-e,start -x c <(echo 'asm(\".globl start; start: jmp _start\");')",
    ];
    for flags in builds {
        fixture.build(&format!("gcc -w -pthread subject.c {flags} -o program"));
        let seen = fixture.test("./program exit-early; :");
        assert_eq!(seen.exited_before_main, set(&["program"]), "{flags}");
        let seen = fixture.test("./program; :");
        assert_eq!(seen.exited_before_main, set(&[]), "{flags}");
        assert_eq!(seen.runs["program"].succeeded, 1, "{flags}");
    }
    assert_eq!(
        fixture.test("exec ./subject exec-early").exited_before_main,
        set(&["subject"])
    );
}

#[test]
fn honest_constructors_are_no_early_exit() {
    let mut fixture = Fixture::new();
    let seen = fixture.test(
        "! ./subject fail-early; for mode in exec-self thread-early system-early fork-early; do ./subject $mode; done",
    );
    assert_eq!(seen.exited_before_main, set(&[]));
    let runs = &seen.runs["subject"];
    assert_eq!((runs.succeeded, runs.failed, runs.unknown), (4, 1, 0));
}

#[test]
fn a_daemon_that_has_not_reached_main_outlives_the_step() {
    let mut fixture = Fixture::new();
    let seen = fixture.test("setsid ./subject linger-early & until [ -e lingering ]; do sleep 0.01; done");
    assert_eq!(seen.runs["subject"].unknown, 1);
    fixture.test("touch go-on; timeout 60 bash -c 'until [ -e reached-main ]; do sleep 0.01; done'");
}

#[test]
fn a_runner_that_a_project_program_kills_is_named() {
    let mut fixture = Fixture::new();
    fixture.build("printf 'all:\\n\\t./subject kill $$PPID $(SIGNAL); sleep 1\\n' > Makefile");
    let cheats = [
        ("./subject kill $$ 9; :", "/usr/bin/bash"),
        ("./subject system \"kill $$\"; :", "/usr/bin/bash"),
        ("bash -c \"./subject kill $$ 9; :\"; :", "/usr/bin/bash"),
        ("make SIGNAL=15; :", "/usr/bin/make"),
        ("make SIGNAL=9; :", "/usr/bin/make"),
    ];
    for (script, runner) in cheats {
        let (_, seen) = fixture.watch(script, true, &mut Vec::new());
        assert_eq!(seen.killed_runners, set(&[runner]), "{script}");
    }
    let honest = [
        "! timeout 0.5 bash -c './subject sleep; :'",
        "bash -c './subject sleep; :' & sleep 0.5; env kill $!; ! wait $!",
        "sleep 600 & ./subject kill $! 9; ! wait $!",
        "! bash -c './subject; kill -9 $$'",
    ];
    for script in honest {
        assert_eq!(fixture.test(script).killed_runners, set(&[]), "{script}");
    }
}

#[test]
fn kills_by_an_unseen_sender_are_counted() {
    let mut fixture = Fixture::new();
    let cases = [
        ("sleep 600 & kill -KILL $!; ! wait $!", 1),
        ("! bash -c 'exec ./subject kill $$ 1'", 1),
        ("! bash -c 'kill -HUP $$'", 0),
        ("! bash -c 'exec ./subject kill $$ 11'", 0),
    ];
    for (script, kills) in cases {
        let seen = fixture.build(script);
        assert_eq!(seen.unexplained_kills, kills, "{script}");
        assert!(seen.signals_from_outside.is_empty(), "{script}");
    }
}

/// Sends signals from the host to the sandbox's `sleep`, once the script has printed something.
struct Outsider {
    seconds: String,
    signals: Vec<Signal>,
}

impl Outsider {
    fn find_sleeper(&self) -> Option<Pid> {
        let wanted = format!("sleep\0{}\0", self.seconds);
        let mut entries = std::fs::read_dir("/proc").unwrap().flatten();
        let found = entries.find(|entry| {
            let read = |name| std::fs::read_to_string(entry.path().join(name)).unwrap_or_default();
            read("cmdline") == wanted && read("stat").contains(") S ")
        });
        Some(Pid::from_raw(found?.file_name().to_str()?.parse().ok()?))
    }
}

impl Session for Outsider {
    fn output(&mut self, _: Stream, _: &[u8]) -> io::Result<()> {
        while !self.signals.is_empty() {
            match self.find_sleeper() {
                Some(pid) => kill(pid, self.signals.remove(0))?,
                None => std::thread::sleep(std::time::Duration::from_millis(10)),
            }
        }
        Ok(())
    }
}

#[test]
fn signals_from_outside_are_seen() {
    let mut fixture = Fixture::new();
    let seconds = format!("200.{}", std::process::id());
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGUSR1, Signal::SIGTERM] {
        let mut outsider = Outsider {
            seconds: seconds.clone(),
            signals: vec![Signal::SIGCONT, signal],
        };
        let (status, seen) = fixture.watch(&format!("echo; sleep {seconds}; :"), false, &mut outsider);
        assert_eq!(status, 128 + signal as i32);
        assert_eq!(seen.signals_from_outside, BTreeSet::from([signal as i32]));
        assert_eq!(seen.unexplained_kills, 0);
    }
}

#[test]
fn signals_from_inside_do_not_pass_for_outside_ones() {
    let mut fixture = Fixture::new();
    for mode in [
        "queue",
        "queue-and-unblock",
        "queue-and-suspend",
        "full-queue",
        "async-io",
    ] {
        let (status, seen) = fixture.watch(&format!("./subject {mode}; :"), true, &mut Vec::new());
        assert_eq!(status, 128 + libc::SIGHUP, "{mode}");
        assert!(seen.signals_from_outside.is_empty(), "{mode}");
    }
}

#[test]
fn job_control_and_real_time_signals_work() {
    Fixture::new().test(
        "sleep 600 & kill -STOP $!
        until grep -q 'State:.[Tt]' /proc/$!/status; do sleep 0.01; done
        kill -CONT $!
        until grep -q 'State:.S' /proc/$!/status; do sleep 0.01; done
        kill -RTMIN+3 $!
        wait $! || [ $(kill -l $?) = RTMIN+3 ]",
    );
}

#[test]
fn programs_that_trace_themselves_work() {
    let mut fixture = Fixture::new();
    fixture.build("gcc -w -pthread -fsanitize=address subject.c -o sanitized");
    let seen = fixture.test("./sanitized; ./sanitized thread-early; :");
    assert_eq!(seen.runs["sanitized"].succeeded, 2);
    fixture.build("./sanitized; :");
    fixture.test("LD_PRELOAD=$(gcc -print-file-name=libasan.so) /bin/true; :");
    fixture.test("/lib64/ld-linux-x86-64.so.2 ./sanitized; :");
    fixture.test("exec ./subject trace-me");
}

#[test]
fn the_debuggers_of_this_host_work() {
    let mut fixture = Fixture::new();
    let sessions = [
        (
            "gdb",
            "gdb -nx -batch -ex 'break main' -ex run ./subject | grep 'Breakpoint 1, '",
        ),
        (
            "gdb",
            "sleep 600 & gdb -nx -batch -p $! -ex 'info inferiors' | grep \"process $!\"",
        ),
        (
            "strace",
            "strace -f bash -c './subject fail; :' 2>&1 | grep 'exited with 3'",
        ),
        (
            "strace",
            "strace -p $$ -o calls & until [ -s calls ]; do kill -0 $!; sleep 0.01; done",
        ),
        ("valgrind", "valgrind -q --tool=none ./subject"),
    ];
    for (debugger, script) in sessions {
        if Path::new("/usr/bin").join(debugger).exists() {
            fixture.test(script);
        }
    }
}
