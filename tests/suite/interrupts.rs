//! Being stopped or killed, at any moment.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::project::Benchmark::{Multilingual, SweBenchC};
use crate::project::{FIX, Project, column};
use crate::support::{Background, Place, eventually, has_qemu, marked_sleep, processes_with};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
            sigkill_at_any_moment_leaves_nothing,
            ctrl_c_keeps_what_finished_and_leaves_nothing,
            a_job_killed_from_outside_is_rerun_once,
            a_candidate_that_kills_itself_is_not_our_fault,
    time_spent_suspended_is_no_timeout,
        );
    tests!(suite, has_qemu(); sigkill_takes_the_virtual_machine_along);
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

fn descendants(root: i32) -> Vec<i32> {
    processes_with("")
        .into_iter()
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

fn runs(place: &Place) -> String {
    place.host("find ../scratch/*/runs -mindepth 2 -maxdepth 2")
}

fn sigkill_at_any_moment_leaves_nothing() {
    let project = Project::at(Place::apart(&["layers", "refs/rootfs"]));
    let (place, sleep) = (&project.place, marked_sleep());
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
    let (mut random, mut cgroups, mut leftovers) = (1u64, Vec::new(), 0);
    for round in 0..100 {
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
    for _ in 0..5 {
        if !runs(place).is_empty() {
            std::thread::sleep(Duration::from_secs(1));
            place.run(&["run", "--", "true"]).expect(0);
        }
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
    let (place, sleep) = (&project.place, marked_sleep());
    let patches = [
        project.patch(FIX),
        project.fix_that_runs(&format!("trap '' INT TERM; sleep {sleep}")),
        project.patch("echo >> calc.c"),
    ];
    let arguments = [project.arguments(&project.row(SweBenchC), &patches), vec!["-j", "1"]].concat();
    let mut running = Background::start(&mut place.command(&arguments));
    assert!(running.line().contains("\"resolved\":true"));
    eventually("the second job sleeps", || !processes_with(&sleep).is_empty());
    running.signal(Signal::INT);
    assert_eq!(running.finish(), (Some(130), String::new()));
    assert_eq!((processes_with(&sleep), runs(place)), (vec![], String::new()));
    assert_eq!(place.host("cat logs/run_evaluation/run/journal/* | wc -l"), "1\n");
}

fn a_job_killed_from_outside_is_rerun_once() {
    let project = Project::new();
    let row = project.row(SweBenchC);
    // In each of the job's two runs, who is killed: its `sleep`, which lets it go on, the child of make, or init.
    // Slurm ends a job by SIGTERM to every process, the deepest first.
    for (signal, kills, outcome, status) in [
        (Signal::TERM, ["child", "sleep"], "resolved", 0),
        (Signal::KILL, ["init", "sleep"], "resolved", 0),
        (Signal::KILL, ["child", "sleep"], "resolved", 0),
        (Signal::KILL, ["init", "init"], "infra_error", 1),
    ] {
        let sleep = marked_sleep();
        let arguments = project.arguments(
            &row,
            &[project.fix_that_runs(&format!("sleep {sleep} 2>/dev/null; true"))],
        );
        let running = Background::start(&mut project.place.command(&arguments));
        let mut last = 0;
        for victim in kills {
            eventually("the job sleeps", || {
                processes_with(&sleep).iter().any(|&pid| pid != last && is_alive(pid))
            });
            last = processes_with(&sleep).into_iter().find(|&pid| pid != last).unwrap();
            let line: Vec<i32> = std::iter::successors(Some(last), |&pid| parent(pid))
                .take_while(|&pid| pid != running.child.id() as i32)
                .collect();
            let victim = match victim {
                "init" => line[line.len() - 2],
                "child" => line[1],
                _ => last,
            };
            kill_process(Pid::from_raw(victim).unwrap(), signal).unwrap();
        }
        let (code, output) = running.finish();
        let record: serde_json::Value = serde_json::from_str(&output).unwrap();
        assert_eq!((code, &record["outcome"]), (Some(status), &json!(outcome)), "{record}");
        assert!(status == 1 || record["flags"] == json!(["rerun_alone"]));
    }
}

fn time_spent_suspended_is_no_timeout() {
    let project = Project::new();
    let sleep = marked_sleep();
    let arguments = project.arguments(
        &project.row(SweBenchC),
        &[project.fix_that_runs(&format!("sleep {sleep}; true"))],
    );
    let running = Background::start(project.place.command(&arguments).args(["--timeout", "20"]));
    let sleeper = || processes_with(&sleep).into_iter().find(|&pid| is_alive(pid));
    eventually("the job sleeps", || sleeper().is_some());
    let (sleeper, all) = (sleeper().unwrap(), descendants(running.child.id() as i32));
    let signal_all = |signal| {
        all.iter()
            .for_each(|&pid| _ = kill_process(Pid::from_raw(pid).unwrap(), signal))
    };
    signal_all(Signal::STOP);
    std::thread::sleep(Duration::from_secs(21));
    signal_all(Signal::CONT);
    // Long enough for the watchdog to look.
    std::thread::sleep(Duration::from_secs(1));
    let _ = kill_process(Pid::from_raw(sleeper).unwrap(), Signal::KILL);
    let record: serde_json::Value = serde_json::from_str(&running.finish().1).unwrap();
    assert_eq!(record["outcome"], "resolved", "{record}");
}

fn a_candidate_that_kills_itself_is_not_our_fault() {
    let project = Project::new();
    for benchmark in [SweBenchC, Multilingual] {
        let patches = [project.fix_that_runs("kill -KILL -1 1; kill -KILL $$")];
        let record = project
            .eval(&project.row(benchmark), &patches, &[])
            .expect(0)
            .records()
            .remove(0);
        assert_eq!(
            (&record["outcome"], &record["flags"]),
            (&json!("build_failed"), &json!(["rerun_alone"])),
            "{record}"
        );
    }
}
