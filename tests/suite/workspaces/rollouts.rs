//! Workspaces with no dataset: their owners, sessions, forks and snapshots.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::Workspace;
use crate::gate::{await_sleeper, sleepers};
use crate::network::{among_stand_ins, can_make_stand_ins, on_the_host};
use crate::support::{Background, Place, Ran, eventually, marked_sleep, processes_with};
use crate::users::{can_have_subordinate_ids, with_subordinate_ids};
use crate::{Suite, tests};

const DEFAULT: &str = "bookworm-gcc12";

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        one_starts_on_a_rootfs_and_ends_with_its_owner,
        a_shell_and_a_repl_are_driven_across_calls,
        a_session_on_pipes_runs_in_the_background,
        a_fork_has_the_files_and_none_of_the_processes,
        forks_of_forks_equal_their_parents,
        a_fork_sees_writes_through_shared_memory,
        a_snapshot_is_a_rootfs,
        a_dockerfiles_user_directory_and_variables_hold,
        files_are_copied_without_tools_and_never_from_the_host,
    );
    tests!(suite, can_have_subordinate_ids(); a_fork_keeps_the_owners_of_subordinate_ids);
    tests!(suite, can_make_stand_ins(); a_fork_reaches_what_its_parent_does_and_never_the_host);
}

impl<'a> Workspace<'a> {
    pub fn on_toolchain(place: &'a Place, more: &[&str]) -> Self {
        Self::start_in(place, &[&["--rootfs", DEFAULT], more].concat())
    }

    pub fn fork(&self) -> Self {
        Self::named(self.place, self.ask("fork", &[]))
    }

    pub fn session(&self, verb: &str, more: &[&str]) -> Ran {
        self.place
            .run(&[&["workspace", "session", verb, &self.name], more].concat())
    }

    /// Types a line into session `main`, and returns its output up to a match of `until`.
    pub fn converse(&self, line: &str, until: &str) -> String {
        self.session("send", &["main", line]).expect(0);
        let read = self.session("read", &["main", "--until", until, "--wait", "120"]);
        read.expect(0).stdout
    }

    fn kill(&self) {
        let pid = self.listed().unwrap()["pid"].as_i64().unwrap();
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
        eventually("it is dead", || self.listed().is_none());
    }
}

fn one_starts_on_a_rootfs_and_ends_with_its_owner() {
    let place = Place::new();
    let sleep = marked_sleep();
    let mut owner = Command::new("sleep").arg("600").spawn().unwrap();
    let pid = owner.id().to_string();
    let flags = ["--owner", &pid, "-w", "/new/place", "-e", "A=1", "--label", "step=7"];
    let workspace = Workspace::on_toolchain(&place, &flags);
    assert_eq!(workspace.sh(&format!("sleep {sleep} & echo $A $PWD")), "1 /new/place\n");
    let listed = workspace.listed().unwrap();
    assert_eq!(listed["rootfs"], DEFAULT);
    assert_eq!(listed["labels"]["step"], "7");
    workspace.ask("diff", &[]).expect(2).saying("git diff");
    let fork = workspace.fork();
    fork.session("start", &["sleep", &sleep]).expect(0);
    eventually("both sleep", || sleepers(&sleep).len() == 2);

    // Nobody has reaped the owner yet, as when its own parent is stuck.
    owner.kill().unwrap();
    eventually("both end", || workspace.listed().is_none() && fork.listed().is_none());
    eventually("nothing is left", || processes_with(&sleep).is_empty());
    owner.wait().unwrap();

    let start = |words: &[&str]| place.run(&[&["workspace", "start"], words].concat());
    start(&["--rootfs", DEFAULT, "--owner", &pid])
        .expect(2)
        .saying("no such process");
    start(&["--rootfs", DEFAULT, "-i", "x"])
        .expect(2)
        .saying("need a dataset");
    start(&[]).expect(2).saying("DATASET");
    let shell = place.run(&["shell", "--rootfs", DEFAULT, "--", "echo", "here"]);
    assert_eq!(shell.expect(0).stdout, "here\n");
}

