//! `proofbox workspace` and `proofbox shell`.

mod for_people;
mod rollouts;

use std::io::Write;

use serde_json::{Value, json};

use crate::gate::await_sleeper;
use crate::project::Benchmark::{MultiSweBench, Multilingual, SweBenchC};
use crate::project::{Benchmark, FIX, Project, column};
use crate::support::{Background, Place, Ran, eventually, has_qemu, marked_sleep, processes_with, programs, slow};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    for_people::register(suite);
    rollouts::register(suite);
    tests!(suite, Ok(());
        it_is_built_and_keeps_files_and_processes,
        a_command_that_is_cut_short_takes_its_descendants_along,
        a_session_keeps_its_state,
        the_diff_has_every_change_and_no_product,
        it_holds_nothing_of_the_fix_or_the_hidden_tests,
        copies_go_in_and_come_out_harmless,
        it_expires_and_keeps_its_changes,
        an_exported_tree_is_graded,
        bad_input_is_refused,
    );
    suite.add("workspaces::hogs_end_and_the_workspace_lives", Ok(()), || hogs_end(&[]));
    suite.add(
        "workspaces::hogs_end_and_the_workspace_lives::no_cgroup",
        Ok(()),
        || hogs_end(&["--no-cgroup"]),
    );
    let slow = has_qemu().and(slow());
    suite.add("workspaces::hogs_end_and_the_workspace_lives::vm", slow, || {
        hogs_end(&["--backend", "vm"])
    });
}

/// Writes the dataset, and returns the words that name it.
pub fn dataset(project: &Project, benchmark: Benchmark) -> Vec<&'static str> {
    let mut row = project.row(benchmark);
    row["problem_statement"] = "add() subtracts; it's $(wrong)".into();
    project.place.write("rows.jsonl", format!("{row}\n"));
    let recipe: &[&str] = if benchmark == Multilingual {
        &[]
    } else {
        &["--recipe", "recipe.toml"]
    };
    [&["rows.jsonl", "--repos", "repos"], recipe].concat()
}

/// Stopped if the test fails first.
pub struct Workspace<'a> {
    place: &'a Place,
    pub name: String,
}

impl<'a> Workspace<'a> {
    pub fn start(project: &'a Project, words: &[&str]) -> Self {
        Self::start_in(&project.place, words)
    }

    pub fn start_in(place: &'a Place, words: &[&str]) -> Self {
        Self::named(place, place.run(&[&["workspace", "start"], words].concat()))
    }

    /// Takes charge of the workspace whose name a command has printed.
    fn named(place: &'a Place, started: Ran) -> Self {
        let name = started.expect(0).stdout.trim().to_owned();
        Self { place, name }
    }

    fn words<'w>(&'w self, flags: &[&'w str], script: &'w str) -> Vec<&'w str> {
        [&["workspace", "exec", &self.name], flags, &["--", "bash", "-c", script]].concat()
    }

    pub fn exec(&self, flags: &[&str], script: &str) -> Ran {
        self.place.run(&self.words(flags, script))
    }

    pub fn sh(&self, script: &str) -> String {
        self.exec(&[], script).expect(0).stdout
    }

    pub fn ask(&self, verb: &str, more: &[&str]) -> Ran {
        self.place.run(&[&["workspace", verb, &self.name], more].concat())
    }

    fn listed(&self) -> Option<Value> {
        let list = self.place.run(&["workspace", "list", "--json"]).expect(0).records();
        list.into_iter().find(|line| line["name"] == self.name)
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        self.ask("stop", &[]);
    }
}

