//! Being stopped or killed, at any moment.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use crate::gate::{Gate, await_sleeper, sleepers};
use crate::project::Benchmark::{Multilingual, SweBenchC};
use crate::project::{FIX, Project, column};
use crate::support::{Background, Place, all_processes, eventually, has_qemu, marked_sleep, processes_with};
use crate::workspaces::{Workspace, dataset};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        sigkill_at_any_moment_leaves_nothing,
        ctrl_c_keeps_what_finished_and_leaves_nothing,
        a_job_hit_from_outside_is_run_again_and_not_stored,
        a_candidate_that_kills_itself_is_not_our_fault,
        time_spent_suspended_is_no_timeout,
        ctrl_z_on_eval_changes_no_verdict,
        the_clock_waits_for_whichever_of_our_processes_is_stopped,
        a_hung_command_times_out_while_proofbox_is_stopped,
        a_signal_to_the_keeper_or_init_is_our_fault,
        a_command_cannot_pose_as_a_signal_from_outside,
        a_workspace_command_cannot_escape_through_its_parent,
    );
    tests!(suite, has_qemu();
        sigkill_takes_the_virtual_machine_along,
        the_virtual_machines_clock_waits_for_a_stopped_proofbox,
    );
}

fn stat_field(pid: i32, field: usize) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(field).map(String::from)
}

fn parent(pid: i32) -> Option<i32> {
    stat_field(pid, 1)?.parse().ok()
}

fn is_alive(pid: i32) -> bool {
    stat_field(pid, 0).is_some_and(|state| state != "Z")
}

fn send(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

fn is_stopped(pid: i32) -> bool {
    stat_field(pid, 0).is_some_and(|state| state == "T")
}

/// The processes between a test and its command.
#[derive(Clone, Copy, Debug)]
enum Role {
    Supervisor,
    Keeper,
    Init,
}

impl Role {
    fn find(self, running: &Background) -> i32 {
        let only_child = |of: i32| {
            let child = all_processes().find(|&pid| parent(pid) == Some(of));
            child.unwrap()
        };
        match self {
            Self::Supervisor => running.child.id() as i32,
            Self::Keeper => only_child(Self::Supervisor.find(running)),
            Self::Init => only_child(Self::Keeper.find(running)),
        }
    }
}

/// Starts `proofbox run`, and returns once its shell has begun on `script`.
fn start_shell(place: &Place, flags: &[&str], script: &str) -> Background {
    let script = format!("echo ready; {script}");
    let arguments = [&["run", "--no-checkout"], flags, &["--", "sh", "-c", &script]].concat();
    let mut running = Background::start(&mut place.command(&arguments));
    assert_eq!(running.line(), "ready");
    running
}

fn descendants(root: i32) -> Vec<i32> {
    all_processes()
        .filter(|&pid| std::iter::successors(parent(pid), |&pid| parent(pid)).any(|pid| pid == root))
        .collect()
}

/// Freezes proofbox so that its processes can be listed, kills it, and waits for them all to die.
fn kill_and_wait(running: Background) {
    running.signal(Signal::STOP);
    let pid = running.child.id() as i32;
    // Until one thread has taken the signal, the others go on starting processes.
    eventually("every thread stops", || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let mut states = threads.filter_map(|thread| stat_field(thread.file_name().to_str()?.parse().ok()?, 0));
        states.all(|state| state == "T" || state == "Z")
    });
    let family = descendants(pid);
    drop(running);
    eventually("every process dies", || !family.iter().any(|&pid| is_alive(pid)));
}

/// Lists what runs have left in scratch.
fn runs(place: &Place) -> String {
    place.host("find ../scratch/*/runs -mindepth 2 -maxdepth 2")
}

