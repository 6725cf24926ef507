//! Runs that are killed and resumed, or divided and merged: no result is lost, repeated or changed.

use std::collections::BTreeSet;
use std::time::Instant;

use rustix::process::Signal;
use serde_json::Value;

use crate::several::Patch::{self, Broken, Empty, Gated, Misfit, Right, Wrong};
use crate::several::{Several, outcomes};
use crate::support::{Background, Ran, slow};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    let slow = slow();
    suite.add("resume::fifty_kills_with_only_the_journal", Ok(()), || {
        fifty_kills(&["--cold", "--logs", "packed"])
    });
    suite.add("resume::fifty_kills_with_stored_results", Ok(()), || fifty_kills(&[]));
    suite.add("resume::fifty_kills_with_only_the_journal_and_folders", slow, || {
        fifty_kills(&["--cold"])
    });
    suite.add("resume::fifty_kills_with_stored_results_and_packs", slow, || {
        fifty_kills(&["--logs", "packed"])
    });
    tests!(suite, Ok(());
        a_torn_journal_costs_one_grading,
        changed_input_is_not_resumed,
        shards_are_whole_instances_of_like_size,
        a_merge_takes_only_a_whole_run,
        logs_are_kept_by_policy,
    );
}

const RUN: &str = "logs/run_evaluation/run";

fn log(several: &Several, out: &str, index: u64, file: &str) -> Ran {
    several
        .place
        .run(&["logs", out, "--index", &index.to_string(), "--file", file])
}

fn fifty_kills(flags: &[&str]) {
    let mixed = [Right, Misfit, Empty, Wrong, Misfit, Broken, Empty, Misfit, Right];
    // The gate keeps the run from ending between two kills.
    let several = Several::new(&[&mixed, &mixed, &mixed, &[Gated]]);
    let flags = [flags, &["--json", "-j", "2"]].concat();
    let began = Instant::now();
    several.run("eval", &["--dry-run"]).expect(0);
    let start_up = began.elapsed();
    let ungated = several.expected.len() - 1;
    let mut random = 1u64;
    let mut printed = Vec::new();
    let mut counts = BTreeSet::new();
    for round in 0..50 {
        random = random
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        let mut running = Background::start(&mut several.command("eval", &flags));
        // Two kills in three wait for their share of the run to be done; the third strikes while it starts or resumes.
        let awaited = if round % 3 == 0 { 0 } else { round * ungated / 49 };
        let mut lines: Vec<String> = (0..awaited).map(|_| running.line()).collect();
        assert!(!lines.contains(&String::new()), "it ended by itself in round {round}");
        std::thread::sleep(start_up.mul_f64(3.0 * ((random >> 40) as f64 / (1 << 24) as f64).powi(2)));
        running.signal(Signal::KILL);
        let (status, rest) = running.finish();
        assert_eq!(status, None);
        lines.extend(rest.lines().map(String::from));
        printed.extend(lines.iter().flat_map(|line| serde_json::from_str::<Value>(line)));
        counts.insert(several.journal("").len());
    }
    assert!(counts.len() > 3, "the kills were not spread over the run: {counts:?}");

    let records = several.eval_to_the_end(&flags).saying("resuming").records();
    assert_eq!(outcomes(&records), several.expected);
    assert_eq!(several.journal(""), records);
    // Its times would differ, had it been graded again.
    assert_eq!(printed.iter().find(|record| !records.contains(record)), None);
    assert_eq!(several.place.run(&["report", "--json"]).expect(0).records(), records);
    assert_eq!(several.place.json("org__model-0.run.json")["resolved_instances"], 4);
    for (index, outcome) in &several.expected {
        log(&several, ".", *index, "run_instance.log")
            .expect(0)
            .saying(&format!("{outcome}: "));
        if outcome != "empty_patch" {
            log(&several, ".", *index, "patch.diff")
                .expect(0)
                .saying(&format!("candidate-{index}."));
        }
    }
}

fn a_torn_journal_costs_one_grading() {
    let several = Several::new(&[&[Right, Misfit, Wrong, Gated]]);
    // A write cut short, and the hole that a lost node can leave.
    for (out, damage) in [
        ("torn", "truncate -s -40"),
        ("hole", "tear() { truncate -s -40 $1; truncate -s +4K $1; }; tear"),
    ] {
        let flags = ["--json", "--cold", "--logs", "packed", "--out", out];
        drop(several.eval_to_a_gate(&flags, 3));
        let before = several.journal(out);
        several.place.host(&format!(
            "cd {out}/{RUN}; {damage} journal/*; truncate -s -9 writers/*.logs"
        ));
        let records = several.eval_to_the_end(&flags).saying("resuming: 2 of 4").records();
        assert_eq!(
            (outcomes(&records), &records[..2]),
            (several.expected.clone(), &before[..2])
        );
        assert_eq!(
            several.place.run(&["report", out, "--json"]).expect(0).records(),
            records
        );
        log(&several, out, 2, "test_output.txt").expect(0).saying("FAIL: adds");
    }
}

fn changed_input_is_not_resumed() {
    let several = Several::new(&[&[Right, Gated]]);
    drop(several.eval_to_a_gate(&["--json"], 1));
    several.place.host("sed -i '1s/a + b/a * b/' patches.jsonl");
    let ran = several.eval_to_the_end(&["--json"]);
    assert_eq!(
        outcomes(&ran.records()),
        [(0, "tests_failed".into()), (1, "resolved".into())]
    );
    assert_eq!(
        several.place.run(&["report", "--json"]).expect(0).records(),
        ran.records()
    );
}