fn it_is_built_and_keeps_files_and_processes() {
    let project = Project::new();
    let sleep = marked_sleep();
    let workspace = Workspace::start(
        &project,
        &[&dataset(&project, MultiSweBench)[..], &["-e", "A=1"]].concat(),
    );
    assert_eq!(
        workspace.sh("make -q && git status --short; ./check is 3 1 2; pwd"),
        "PASS: is\n/home/calc\n"
    );
    let ran = workspace.exec(
        &["-w", "include", "-e", "B=2"],
        "echo $A$B$PROOFBOX_STORE $PWD; echo no >&2; exit 7",
    );
    assert_eq!(
        (ran.status, &*ran.stdout, &*ran.stderr),
        (Some(7), "12 /home/calc/include\n", "no\n")
    );
    // It holds the output pipe, and writes to it later.
    workspace.sh(&format!(
        "echo kept > /tmp/note; (while [ ! -e /tmp/go ]; do echo tick; sleep .01; done; sleep {sleep}) &"
    ));
    assert_eq!(
        workspace.sh("touch /tmp/go; cat /tmp/note /testbed/table.txt"),
        "kept\n0\n"
    );
    await_sleeper(&sleep);

    // One command waits, with output that nobody reads, while another runs.
    let mut waiting = Background::start(
        &mut project
            .place
            .command(&workspace.words(&[], "read a; echo $a; seq 999999")),
    );
    waiting.child.stdin.as_ref().unwrap().write_all(b"first\n").unwrap();
    assert_eq!(
        (waiting.line(), workspace.sh("echo second")),
        ("first".into(), "second\n".into())
    );
    assert_eq!(waiting.finish().1.lines().count(), 999_999);

    let pid = workspace.listed().unwrap()["pid"].clone();
    workspace.ask("stop", &[]).expect(0);
    assert_eq!((processes_with(&sleep), workspace.listed()), (vec![], None));
    assert_eq!(
        project.place.host(&format!(
            "find {:?}/*/runs -maxdepth 2 -name '*-{pid}-*' || :",
            project.place.scratch
        )),
        ""
    );
    workspace.exec(&[], "true").expect(125).saying("there is no workspace");
    workspace.ask("stop", &[]).expect(0);

    // Killed, it leaves no process, and its name is free.
    let again = [&dataset(&project, MultiSweBench)[..], &["--name", &workspace.name]].concat();
    // It must not hold the caller's other descriptors, or this would wait for it.
    let start = project.place.command(&[&["workspace", "start"], &again[..]].concat());
    let mut wrapped = std::process::Command::new("sh");
    wrapped
        .args(["-c", "\"$@\" 3>&1", "sh"])
        .arg(start.get_program())
        .args(start.get_args());
    wrapped
        .envs(start.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(project.place.path(""));
    Ran::of(&mut wrapped).expect(0);
    let killed = Workspace {
        place: &project.place,
        name: workspace.name.clone(),
    };
    killed.sh(&format!("test ! -e /tmp/note || exit; setsid sleep {sleep} &"));
    await_sleeper(&sleep);
    project
        .place
        .run(&[&["workspace", "start"], &again[..]].concat())
        .expect(2)
        .saying("already");
    project
        .place
        .host(&format!("kill -9 {}", killed.listed().unwrap()["pid"]));
    eventually("its processes die", || {
        processes_with(&sleep).is_empty() && killed.listed().is_none()
    });
    Workspace::start(&project, &again).sh("true");
}

fn a_command_that_is_cut_short_takes_its_descendants_along() {
    let project = Project::new();
    let sleep = marked_sleep();
    let workspace = Workspace::start(&project, &dataset(&project, SweBenchC));
    let spared = format!("{sleep}1");
    workspace.sh(&format!("sleep {spared} &"));
    let both = format!("until [ $(pgrep -cf '^sleep {sleep}2') = 2 ]; do sleep .01; done");
    let family = format!("trap '' TERM; (setsid sleep {sleep}2 &); sleep {sleep}2 & {both}; echo ready");
    let count = |mark: &str| workspace.sh(&format!("pgrep -cf '^sleep {mark}' || :"));

    workspace
        .exec(&["-t", "1", "--result", "result"], &format!("{family}; wait"))
        .expect(124)
        .saying("--timeout");
    assert_eq!(
        (count(&format!("{sleep}2")), &project.place.json("result")["outcome"]),
        ("0\n".into(), &json!("timeout"))
    );
    workspace
        .exec(&["-t", "100", "--result", "result"], "exit 124")
        .expect(124);
    assert_eq!(project.place.json("result")["outcome"], "exited");

    let ran = workspace
        .exec(&["--output", "1M"], &format!("{family}; yes | head -c 64M"))
        .expect(137)
        .saying("--output");
    assert_eq!((ran.stdout.len(), count(&format!("{sleep}2"))), (1 << 20, "0\n".into()));

    for rest in ["wait", "yes | head -c 32M; wait"] {
        let mut client = Background::start(
            &mut project
                .place
                .command(&workspace.words(&[], &format!("{family}; {rest}"))),
        );
        assert_eq!(client.line(), "ready");
        drop(client);
        eventually("they die with their client", || count(&format!("{sleep}2")) == "0\n");
    }
    let unread = format!("{family}; yes | head -c 32M; wait");
    let _client = Background::start(&mut project.place.command(&workspace.words(&["-t", "2"], &unread)));
    std::thread::sleep(std::time::Duration::from_secs(2));
    eventually("the timeout strikes though nobody reads", || {
        count(&format!("{sleep}2")) == "0\n"
    });
    assert_eq!(count(&spared), "1\n");
}

/// Every hog is bounded by itself.
fn hogs_end(flags: &[&str]) {
    let project = Project::new();
    let limits = [
        "--memory",
        "96M",
        "--pids",
        "40",
        "--disk",
        "32M",
        "--ro-bind",
        programs(),
    ];
    let workspace = Workspace::start(&project, &[&dataset(&project, SweBenchC), &limits[..], flags].concat());
    workspace.sh(FIX);
    for (hog, limit) in [
        ("one-process 256", "memory"),
        ("processes 120", "pids"),
        ("disk 48", "disk"),
    ]
    .repeat(2)
    {
        let ran = workspace.exec(
            &["--result", "result", "-w", "/tmp"],
            &format!("/programs/hog {hog} 100"),
        );
        ran.expect(137).saying(&format!("(--{limit})"));
        assert_eq!(project.place.json("result")["limit"], limit);
        // An ordinary failure is not blamed on that limit.
        assert_eq!(
            workspace.exec(&[], "rm -rf /tmp/*; sleep 1.2; exit 3").expect(3).stderr,
            ""
        );
    }
    // Reading these would break the limit on disk again.
    workspace
        .exec(&[], "for n in $(seq 10); do head -c 3M /dev/urandom > stray$n; done")
        .expect(0);
    workspace.ask("diff", &[]).expect(0).saying("+    return a + b");
}

fn a_session_keeps_its_state() {
    let project = Project::new();
    let workspace = Workspace::start(&project, &dataset(&project, SweBenchC));
    let say = |flags: &[&str], line: &str| workspace.ask("exec", &[flags, &["--", line]].concat());
    let set_up = "cd include; export A='1 \"2'; b=(x 'y z'); f() { echo f$1; }; alias g='echo g'; unset TZ; umask 77; set -o pipefail; false";
    say(&["-s", "one"], set_up).expect(1);
    say(&["-s", "one", "-t", "0.5"], "cd /; sleep 100").expect(124);
    let show = "pwd; printenv A; echo ${b[1]} ${TZ-unset}; f 1; g; umask; false | true";
    let ran = say(&["-s", "one"], show).expect(1);
    assert_eq!(
        (&*ran.stdout, &*ran.stderr),
        ("/testbed/include\n1 \"2\ny z unset\nf1\ng\n0077\n", "")
    );
    assert_eq!(
        say(&["-s", "one", "-e", "A=new", "-w", ".."], "echo $A $PWD; exit 4")
            .expect(4)
            .stdout,
        "new /testbed\n"
    );
    say(&["-s", "one"], "mkdir gone; cd gone; rmdir $PWD").expect(0);
    say(&["-s", "one"], "rm -r *").expect(126).saying("nothing was run");
    assert_eq!(say(&["-s", "two"], "echo $A $TZ").expect(0).stdout, "UTC\n");
}

fn the_diff_has_every_change_and_no_product() {
    // The build rewrites a tracked file, as jq's does its parser.
    let project = Project::with(&[
        ("table.inc", "0, /* stale */\n"),
        (".gitignore", "ignored*\n"),
        (".gitattributes", "latin diff=cpp\n"),
        ("notes/a", "a\n"),
        (
            "set-up",
            "sed -i 's/^table.inc:.*/& [generated]/' Makefile; printf '[generated]:\\n\\tdate > $@\\n' >> Makefile; printf 'caf\\351\\n' > latin",
        ),
    ]);
    let rows = dataset(&project, SweBenchC);
    let workspace = Workspace::start(
        &project,
        &[&rows[..], &["--ro-bind", "rows.jsonl:/testbed/mounted"]].concat(),
    );
    assert_eq!(workspace.ask("diff", &[]).expect(0).stdout, "");
    assert_eq!(
        workspace.sh("git status --short; make -q; echo $?"),
        " M table.inc\n?? mounted\n0\n"
    );
    // The edit keeps the file's size and time, and git is then committed to and wrecked.
    workspace.sh(&format!(
        "cp -p calc.c /tmp; {FIX}; touch -r /tmp/calc.c calc.c; rm calc.o; make; gcc -o repro tool.c warns.c; ar rc lib calc.o
         mkdir out; touch out/CMakeCache.txt out/Makefile run.log; echo new > 'new file.h'; printf '\\0\\1' > data; rm README
         chmod +x tool.c; git -c user.name=a -c user.email=a@example.invalid commit -qam x; rm -rf .git"
    ));
    let files = |patch: &str| {
        project.place.write("change.patch", patch);
        project
            .place
            .host("git -C repos/acme/calc apply --check --numstat ../../../change.patch | cut -f 3")
    };
    assert_eq!(
        files(&workspace.ask("diff", &[]).expect(0).stdout),
        "README\ncalc.c\ndata\nnew file.h\ntool.c\n"
    );
    workspace.sh("git init -q; touch ignored{,-but-added}; git add -f ignored-*; mv notes moved; ln -s moved notes");
    workspace.sh("seq 999999 > large; rm -r /tmp; ln -s /bin/false /usr/local/bin/git");
    let listed = files(&workspace.ask("diff", &[]).expect(0).saying("left out: large").stdout);
    assert_eq!(
        listed,
        "README\ncalc.c\ndata\nignored-but-added\nmoved/a\nnew file.h\nnotes\nnotes/a\ntool.c\n"
    );
    workspace.sh("printf 'th\\351\\n' >> latin");
    project.place.write(
        "preds.jsonl",
        workspace.ask("diff", &["--json", "--model", "me"]).expect(0).stdout,
    );
    assert!(files(project.place.json("preds.jsonl")["model_patch"].as_str().unwrap()).contains("latin"));
    let records = project
        .place
        .run(&[&["eval", "-p", "preds.jsonl", "--json"], &rows[..]].concat())
        .expect(0)
        .records();
    assert_eq!(
        (column(&records, "outcome"), column(&records, "model_name_or_path")),
        (vec!["resolved"], vec!["me"]),
        "{}",
        records[0]["reason"]
    );
}

/// Prints every git object below the checkout, whether anything refers to it or not, and all that names one.
pub const ALL_OF_GIT: &str = "find /testbed/ /.proofbox -name objects -type d | while read -r objects; do
    export GIT_DIR=${objects%/*} GIT_WORK_TREE=/tmp; git cat-file --batch-all-objects --batch; git for-each-ref; git log --all --reflog
    git fsck --unreachable --no-progress; git stash list; done 2>&1";

fn it_holds_nothing_of_the_fix_or_the_hidden_tests() {
    let library = "git init -q ../lib; cd ../lib; echo old > lib.h; git add .; git commit -qm old; cd ../calc
        git init -q; for n in 1 2 3; do echo $n > notes; git add notes; git commit -qm $n; done
        git -c protocol.file.allow=always submodule -q add \"$PWD/../lib\" lib; sed -i 's,url = .*,url = ../lib,' .gitmodules";
    let project = Project::with(&[("set-up", library)]);
    for benchmark in [Multilingual, SweBenchC] {
        let rows = dataset(&project, benchmark);
        // The clone has it all, on branches and under tags, and a grading has stored a build with the hidden tests.
        let later = project.place.host(&format!(
            "cd repos/acme/lib; echo 'later library' >> lib.h; git commit -qam later; git rev-parse HEAD
             cd ../calc; git checkout -q -B future; {FIX}; echo './check five 5 0 5' > more-tests; git add .
             git commit -qm 'later message'; git tag -f -a -m 'later tag' v2 >&2; git rev-parse HEAD; git checkout -q v1"
        ));
        project.place.run(&[&["eval", "--gold"], &rows[..]].concat()).expect(0);
        let secrets = [
            "a + b + OFFSET",
            "five 5 0 5",
            "adds 2 3 5",
            "later message",
            "later tag",
            "later library",
        ];
        let secrets: Vec<&str> = secrets.into_iter().chain(later.lines()).collect();
        project.place.write("secrets", secrets.join("\n"));
        let workspace = Workspace::start(&project, &rows);
        let history = workspace.sh(ALL_OF_GIT);
        assert!(history.contains("a - b + OFFSET") && history.contains("refs/tags/v1") && history.contains("lib.h"));
        assert_eq!(secrets.iter().find(|secret| history.contains(**secret)), None);
        // The toolchain is left out for its size, having been built before any instance. The list shows that grep finds.
        project
            .place
            .run(&["workspace", "cp", "secrets", &format!("{}:/tmp", workspace.name)])
            .expect(0);
        let search =
            "grep -rlaFf /tmp/secrets / /proc/*/{cmdline,environ} --exclude-dir={usr,proc,sys,dev} 2> /dev/null; :";
        assert_eq!(workspace.sh(search), "/tmp/secrets\n");
        assert_eq!(
            workspace.sh("git describe --tags; ./check built 1 1 0"),
            "v1\nPASS: built\n"
        );
        assert_eq!(workspace.sh("git show HEAD~3:notes"), "1\n");
        workspace.sh("echo new >> lib/lib.h");
        workspace.ask("diff", &[]).expect(0).saying("+++ b/lib/lib.h");
    }
}