fn a_shell_and_a_repl_are_driven_across_calls() {
    let place = Place::new();
    let sleep = marked_sleep();
    let workspace = Workspace::on_toolchain(&place, &[]);
    workspace
        .session("start", &["--name", "main", "--columns", "200"])
        .expect(0);
    workspace
        .session("start", &["--name", "main"])
        .expect(2)
        .saying("is running");
    workspace.converse("cd /usr; x=$((6 * 7)); stty size", "24 200");
    workspace.session("resize", &["main", "50", "150"]).expect(0);
    eventually("it is resized", || {
        workspace.converse("stty size", r"\d+ \d+\r").contains("50 150")
    });

    workspace
        .session("send", &["main", &format!("sleep {sleep}")])
        .expect(0);
    await_sleeper(&sleep);
    workspace
        .session("read", &["main", "--until", "never", "--wait", "0.1"])
        .expect(124);
    workspace.session("interrupt", &["main"]).expect(0);
    workspace.converse("echo $? $x $PWD", "130 42 /usr");

    workspace.converse("perl -ne 'print eval, qq(\\n)'; echo left $?", "perl");
    workspace.converse("$y = 1000 + 234", "1234");
    workspace.converse("$y * 2", "2468");
    workspace.session("close", &["main"]).expect(0);
    workspace.session("read", &["main", "--until", "left 0"]).expect(0);
    workspace
        .session("read", &["main", "--from", "0"])
        .expect(0)
        .saying("24 200");
    workspace
        .session("read", &["main", "--until", "("])
        .expect(2)
        .saying("unclosed group");

    workspace.converse(&format!("setsid sleep {sleep} & echo $((x + 1))"), "43");
    await_sleeper(&sleep);
    workspace.session("stop", &["main"]).expect(0);
    assert_eq!(processes_with(&sleep), [0; 0]);
    workspace
        .session("read", &["main"])
        .expect(2)
        .saying("there is no session");
}

fn a_session_on_pipes_runs_in_the_background() {
    let place = Place::new();
    let workspace = Workspace::on_toolchain(&place, &[]);
    let start = |name: &str, flags: &[&str], script: &str| {
        let words = [&["--no-terminal", "--name", name], flags, &["--", "sh", "-c", script]].concat();
        workspace.session("start", &words).expect(0);
    };
    let finish = |name: &str| {
        let flags = [name, "--until", "never", "--wait", "120", "--result", "read.json"];
        (workspace.session("read", &flags).expect(1), place.json("read.json"))
    };
    start("count", &["-e", "A=to stderr"], "wc -l; echo $A >&2; exit 3");
    start("flood", &[], "head -c 20000000 /dev/zero; echo last");
    start("late", &["--timeout", "0.2"], "sleep 600");
    workspace.session("send", &["count", "-n"]).expect(0);
    workspace.session("close", &["count"]).expect(0);
    let (counted, result) = finish("count");
    assert_eq!((&*counted.stdout, &*counted.stderr), ("1\n", "to stderr\n"));
    assert_eq!(result["end"]["exit_status"], 3);
    workspace
        .session("send", &["count", "more"])
        .expect(2)
        .saying("has ended");
    assert_eq!(finish("late").1["end"]["outcome"], "timeout");
    let (flooded, result) = finish("flood");
    assert!(flooded.stdout.ends_with("last\n") && result["dropped"].as_u64() > Some(0));
    assert_eq!(
        flooded.stdout.len() as u64 + result["dropped"].as_u64().unwrap(),
        20_000_005
    );
    workspace.session("list", &[]).expect(0).saying("ended with 3");

    // What a reader was waiting for when it was killed goes to the next.
    start("echo", &[], "cat");
    let waiting = ["workspace", "session", "read", &workspace.name, "echo", "--wait", "600"];
    let reader = Background::start(&mut place.command(&waiting));
    workspace.sh("sleep 0.3");
    drop(reader);
    workspace.session("send", &["echo", "kept"]).expect(0);
    workspace.session("read", &["echo", "--until", "kept"]).expect(0);

    let forgotten = Workspace::on_toolchain(&place, &["--expire", "5"]);
    forgotten.session("start", &[]).expect(0);
    eventually("an unused session keeps nothing alive", || forgotten.listed().is_none());
}