fn shards_are_whole_instances_of_like_size() {
    let sizes: Vec<Vec<Patch>> = (0..40).map(|number| vec![Right; 1 + number * 7 % 32]).collect();
    let several = Several::new(&sizes.iter().map(Vec::as_slice).collect::<Vec<_>>());
    for count in [1, 3, 8] {
        let mut instances = Vec::new();
        let mut indexes = Vec::new();
        let mut loads = BTreeSet::new();
        for number in 1..=count {
            let shard = format!("{number}/{count}");
            let plans = several
                .run("eval", &["--dry-run", "--json", "--shard", &shard])
                .expect(0)
                .records();
            let candidates: Vec<_> = plans
                .iter()
                .flat_map(|plan| plan["candidates"].as_array().unwrap())
                .collect();
            instances.extend(plans.iter().map(|plan| plan["instance_id"].to_string()));
            indexes.extend(candidates.iter().map(|candidate| candidate["index"].as_u64().unwrap()));
            loads.insert(candidates.len());
        }
        indexes.sort();
        assert_eq!(indexes, Vec::from_iter(0..several.expected.len() as u64));
        assert_eq!((instances.len(), BTreeSet::from_iter(&instances).len()), (40, 40));
        let least = *loads.first().unwrap();
        let most = *loads.last().unwrap();
        assert!(most * 4 <= least * 5, "{count} shards: {loads:?}");
    }
}

fn a_merge_takes_only_a_whole_run() {
    // The heaviest instance goes to the first shard, and so on.
    let several = Several::new(&[&[Right, Misfit, Misfit], &[Misfit, Gated], &[Wrong, Empty]]);
    let place = &several.place;
    several.eval_to_the_end(&["--out", "whole"]);
    let shard =
        |shard, out, flags: &[&str]| several.eval_to_the_end(&[&["--shard", shard, "--out", out], flags].concat());
    let refused = |outs: &[&str], words| {
        place.run(&[&["report"], outs].concat()).expect(1).saying(words);
        assert_eq!(several.reports(outs[0]), BTreeSet::new());
    };
    shard("1/3", "a", &[]);
    shard("2/3", "a", &[]);
    refused(&["a"], "1 of 3 shards have no whole result: shard 3/3 is missing");
    // The last instance, by other input, by other flags and as part of another division.
    place.host("cp patches.jsonl kept; sed -i s/model-1/other/ patches.jsonl");
    shard("3/3", "other-input", &[]);
    place.host("mv kept patches.jsonl");
    shard("3/3", "other-flags", &["--fail-fast"]);
    shard("3/4", "other-count", &[]);
    for foreign in ["other-input", "other-flags", "other-count"] {
        refused(&["a", foreign], "other input, flags or N");
    }

    shard("3/3", "b", &[]);
    shard("3/3", "again", &[]);
    for outs in [&["a", "b"][..], &["b", "other-input", "a", "./a"], &["again", "a", "b"]] {
        let merged = place.run(&[&["report", "--json"], outs].concat()).expect(0);
        assert_eq!(
            merged.stderr.contains("shard 3/3 is doubled"),
            outs[0] == "again",
            "{}",
            merged.stderr
        );
        assert_eq!(outcomes(&merged.records()), several.expected);
        assert_eq!(several.reports(outs[0]), several.reports("whole"));
    }
    place.host(&format!("rm b/*.json; sed -i 1d b/{RUN}/journal/*"));
    refused(&["b", "a"], "has 1 of the 2 results of shard 3/3");

    // A fourth shard has nothing to grade, and still has to say so.
    drop(several.eval_to_a_gate(&["--json", "--cold", "--shard", "2/4", "--out", "c"], 1));
    ["1/4", "3/4"]
        .into_iter()
        .for_each(|number| drop(shard(number, "c", &["--cold"])));
    refused(&["c"], "shard 2/4 is unfinished, shard 4/4 is missing");
    shard("2/4", "c", &["--cold"]).saying("resuming: 1 of 2");
    shard("4/4", "c", &["--cold"]);
    place.run(&["report", "c"]).expect(0);
    assert_eq!(several.reports("c"), several.reports("whole"));
}

fn logs_are_kept_by_policy() {
    let several = Several::new(&[&[Right, Wrong], &[Broken]]);
    let place = &several.place;
    for (policy, kept) in [
        ("files", [true; 3]),
        ("packed", [true; 3]),
        ("unresolved", [false, true, true]),
        ("none", [false; 3]),
    ] {
        several.run("eval", &["--out", policy, "--logs", policy]).expect(0);
        assert_eq!(several.reports(policy), several.reports("files"));
        assert_eq!(
            place.path(&format!("{policy}/{RUN}/org__model-0")).exists(),
            policy == "files"
        );
        for ((index, words), is_kept) in (0..).zip(["PASS: adds", "FAIL: adds", "error: "]).zip(kept) {
            let read = log(&several, policy, index, "test_output.txt");
            if is_kept {
                read.expect(0).saying(words)
            } else {
                read.expect(1).saying("was not kept")
            };
        }
    }
    let logs = |flags: &[&str]| place.run(&[&["logs", "packed"], flags].concat());
    let in_its_folder = place.read(&format!("files/{RUN}/org__model-1/calc-0/test_output.txt"));
    assert_eq!(
        logs(&["-i", "calc-0", "--model", "org/model-1"]).expect(0).stdout,
        in_its_folder
    );
    logs(&["-i", "calc-0"])
        .expect(2)
        .saying("2 results fit")
        .saying("--index 1");
    logs(&["--index", "9"]).expect(2);

    // What an earlier run left is not passed off as this one's.
    several.run("eval", &["--out", "files", "--logs", "none"]).expect(0);
    log(&several, "files", 0, "test_output.txt")
        .expect(1)
        .saying("was not kept");
}