fn sigkill_at_any_moment_leaves_nothing() {
    let project = Project::at(Place::apart(&["layers", "refs/rootfs"]));
    let place = &project.place;
    let sleep = marked_sleep();
    let patches = [
        project.patch(FIX),
        project.fix_that_runs(&format!("setsid sleep {sleep} &")),
    ];
    let arguments = project.arguments(&project.row(Multilingual), &patches);
    place.run(&["run", "--", "true"]).expect(0);
    let forget = "rm -rf ../store/results ../store/refs/sources ../store/refs/builds";
    let began = Instant::now();
    place.run(&arguments).expect(0);
    let whole = began.elapsed();
    let mut random = 1u64;
    let mut cgroups = Vec::new();
    let mut leftovers = 0;
    // If the timed run was slowed by other work, many kills come too late, and more rounds make up for that.
    for round in 0..500 {
        if round >= 100 && leftovers > 20 {
            break;
        }
        place.host(if round % 2 == 0 {
            forget
        } else {
            "rm -rf ../store/results"
        });
        random = random
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        let running = Background::start(&mut place.command(&arguments));
        std::thread::sleep(whole.mul_f64(((random >> 40) as f64 / (1 << 24) as f64).powi(2)));
        kill_and_wait(running);
        eventually("no sandbox is left", || {
            processes_with(&sleep).is_empty() && processes_with(place.scratch.to_str().unwrap()).is_empty()
        });
        leftovers += runs(place).lines().count();
        let lists = place
            .host("for list in ../scratch/*/runs/*/*/job-*/cgroups.json; do cat $list 2>/dev/null || :; echo; done");
        cgroups.extend(
            lists
                .lines()
                .filter_map(|list| serde_json::from_str::<Vec<String>>(list).ok())
                .flatten(),
        );
    }
    assert!(leftovers > 20, "too few kills struck in mid-work to show anything");
    place.host("rm -rf ../store/results");
    assert_eq!(
        column(&place.run(&arguments).expect(0).records(), "outcome"),
        ["resolved"; 2]
    );
    // What the kernel had not let go of when a run began stays for the next.
    for _ in 0..60 {
        if runs(place).is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_secs(1));
        place.run(&["run", "--", "true"]).expect(0);
    }
    assert_eq!(
        runs(place),
        "",
        "{}",
        place.host("find ../scratch/*/runs -ls 2>&1 | head -n 50")
    );
    assert_eq!(cgroups.iter().find(|group| Path::new(group).exists()), None);
}

fn sigkill_takes_the_virtual_machine_along() {
    let place = Place::new();
    let start = || {
        Background::start(&mut place.command(&["run", "--backend", "vm", "--", "sh", "-c", "echo ready; sleep 100"]))
    };
    let mut running = start();
    assert_eq!(running.line(), "ready");
    kill_and_wait(running);
    for milliseconds in [5, 20, 60, 200, 900] {
        let running = start();
        std::thread::sleep(Duration::from_millis(milliseconds));
        kill_and_wait(running);
    }
}

fn ctrl_c_keeps_what_finished_and_leaves_nothing() {
    let project = Project::at(Place::apart(&["layers", "refs/rootfs"]));
    let place = &project.place;
    let sleep = marked_sleep();
    let patches = [
        project.patch(FIX),
        project.fix_that_runs(&format!("trap '' INT TERM; sleep {sleep}")),
        project.patch("echo >> calc.c"),
    ];
    let arguments = [project.arguments(&project.row(SweBenchC), &patches), vec!["-j", "1"]].concat();
    let mut running = Background::start(&mut place.command(&arguments));
    assert!(running.line().contains("\"resolved\":true"));
    await_sleeper(&sleep);
    running.signal(Signal::INT);
    assert_eq!(running.finish(), (Some(130), String::new()));
    assert_eq!((processes_with(&sleep), runs(place)), (vec![], String::new()));
    assert_eq!(place.host("cat logs/run_evaluation/run/journal/* | wc -l"), "1\n");
}