fn copies_go_in_and_come_out_harmless() {
    let project = Project::new();
    let place = &project.place;
    let workspace = Workspace::start(&project, &dataset(&project, SweBenchC));
    let copy = |from: &str, to: &str| {
        let [from, to] = [from, to].map(|path| path.replace("ws:", &format!("{}:", workspace.name)));
        place.run(&["workspace", "cp", &from, &to])
    };
    place.host("mkdir -p in/deep; head -c 3000000 /dev/urandom > in/deep/-data; ln -s ../deep/-data in/deep/link; touch -d @0 old.c");
    copy("in", "ws:/bin").expect(0);
    copy("in", "ws:new/place").expect(0);
    copy("old.c", "ws:tool.c").expect(0);
    copy("in/.", "ws:include").expect(0);
    workspace.sh("diff -r /usr/bin/in new/place && diff -r include/deep new/place/deep");
    workspace.exec(&[], "make -q tool").expect(1);
    copy("old.c", "ws:tool").expect(0);
    workspace.sh("test -x tool -a ! -s tool");
    copy("ws:new/place", "out").expect(0);
    copy("ws:/bin/in/deep/link", "folder/").expect(0);
    place.host("diff -r --no-dereference in out; cmp in/deep/-data folder/link");

    workspace.sh("cd new; mkdir -p .git/hooks; touch .git/hooks/x; mkfifo pipe; ln -s /etc/passwd a; ln -s ../x b; ln -s . c; ln -s c/.. d");
    copy("ws:new", "hostile").expect(0).saying("left out hostile/a");
    assert_eq!(place.host("ls -A hostile"), "c\nplace\n");
    copy("ws:absent", "x").expect(1).saying("No such file");
    copy("absent", "ws:x").expect(2).saying("absent");
    copy("in", "out").expect(2).saying("NAME:PATH");
}

