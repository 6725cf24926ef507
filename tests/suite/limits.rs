//! The conformance tests of limits. Every hog is bounded by itself, at a few hundred megabytes or processes.

use std::io::Write;

use crate::conformance::{COPY, Mode, NO_CGROUP, VM};
use crate::support::{Background, programs, slow};

const LIMITS: [&str; 8] = ["--memory", "96M", "--pids", "40", "--disk", "32M", "--output", "4M"];

fn flags(more: &[&'static str]) -> Vec<&'static str> {
    [&["--no-checkout", "--result", "result", "--ro-bind", programs()], more].concat()
}

pub fn hogs_end_by_their_limit_and_spare_a_neighbour(mode: Mode) {
    let place = mode.place();
    let script = "echo ready; read number; echo \"int main() { return $number; }\" | gcc -xc -o /tmp/a - && /tmp/a";
    let mut neighbour = Background::start(&mut mode.shell(&place, &[], script));
    assert_eq!(neighbour.line(), "ready");
    let memory = [
        "one-process",
        "many-processes",
        "without-main-thread",
        "shared-mapping",
        "system-v",
        "tmpfs",
    ]
    .map(|kind| (kind, 256, "memory"));
    let others = [
        ("processes", 120, "pids"),
        ("threads", 120, "pids"),
        ("disk", 48, "disk"),
        ("deleted-file", 48, "disk"),
        ("files", 160, "disk"),
        ("output", 8, "output"),
    ];
    let mut hogs = [&memory[..], &others].concat();
    // Each start takes seconds there, so one hog stands for each limit.
    if (mode == VM || mode == COPY) && slow().is_err() {
        hogs.dedup_by_key(|(.., limit)| *limit);
    }
    for (kind, amount, limit) in hogs {
        let ran = mode.run(&place, &flags(&LIMITS), &format!("/programs/hog {kind} {amount} 30"));
        let result = place.json("result");
        let outcome = if limit == "memory" {
            "out_of_memory"
        } else {
            "limit_exceeded"
        };
        assert_eq!(
            (result["outcome"].as_str(), result["limit"].as_str()),
            (Some(outcome), Some(limit)),
            "{kind}: {result}"
        );
        assert!(
            ran.status == Some(137) && ran.stderr.contains(&format!("--{limit}")) && ran.stdout.len() <= 4 << 20,
            "{kind}: {}",
            ran.stderr
        );
    }
    neighbour.child.stdin.as_ref().unwrap().write_all(b"42\n").unwrap();
    assert_eq!(neighbour.finish().0, Some(42));
}

pub fn use_within_the_limits_is_measured_and_allowed(mode: Mode) {
    let place = mode.place();
    let script = "/programs/hog shared-by-forks 48 2; /programs/hog disk 16 0; taskset -p ffff $$ >/dev/null; nproc";
    assert_eq!(
        mode.run(&place, &flags(&[&LIMITS[..], &["--cpus", "1"]].concat()), script)
            .expect(0)
            .stdout,
        "1\n"
    );
    let result = place.json("result");
    let peak = |name: &str| result["peak"][name].as_u64().unwrap();
    assert!(
        (48 << 20..=96 << 20).contains(&peak("memory")) && (13..=16).contains(&peak("pids")),
        "{result}"
    );
    assert!(
        (16 << 20..17 << 20).contains(&peak("disk")) && peak("output") == 2,
        "{result}"
    );

    // The variable is how CI insists that the cgroup it delegated was used.
    let delegated = std::env::var("PROOFBOX_TEST_CGROUP")
        .ok()
        .filter(|_| mode.flags.is_empty());
    let expected = match mode {
        VM => Some("cgroup_v2"),
        NO_CGROUP => Some("watchdog"),
        _ => delegated.as_deref(),
    };
    for limit in ["memory", "pids"].map(|name| &result["isolation"]["limits"][name]) {
        assert!(expected.is_none_or(|expected| limit["by"] == expected), "{result}");
        assert_eq!(limit["best_effort"], limit["by"] == "watchdog");
    }
}