fn a_job_hit_from_outside_is_run_again_and_not_stored() {
    let project = Project::new();
    let row = project.row(SweBenchC);
    // In each run of the job, a signal hits the child of make or init. SIGKILL to its `sleep` lets it go on.
    let release = (Signal::KILL, "sleep");
    let cases = [
        (vec![(Signal::TERM, "child"), release], "resolved"),
        (vec![(Signal::HUP, "child"), release], "resolved"),
        (vec![(Signal::INT, "child"), release], "resolved"),
        (vec![(Signal::USR1, "child"), release], "resolved"),
        (vec![(Signal::KILL, "child"), release], "resolved"),
        (vec![(Signal::KILL, "init"), release], "resolved"),
        (vec![(Signal::KILL, "init"); 4], "infra_error"),
        (vec![(Signal::USR1, "child"); 4], "infra_error"),
    ];
    for (hits, outcome) in cases {
        let sleep = marked_sleep();
        let patch = project.fix_that_runs(&format!("sleep {sleep} 2>/dev/null; true"));
        let arguments = project.arguments(&row, &[patch]);
        let result = grade_under_fire(&project.place, &arguments, &sleep, &hits);
        assert_eq!(result["outcome"], outcome, "{hits:?}: {result}");
        if outcome == "resolved" {
            assert_eq!(result["flags"], json!(["rerun"]));
        } else {
            let again = grade_under_fire(&project.place, &arguments, &sleep, &[release]);
            assert_eq!(again["outcome"], "resolved", "{hits:?}: {again}");
        }
    }
}

/// Grades one patch whose build runs `sleep`. Each time it does, the next of `hits` is sent to the process that it names.
fn grade_under_fire(place: &Place, arguments: &[&str], sleep: &str, hits: &[(Signal, &str)]) -> serde_json::Value {
    let running = Background::start(&mut place.command(arguments));
    let mut seen = Vec::new();
    for &(signal, victim) in hits {
        let new_sleeper = || sleepers(sleep).into_iter().find(|pid| !seen.contains(pid));
        eventually("the job sleeps", || new_sleeper().is_some());
        let sleeper = new_sleeper().unwrap();
        seen.push(sleeper);
        let ancestors: Vec<i32> = std::iter::successors(Some(sleeper), |&pid| parent(pid))
            .take_while(|&pid| pid != running.child.id() as i32)
            .collect();
        match victim {
            "init" => send(ancestors[ancestors.len() - 2], signal),
            "child" => {
                send(ancestors[1], signal);
                // After SIGINT, bash waits for its command before it acts.
                let _ = kill_process(Pid::from_raw(sleeper).unwrap(), signal);
            }
            _ => send(sleeper, signal),
        }
    }
    serde_json::from_str(&running.finish().1).unwrap()
}

fn time_spent_suspended_is_no_timeout() {
    let project = Project::new();
    let sleep = marked_sleep();
    let arguments = project.arguments(
        &project.row(SweBenchC),
        &[project.fix_that_runs(&format!("sleep {sleep}; true"))],
    );
    let running = Background::start(project.place.command(&arguments).args(["--timeout", "20"]));
    let sleeper = await_sleeper(&sleep);
    let all = descendants(running.child.id() as i32);
    let signal_all = |signal| {
        for &pid in &all {
            let _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
        }
    };
    signal_all(Signal::STOP);
    std::thread::sleep(Duration::from_secs(21));
    signal_all(Signal::CONT);
    // This is long enough for the watchdog to check the time.
    std::thread::sleep(Duration::from_secs(1));
    let _ = kill_process(Pid::from_raw(sleeper).unwrap(), Signal::KILL);
    let result: serde_json::Value = serde_json::from_str(&running.finish().1).unwrap();
    assert_eq!(result["outcome"], "resolved", "{result}");
}

fn a_candidate_that_kills_itself_is_not_our_fault() {
    let project = Project::new();
    for benchmark in [SweBenchC, Multilingual] {
        let patches = [project.fix_that_runs("kill -KILL -1 1; kill -KILL $$")];
        let result = project
            .eval(&project.row(benchmark), &patches, &[])
            .expect(0)
            .records()
            .remove(0);
        assert_eq!(
            (&result["outcome"], &result["flags"]),
            (&json!("build_failed"), &json!(["rerun", "unwatched"])),
            "{result}"
        );
    }
}

fn ctrl_z_on_eval_changes_no_verdict() {
    let project = Project::new();
    let gate = Gate::new();
    let patches = [project.fix_that_runs(&gate.script())];
    let arguments = project.arguments(&project.row(SweBenchC), &patches);
    let mut command = project.place.command(&arguments);
    let running = Background::start(command.args(["--timeout", "15"]).process_group(0));
    await_sleeper(&gate.mark);
    let group = Pid::from_child(&running.child);
    kill_process_group(group, Signal::TSTP).unwrap();
    eventually("proofbox stops", || is_stopped(Role::Supervisor.find(&running)));
    gate.open();
    std::thread::sleep(Duration::from_secs(16));
    kill_process_group(group, Signal::CONT).unwrap();
    let result: serde_json::Value = serde_json::from_str(&running.finish().1).unwrap();
    assert_eq!(result["outcome"], "resolved", "{result}");
    assert_eq!(result["flags"], json!([]), "{result}");
}