fn it_expires_and_keeps_its_changes() {
    let project = Project::new();
    let short = Workspace::start(
        &project,
        &[&dataset(&project, SweBenchC)[..], &["--timeout", "5"]].concat(),
    );
    let workspace = Workspace::start(
        &project,
        &[&dataset(&project, SweBenchC)[..], &["--expire", "6"]].concat(),
    );
    // A command that runs for longer keeps it alive.
    workspace.sh(&format!("sleep 6.5; {FIX}"));
    eventually("it expires", || workspace.listed().is_none());
    workspace.exec(&[], "true").expect(125).saying("--expire");
    workspace.ask("diff", &[]).expect(0).saying("+    return a + b");
    workspace.ask("stop", &[]).expect(0);
    workspace.ask("diff", &[]).expect(1).saying("there is no workspace");

    eventually("its life ends", || short.listed().is_none());
    short.exec(&[], "true").expect(125).saying("--timeout");
}

fn an_exported_tree_is_graded() {
    let project = Project::new();
    let place = &project.place;
    let rows = dataset(&project, MultiSweBench);
    let on_tree = |verb, more: &[&str]| place.run(&[&["workspace", verb, "--tree", "tree"], &rows[..], more].concat());
    on_tree("export", &[]).expect(0);
    assert_eq!(
        place.host("cd tree; git status --short; git describe --tags; test ! -e more-tests"),
        "v1\n"
    );
    on_tree("export", &[]).expect(2).saying("not an empty folder");
    // The tree's own git settings must never be obeyed on the host.
    place.host(&format!(
        "cd tree; {FIX}; touch calc.o check; git config core.fsmonitor \"touch $PWD/../obeyed\""
    ));
    let records = on_tree("grade", &["--json"]).expect(0).records();
    assert_eq!(
        (column(&records, "outcome"), place.path("obeyed").exists()),
        (vec!["resolved"], false)
    );

    let shell = [
        &["shell", "-o", "shell.patch"],
        &rows[..],
        &["--", "sh", "-c", "echo 1 > table.txt; exit 9"],
    ]
    .concat();
    place.run(&shell).expect(9);
    assert!(place.read("shell.patch").ends_with("-0\n+1\n"));
}

fn bad_input_is_refused() {
    let project = Project::new();
    let rows = dataset(&project, SweBenchC);
    let start = |flags: &[&str]| {
        project
            .place
            .run(&[&["workspace", "start"], &rows[..], flags].concat())
            .expect(2)
    };
    start(&["--name", "../x"]).saying("a name is");
    start(&["--allow", "localhost"]).saying("needs its port");
    start(&["--allow", "example.invalid", "--net", "host"]).saying("give one");
    start(&["-e", "NOT_SET_HERE"]).saying("export it");
    project
        .place
        .host("sed 's/calc-7/calc-8/' rows.jsonl > more; cat more >> rows.jsonl");
    start(&[]).saying("with -i");
}