fn a_fork_has_the_files_and_none_of_the_processes() {
    let place = Place::new();
    let sleep = marked_sleep();
    let parent = Workspace::on_toolchain(&place, &["-w", "/app", "-e", "A=1", "--disk", "50M"]);
    let build = "echo 'int main(void) { return 7; }' > a.c; make -s a";
    parent.sh(&format!(
        "{build}; head -c 8M /dev/urandom > /big-{sleep}; rm /usr/bin/tar; sleep {sleep} &"
    ));
    let first = parent.fork();
    assert_eq!(
        first.sh("make -q a && ./a; echo $? $A $PWD; command -v tar || :"),
        "7 1 /app\n"
    );
    assert_eq!(first.sh("cat /proc/*/comm | grep -c sleep || :"), "0\n");
    assert_eq!(
        first.listed().unwrap()["isolation"],
        parent.listed().unwrap()["isolation"]
    );

    first.sh("echo first > mine");
    let forks = Vec::from_iter((0..10).map(|number| {
        parent.sh(&format!("echo // {number} >> a.c"));
        parent.fork()
    }));
    assert_eq!(
        forks[0].sh("ls; tail -n 1 a.c; make -q a || echo stale"),
        "a\na.c\n// 0\nstale\n"
    );
    let layers = format!("{}/proofbox-*/workspaces/*/layers", place.scratch.display());
    let copies = || place.host(&format!("ls {layers}/*/big-{sleep} 2> /dev/null | wc -l"));
    assert_eq!(copies(), "1\n");

    parent.sh("truncate -s 30M sparse sparse2");
    parent.ask("fork", &[]).expect(1).saying("/app/sparse");
    parent.sh("rm sparse*; echo // after >> a.c");
    assert_eq!(parent.fork().sh("tail -n 1 a.c"), "// after\n");

    drop(parent);
    assert_eq!(processes_with(&sleep), [0; 0]);
    assert_eq!(forks[9].sh("tail -n 1 a.c; cat /big-* | wc -c"), "// 9\n8388608\n");
    drop(forks);
    first.kill();
    drop(first);
    eventually("the shared layer is removed", || copies() == "0\n");
}

fn forks_of_forks_equal_their_parents() {
    let place = Place::new();
    let mut parent = Workspace::on_toolchain(&place, &[]);
    for round in 0..36 {
        parent.sh(&format!("set {round}\n{}", include_str!("shuffle-files.sh")));
        let fork = parent.fork();
        let list = include_str!("list-files.sh");
        assert_eq!(fork.sh(list), parent.sh(list), "round {round}");
        // Both a long line of forks and many forks of one parent make layers that must be merged.
        if round % 16 > 8 {
            parent = fork;
        }
    }
}

fn a_fork_keeps_the_owners_of_subordinate_ids() {
    let place = with_subordinate_ids();
    let parent = Workspace::on_toolchain(&place, &["--users", "subordinate", "--user", "daemon", "-w", "/app"]);
    parent.sh("umask 077; mkdir /tmp/own; echo mine | tee file /tmp/own/file");
    let fork = parent.fork().fork();
    drop(parent);
    let script = "echo more >> file; stat -c %U:%G:%a file /tmp/own; cat /tmp/own/*";
    assert_eq!(fork.sh(script), "daemon:daemon:600\ndaemon:daemon:700\nmine\n");
    fork.exec(&["--user", "nobody"], "cat file")
        .expect(1)
        .saying("Permission denied");

    let layers = format!("{}/proofbox-*/workspaces/*/layers", place.scratch.display());
    let copies = || place.host(&format!("ls -d {layers}/*/tmp/own 2> /dev/null | wc -l"));
    assert_eq!(copies(), "1\n");
    drop(fork);
    eventually("the layer is removed", || copies() == "0\n");
}

fn a_fork_reaches_what_its_parent_does_and_never_the_host() {
    let place = among_stand_ins();
    let said = on_the_host(&place, include_str!("fork-networks.sh")).expect(0).stdout;
    let expected = [
        "host: world world host host",
        "no network: unknown unknown refused",
        "outbound: world world refused refused",
        "narrowed: world unknown refused refused",
        "cut off: unknown unknown refused refused",
        "opened: world world refused refused",
        "ports: sandbox refused",
    ];
    assert_eq!(Vec::from_iter(said.lines()), expected);
}