/// Stops one of our processes for longer than the time limit, while the command waits for input.
fn stop_past_the_limit(role: Role, flags: &[&str], timeout: u64) {
    let place = Place::new();
    let limit = timeout.to_string();
    let flags = [flags, &["--timeout", &limit]].concat();
    let running = start_shell(&place, &flags, "read line; sleep 0.3; echo $line");
    let pid = role.find(&running);
    send(pid, Signal::STOP);
    eventually("it stops", || is_stopped(pid));
    running.child.stdin.as_ref().unwrap().write_all(b"typed\n").unwrap();
    std::thread::sleep(Duration::from_secs(timeout + 1));
    send(pid, Signal::CONT);
    assert_eq!(running.finish(), (Some(0), "typed\n".to_owned()), "{role:?}");
}

fn the_clock_waits_for_whichever_of_our_processes_is_stopped() {
    std::thread::scope(|scope| {
        for role in [Role::Supervisor, Role::Keeper, Role::Init] {
            scope.spawn(move || stop_past_the_limit(role, &[], 5));
        }
    });
}

fn the_virtual_machines_clock_waits_for_a_stopped_proofbox() {
    stop_past_the_limit(Role::Supervisor, &["--backend", "vm"], 15);
}

fn a_hung_command_times_out_while_proofbox_is_stopped() {
    let place = Place::new();
    let sleep = marked_sleep();
    let script = format!("cat; echo hanging; exec sleep {sleep}");
    let mut running = start_shell(&place, &["--timeout", "4"], &script);
    drop(running.child.stdin.take());
    assert_eq!(running.line(), "hanging");
    running.signal(Signal::STOP);
    let supervisor = Role::Supervisor.find(&running);
    eventually("the command is killed", || processes_with(&sleep) == [supervisor]);
    running.signal(Signal::CONT);
    assert_eq!(running.finish().0, Some(124));
}

fn a_signal_to_the_keeper_or_init_is_our_fault() {
    let place = Place::new();
    for role in [Role::Keeper, Role::Init] {
        for signal in [Signal::HUP, Signal::INT, Signal::USR1, Signal::TERM, Signal::KILL] {
            let running = start_shell(&place, &["--timeout", "30", "--result", "result"], "sleep 100");
            send(role.find(&running), signal);
            assert_eq!(running.finish().0, Some(125), "{signal:?} to {role:?}");
            assert_eq!(place.json("result")["reason"], "the sandbox was killed from outside");
        }
    }
}

fn a_command_cannot_pose_as_a_signal_from_outside() {
    let place = Place::new();
    place.write("signal_init.c", include_str!("../programs/signal_init.c"));
    place
        .run(&["run", "--", "sh", "-c", "gcc signal_init.c && ./a.out"])
        .expect(7);
}

fn a_workspace_command_cannot_escape_through_its_parent() {
    let project = Project::new();
    let workspace = Workspace::start(&project, &dataset(&project, SweBenchC));
    let bystander = marked_sleep();
    workspace.sh(&format!("setsid sleep {bystander} >/dev/null 2>&1 &"));
    let daemon = await_sleeper(&bystander);
    for attack in [
        "kill -KILL $PPID",
        "kill -TERM $PPID",
        "kill -STOP $PPID",
        "while kill -STOP $PPID; do sleep 0.01; done",
    ] {
        let sleep = marked_sleep();
        let script = format!("(setsid sleep {sleep} &); {attack}; sleep {sleep}");
        let ran = workspace.exec(&["--timeout", "2"], &script);
        assert!(matches!(ran.status, Some(124 | 137)), "{attack}: {ran:?}");
        eventually(attack, || processes_with(&sleep).is_empty());
    }
    assert_eq!(sleepers(&bystander), [daemon], "an earlier command's daemon died");
}
