//! Runs proofbox in a directory of the test's own, with a store that tests share.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Need;

/// The binary under test. The variable lets the same tests judge another build of it.
pub static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("PROOFBOX_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_proofbox").into(), PathBuf::from)
});

/// The tests' own folder. It is kept between runs, so that toolchains are built once.
pub static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("user-{}", rustix::process::geteuid().as_raw()));
    std::fs::create_dir_all(&home).unwrap();
    // What an earlier build of proofbox decided or recorded must not stand in for this one's work.
    for stale in [
        "results",
        "refs/builds",
        "refs/donors",
        "refs/durations",
        "refs/sources",
        "mirrors",
    ] {
        let _ = std::fs::remove_dir_all(home.join("store").join(stale));
    }
    home
});

pub fn has_program(name: &str, otherwise: &'static str) -> Need {
    let path = std::env::var_os("PATH").unwrap();
    if std::env::split_paths(&path).any(|folder| folder.join(name).exists()) {
        Ok(())
    } else {
        Err(otherwise)
    }
}

/// Keeps a test of a minute or more out of a plain `cargo test`. CI runs it.
pub fn slow() -> Need {
    std::env::var_os("PROOFBOX_TEST_SLOW")
        .map(drop)
        .ok_or("set PROOFBOX_TEST_SLOW")
}

/// Returns the folder of published rows, which are not part of this repository.
pub fn shared() -> Result<PathBuf, &'static str> {
    std::env::var_os("PROOFBOX_SHARED")
        .map(PathBuf::from)
        .ok_or("PROOFBOX_SHARED is not set")
}

pub fn has_qemu() -> Need {
    has_program("qemu-system-x86_64", "QEMU is not installed")
}

/// A test's own directory, and the store that its commands use.
pub struct Place {
    dir: tempfile::TempDir,
    pub store: PathBuf,
    pub scratch: PathBuf,
    /// A command that is put in front of proofbox, and runs it.
    pub wrapper: Vec<String>,
}

impl Place {
    pub fn new() -> Self {
        static BUILT: LazyLock<()> = LazyLock::new(|| drop(Place::unbuilt().run(&["rootfs", "build"]).expect(0)));
        LazyLock::force(&BUILT);
        Self::unbuilt()
    }

    fn unbuilt() -> Self {
        let dir = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir_in(&*HOME)
            .unwrap();
        std::fs::create_dir(dir.path().join("work")).unwrap();
        Self {
            dir,
            store: HOME.join("store"),
            scratch: HOME.join("scratch"),
            wrapper: Vec::new(),
        }
    }

    /// Returns a place with a store and scratch of its own. The store starts with the shared store's `folders`.
    pub fn apart(folders: &[&str]) -> Self {
        let mut place = Self::new();
        place.store = place.outside("store");
        place.scratch = place.outside("scratch");
        for folder in folders {
            std::fs::create_dir_all(place.store.join(folder)).unwrap();
            for entry in std::fs::read_dir(HOME.join("store").join(folder)).unwrap().flatten() {
                let _ = std::fs::hard_link(entry.path(), place.store.join(folder).join(entry.file_name()));
            }
        }
        place
    }

    /// Confines every later command to one core.
    pub fn pin_to_one_core(&mut self) {
        let core = rustix::thread::sched_getcpu().to_string();
        self.wrapper = ["taskset", "--cpu-list", &core].map(String::from).into();
    }

    /// Imitates another host: each command runs in new namespaces, after the shell command `set_up`.
    pub fn on_host(mut self, set_up: &str) -> Self {
        let script = format!("set -e; {set_up}; exec \"$@\"");
        self.wrapper = [
            "unshare",
            "--user",
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            &script,
            "sh",
        ]
        .map(String::from)
        .into();
        // Layers are unpacked for one owner, and in there it is another.
        self.scratch = HOME.join("scratch-nested");
        self
    }

    /// Returns a path in the current directory of the commands.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("work").join(name)
    }

    /// Returns a path beside that directory.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}")))
            .into_owned()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let words: Vec<&str> = self
            .wrapper
            .iter()
            .map(String::as_str)
            .chain([BINARY.to_str().unwrap()])
            .collect();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .args(arguments)
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command
            .env("PROOFBOX_STORE", &self.store)
            .env("PROOFBOX_SCRATCH", &self.scratch);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Runs a shell command on the host, and returns its output.
    pub fn host(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(self.path(""))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.invalid");
        }
        Ran::of(&mut command).expect(0).stdout
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn saying(self, words: &str) -> Self {
        assert!(
            self.stderr.contains(words) || self.stdout.contains(words),
            "{words:?} is not in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Returns how many compiler runs `eval -v` says were replayed from another build.
    pub fn compiler_runs_while_preparing(&self) -> u64 {
        let said = self
            .stderr
            .split_once("while preparing: replayed ")
            .map(|(_, rest)| rest);
        said.and_then(|said| said.split(' ').nth(3)?.parse().ok()).unwrap_or(0)
    }

    /// Returns the results of `eval --json`, in the order of the input.
    pub fn records(&self) -> Vec<Value> {
        let mut records: Vec<Value> = self
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        records.sort_by_key(|record| record["index"].as_u64());
        records
    }
}

/// A proofbox in the background, killed if the test fails first.
pub struct Background {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input, and returns its status and the rest of its output.
    pub fn finish(mut self) -> (Option<i32>, String) {
        drop(self.child.stdin.take());
        let mut rest = String::new();
        self.stdout.read_to_string(&mut rest).unwrap();
        (self.child.wait().unwrap().code(), rest)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn all_processes() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Returns the host's processes that have `mark` in their command line or their mount table.
///
/// This is for showing that nothing is left. To find a process, use `gate::sleepers`: a shell's child has the shell's
/// command line until it calls `exec`, and none at all during that call.
pub fn processes_with(mark: &str) -> Vec<i32> {
    let has = |pid: &i32, file| {
        std::fs::read(format!("/proc/{pid}/{file}")).is_ok_and(|text| String::from_utf8_lossy(&text).contains(mark))
    };
    all_processes()
        .filter(|pid| has(pid, "cmdline") || has(pid, "mountinfo"))
        .collect()
}

/// Returns a number of seconds, about five minutes, that no other test's `sleep` has.
pub fn marked_sleep() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    // The widths are fixed, so that no mark is the beginning of another.
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    let time = std::time::UNIX_EPOCH.elapsed().unwrap().subsec_micros();
    format!("300.{:07}{number:04}{time:06}", std::process::id())
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Builds the programs under tests/programs once, in a sandbox, and returns a bind that shows them at /programs.
pub fn programs() -> &'static str {
    static BIND: LazyLock<String> = LazyLock::new(|| {
        let place = Place::new();
        place.write("probe.c", include_str!("../programs/probe.c"));
        place.write("hog.c", include_str!("../programs/hog.c"));
        let build = "mkdir programs; for name in probe hog; do gcc -Wall -Werror -pthread -o programs/$name $name.c || exit; done";
        place
            .run(&["run", "--copy-out", "programs", "--", "sh", "-c", build])
            .expect(0);
        let _ = std::fs::remove_dir_all(HOME.join("programs"));
        std::fs::rename(place.path("programs"), HOME.join("programs")).unwrap();
        format!("{}:/programs", HOME.join("programs").display())
    });
    &BIND
}