fn a_fork_sees_writes_through_shared_memory() {
    let place = Place::new();
    let parent = Workspace::on_toolchain(&place, &["-w", "/app"]);
    place.write("mapper.c", include_str!("mapper.c"));
    place
        .run(&["workspace", "cp", "mapper.c", &format!("{}:", parent.name)])
        .expect(0);
    parent.sh("make -s mapper; printf - > mapped");
    parent.session("start", &["--name", "main", "./mapper"]).expect(0);
    for letter in ["a", "b", "c"] {
        parent.converse(letter, "written");
        assert_eq!(parent.fork().sh("sleep 0.05; cat mapped"), letter);
    }
}

fn a_snapshot_is_a_rootfs() {
    let place = Place::new();
    let name = format!("snapshot-{}", marked_sleep());
    let parent = Workspace::on_toolchain(&place, &["-w", "/app", "-e", "SECRET=1"]);
    parent.sh("echo parent > a; echo old > b; chmod 0 a; rm /usr/bin/tar");
    let fork = parent.fork();
    fork.sh("rm b; echo fork > c");
    fork.ask("snapshot", &["--name", DEFAULT]).expect(2).saying("shipped");
    fork.ask("snapshot", &["--name", &name]).expect(0).saying("sha256:");
    drop((parent, fork));

    let script = "cat *; stat -c %a a; echo $PWD $LANG ${SECRET-}; command -v tar || :";
    let expected = "parent\nfork\n0\n/app C.UTF-8\n";
    assert_eq!(Workspace::start_in(&place, &["--rootfs", &name]).sh(script), expected);
    let ran = place.run(&["run", "--rootfs", &name, "--no-checkout", "sh", "-c", script]);
    assert_eq!(ran.expect(0).stdout, expected);
    place.run(&["rootfs", "remove", &name]).expect(0);
}

fn a_dockerfiles_user_directory_and_variables_hold() {
    let place = Place::new();
    place.write(
        "image/Dockerfile",
        format!("FROM {DEFAULT}\nENV A=1\nWORKDIR /app\nUSER nobody\n"),
    );
    let workspace = Workspace::start_in(&place, &["--rootfs", "image"]);
    let script = "id -un; echo $A $PWD; touch own";
    assert_eq!(workspace.sh(script), "nobody\n1 /app\n");
    assert_eq!(workspace.fork().sh(script), "nobody\n1 /app\n");
    assert_eq!(workspace.exec(&["--user", "root"], "id -u").expect(0).stdout, "0\n");
    workspace
        .session("start", &["--name", "main", "--user", "daemon"])
        .expect(0);
    workspace.converse("id", r"uid=1\(daemon\)");
    let unknown = ["workspace", "start", "--rootfs", "image", "--user", "absent"];
    place.run(&unknown).expect(2).saying("absent");
}

fn files_are_copied_without_tools_and_never_from_the_host() {
    let place = Place::new();
    place.write("in/deep/file", "content");
    place.write("secret", "of the host");
    let parent = Workspace::on_toolchain(&place, &[]);
    let secret = place.path("secret").display().to_string();
    parent.sh(&format!(
        "cd /tmp; ln -s /proc/self/exe exe; ln -s /proc/self/root{secret} root; ln -s {secret} plain"
    ));
    let workspace = parent.fork();
    workspace.sh("rm /usr/bin/{tar,cp,mkdir,bash,dash}");
    let copy = |from: &str, to: &str| {
        let [from, to] = [from, to].map(|path| path.replace("ws:", &format!("{}:", workspace.name)));
        place.run(&["workspace", "cp", &from, &to])
    };
    copy("in/.", "ws:/made/here").expect(0);
    place.host("mkdir -m 750 out");
    copy("ws:/made/here/.", "out").expect(0);
    assert_eq!(place.host("diff -r in out; stat -c %a out"), "750\n");
    for path in ["ws:/tmp/exe", "ws:/tmp/root", "ws:/tmp/plain", "ws:/proc/self/environ"] {
        copy(path, "taken").expect(1);
        assert!(!place.path("taken").exists());
    }
    copy("in/deep/file", "ws:/tmp/plain").expect(0);
    assert_eq!(place.read("secret"), "of the host");
}
