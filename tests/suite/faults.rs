//! Full disks, damaged files, and races on a store whose locks do not work.

use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::gate::{Gate, await_sleeper};
use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, RECIPE, column};
use crate::score::{arguments, candidate, gist};
use crate::server::{Reply, Server};
use crate::store::{hex, names, with_toolchain};
use crate::support::{Background, HOME, Place, Ran, eventually, has_program, slow};
use crate::{Suite, tests};

/// What `flock` answers: ENOLCK, as on NFS with no lock manager; or success to all, as other nodes see a local lock.
const LOCK_ANSWERS: [&str; 2] = ["37", "0"];

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        eight_processes_and_a_collection_race_without_locks,
        without_locks_only_a_killed_runs_scratch_is_cleared,
        damage_is_found_and_never_a_verdict,
        only_an_unsupported_overlay_leads_to_copies,
        wrong_bytes_in_scratch_are_repaired_after_a_failed_job,
        wrong_bytes_from_before_a_reboot_are_repaired_before_use,
        a_cancellation_during_shared_work_affects_one_candidate,
        one_failed_download_affects_one_candidate,
        an_outage_is_not_retried_for_each_candidate_and_needs_no_restart,
    );
    tests!(suite, has_program("unshare", "no unshare"); a_full_store, a_full_scratch, a_full_out_folder);
}

/// Has `place`'s commands get the errno `answer` from every system call with that `number`.
fn break_call(place: &mut Place, number: i64, answer: &str) {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        let place = Place::new();
        place.write("main.c", include_str!("../programs/broken-call.c"));
        place
            .run(&[
                "run",
                "--copy-out",
                "built",
                "--",
                "gcc",
                "-Wall",
                "-Werror",
                "-static",
                "-o",
                "built",
                "main.c",
            ])
            .expect(0);
        std::fs::rename(place.path("built"), HOME.join("broken-call")).unwrap();
        HOME.join("broken-call").display().to_string()
    });
    place.wrapper = vec![PROGRAM.clone(), number.to_string(), answer.to_owned()];
}

/// Returns a command that gets `answer` from every `flock`.
fn without_locks(place: &mut Place, answer: &str, arguments: &[&str]) -> Command {
    break_call(place, libc::SYS_flock, answer);
    let command = place.command(arguments);
    place.wrapper.clear();
    command
}

/// Starts a sandbox that lives until its input is closed, and then shows that its files are still there.
fn linger(place: &mut Place, answer: Option<&str>) -> Background {
    let arguments = [
        "run",
        "--no-checkout",
        "--",
        "sh",
        "-c",
        "echo kept > /tmp/file; echo ready; cat; cat /tmp/file",
    ];
    let mut command = match answer {
        Some(answer) => without_locks(place, answer, &arguments),
        None => place.command(&arguments),
    };
    let mut running = Background::start(&mut command);
    assert_eq!(running.line(), "ready");
    running
}

/// The first step towards an overlay is to set an attribute in scratch.
fn only_an_unsupported_overlay_leads_to_copies() {
    let mut place = Place::new();
    break_call(&mut place, libc::SYS_setxattr, &libc::ENOSPC.to_string());
    let ran = place
        .run(&["run", "--", "true"])
        .expect(125)
        .saying("the scratch disk is full");
    assert!(!ran.stderr.contains("gets a copy"), "{}", ran.stderr);
    break_call(&mut place, libc::SYS_setxattr, &libc::EOPNOTSUPP.to_string());
    place.run(&["run", "--", "true"]).expect(0).saying("gets a copy");
}

fn eight_processes_and_a_collection_race_without_locks() {
    let mut project = Project::at(with_toolchain(&[]));
    project.place.scratch = project.place.outside("scratch");
    let patches = [FIX, "echo >> calc.c", "echo oops >> calc.c"].map(|edit| project.patch(edit));
    let row = project.row(SweBenchC);
    // This makes the racers reach for layers and a result just as the collection does.
    project.eval(&row, &patches[..1], &[]).expect(0);
    let arguments = project.arguments(&row, &patches);
    let rounds = if slow().is_ok() { 5 } else { 1 };
    let place = &mut project.place;
    // Unless something keeps the toolchain in use, most of the time goes into making it again.
    let toolchain = linger(place, Some(LOCK_ANSWERS[0]));
    let mut collect = without_locks(place, "0", &["store", "gc", "--all", "--grace", "0", "--fetched"]);
    let mut removals = 0;
    for round in 0..rounds {
        let racers: Vec<_> = (0..8)
            .map(|racer| {
                let id = format!("{round}-{racer}");
                let mut command = without_locks(
                    place,
                    LOCK_ANSWERS[racer % 2],
                    &[&arguments[..], &["--run-id", &id]].concat(),
                );
                std::thread::spawn(move || Ran::of(&mut command))
            })
            .collect();
        // It runs once more after the last has ended.
        let mut is_over = false;
        while !is_over {
            is_over = racers.iter().all(|racer| racer.is_finished());
            removals += usize::from(!Ran::of(&mut collect).expect(0).stdout.contains("store: removed 0 "));
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        for racer in racers {
            let ran = racer.join().unwrap().expect(0);
            assert_eq!(
                column(&ran.records(), "outcome"),
                ["resolved", "tests_failed", "build_failed"],
                "{ran:?}"
            );
            assert!(
                !ran.stderr.contains("making it again") && !ran.stderr.contains("cannot"),
                "{}",
                ran.stderr
            );
        }
    }
    assert!(removals >= rounds, "the collection found too little to show anything");
    assert_eq!(toolchain.finish(), (Some(0), "kept\n".into()));
    assert_eq!(
        place.host("find ../store/leases ../store/staging ../store/collecting ../scratch/*/runs/* -mindepth 1"),
        ""
    );
}

fn without_locks_only_a_killed_runs_scratch_is_cleared() {
    let mut place = Place::new();
    // Others' runs are in the shared scratch too.
    let is_there = |place: &Place, running: u32| {
        let runs = place.host(&format!(
            "ls -d '{}'/*/runs/*/* 2>/dev/null || :",
            place.scratch.display()
        ));
        runs.contains(&format!("-{running}-"))
    };
    let kinds = [None, Some(LOCK_ANSWERS[0]), Some(LOCK_ANSWERS[1])];
    let live = kinds.map(|answer| linger(&mut place, answer));
    for answer in LOCK_ANSWERS {
        let killed = linger(&mut place, Some(answer));
        let pid = killed.child.id();
        assert!(is_there(&place, pid));
        drop(killed);
        eventually("the killed run is cleared away", || {
            Ran::of(&mut without_locks(&mut place, answer, &["run", "--", "true"])).expect(0);
            !is_there(&place, pid)
        });
    }
    place.run(&["run", "--", "true"]).expect(0);
    for running in live {
        assert!(is_there(&place, running.child.id()));
        assert_eq!(running.finish(), (Some(0), "kept\n".into()));
    }
}

fn damage_is_found_and_never_a_verdict() {
    let project = Project::at(with_toolchain(&[]));
    let place = &project.place;
    let row = project.row(SweBenchC);
    place.write("data", place.path("").display().to_string());
    let sha256 = place.host("sha256sum data")[..64].to_owned();
    let download = format!(
        "downloads = [{{ url = 'file:{}', sha256 = '{sha256}' }}]",
        place.path("data").display()
    );
    let recipe = place.read("recipe.toml").replace(
        "['make']",
        &json!([format!("sha256sum /downloads/data | grep {sha256}"), "make"]).to_string(),
    );
    place.write("recipe.toml", recipe + &download);
    let patches = [FIX, "echo >> calc.c"].map(|edit| project.patch(edit));
    let grade = |id| {
        let records = project.eval(&row, &patches, &["--run-id", id]).expect(0).records();
        assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
        records
    };
    let first = grade("whole");
    let stored = |records: &[Value]| {
        records
            .iter()
            .filter(|record| record["reused"]["result"] == true)
            .count()
    };
    let toolchain = crate::rootfs::digest_of("bookworm-gcc12");
    let damage = format!(
        "cd ../store; for layer in $(ls layers | grep -v {}); do rm -rf '{}'/*/layers/${{layer%%.*}}
            printf x | dd of=layers/$layer bs=1 seek=60 conv=notrunc status=none; done
        for pack in results/*; do printf damage | dd of=$pack bs=1 seek=200 conv=notrunc status=none; done; echo other > blobs/{sha256}",
        hex(toolchain.trim()),
        place.scratch.display()
    );
    place.host(&damage);
    let repaired = grade("damaged");
    assert_eq!(stored(&repaired), 1);
    assert_eq!(repaired[0]["digests"], first[0]["digests"]);
    assert_eq!(stored(&grade("repaired")), 2);

    place.host(&damage);
    let found = place.run(&["store", "verify"]).expect(1).stdout;
    let count = |folder: &str| {
        found
            .lines()
            .filter(|line| line.starts_with("damaged:") && line.contains(folder))
            .count()
    };
    assert_eq!(["/blobs/", "/layers/", "/results/"].map(count), [1, 4, 2], "{found}");
    assert_eq!(names(&place.store.join("layers")).len(), 1);
    assert_eq!(stored(&grade("verified")), 1);
    place.run(&["store", "verify"]).expect(0).saying(": 0 damaged");
}

/// Returns the folder in scratch of the one layer of this `kind` that `place` has unpacked.
fn unpacked_layer(place: &Place, kind: &str) -> PathBuf {
    let found = place.host(&format!(
        "for id in $(cat ../store/refs/{kind}/* | grep -oE '[0-9a-f]{{64}}'); do ls -d '{}'/*/layers/$id || :; done",
        place.scratch.display()
    ));
    found.trim().into()
}

/// Overwrites the start of a file in place, and keeps its inode, size and modification time.
fn overwrite(path: &Path, bytes: &[u8]) {
    let before = path.metadata().unwrap();
    assert!(bytes.len() as u64 <= before.len());
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    let file = std::fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(bytes, 0).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
    file.set_permissions(before.permissions()).unwrap();
}

fn wrong_bytes_in_scratch_are_repaired_after_a_failed_job() {
    let project = Project::at(with_toolchain(&[]));
    let row = project.row(SweBenchC);
    let outcome = |edit: &str| {
        let results = project.eval(&row, &[project.patch(edit)], &[]).expect(0).records();
        results[0]["outcome"].clone()
    };
    assert_eq!(outcome("echo >> calc.c"), "tests_failed");
    let files = unpacked_layer(&project.place, "sources").join("files");
    let inode = || files.metadata().unwrap().ino();
    let first_copy = inode();
    assert_eq!(outcome("echo oops >> calc.c"), "build_failed");
    assert_eq!(inode(), first_copy, "an intact layer was unpacked again");

    overwrite(&files.join("testbed/tool.c"), b"#error damaged\n");
    assert_eq!(outcome(FIX), "resolved");
    assert_ne!(inode(), first_copy);
}

fn wrong_bytes_from_before_a_reboot_are_repaired_before_use() {
    let project = Project::at(with_toolchain(&[]));
    let place = &project.place;
    let row = project.row(SweBenchC);
    project.eval(&row, &[project.patch(FIX)], &[]).expect(0);
    let sources = unpacked_layer(place, "sources");
    let trace = unpacked_layer(place, "builds");

    // These bytes fix the bug, so no job fails and asks for a check.
    let source_file = sources.join("files/testbed/calc.c");
    let fixed = std::fs::read_to_string(&source_file).unwrap().replace("a - b", "a + b");
    overwrite(&source_file, fixed.as_bytes());
    let trace_file = place.host(&format!(
        "find '{}/files' -type f -size +16c -print -quit",
        trace.display()
    ));
    let trace_file = Path::new(trace_file.trim());
    let traced = std::fs::read(trace_file).unwrap();
    overwrite(trace_file, &[0xaa; 16]);
    for layer in [sources, trace] {
        let stamps = format!("'{}'/verified/*", layer.display());
        place.host(&format!(r#"sed -i 's/"boot":"/&earlier-/' {stamps}"#));
    }

    let ran = project.eval(&row, &[project.patch("echo >> README")], &[]).expect(0);
    assert_eq!(column(&ran.records(), "outcome"), ["tests_failed"]);
    assert!(std::fs::read(trace_file).unwrap() == traced);
}

fn a_cancellation_during_shared_work_affects_one_candidate() {
    let project = Project::new();
    let arguments = arguments(&project, "score", &["-j", "2"]);
    // The reference run is the shared work.
    let gate = Gate::new();
    let mut row = project.row(SweBenchC);
    row["patch"] = project.fix_that_runs(&gate.script()).into();
    project.place.write("rows.jsonl", row.to_string());
    let first = candidate("first", &project.patch("echo // first >> calc.c"));
    let second = candidate("second", &project.patch("echo // second >> calc.c"));

    let mut scorer = Background::start(&mut project.place.command(&arguments));
    let mut input = scorer.child.stdin.take().unwrap();
    writeln!(input, "{first}").unwrap();
    await_sleeper(&gate.mark);
    writeln!(input, "{second}\n{}", json!({"cancel": "first"})).unwrap();
    drop(input);
    let result: Value = serde_json::from_str(&scorer.line()).unwrap();
    assert_eq!(gist(&result), ("first", "cancelled"), "{result}");
    gate.open_until("it ends", || scorer.child.try_wait().unwrap().is_some());
    let result: Value = serde_json::from_str(&scorer.line()).unwrap();
    assert_eq!(gist(&result), ("second", "tests_failed"), "{result}");
}

/// A running `proofbox score` whose recipe downloads a file from a server of the test's own.
struct ScorerWithDownload {
    process: Background,
    server: Server,
    /// How many more requests the server refuses.
    refusals: Arc<AtomicUsize>,
}

impl ScorerWithDownload {
    fn start(project: &Project, refusals: usize) -> Self {
        let refusals = Arc::new(AtomicUsize::new(refusals));
        let left = refusals.clone();
        let server = Server::answering(move |_| {
            match left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)) {
                Ok(_) => Reply::new(404, ""),
                Err(_) => Reply::new(200, "data"),
            }
        });
        // The folder's name makes the address new to the shared store.
        let folder = project.place.outside("");
        let url = format!("{}/{}/data", server.url, folder.file_name().unwrap().display());
        let recipe = format!("{RECIPE}downloads = [{{ url = '{url}' }}]");
        project.place.write("recipe.toml", recipe);
        let mut command = project.place.command(&arguments(project, "score", &["-j", "2"]));
        Self {
            process: Background::start(command.env("no_proxy", "127.0.0.1")),
            server,
            refusals,
        }
    }

    /// Sends all `patches` at once, and returns their outcomes in alphabetical order.
    fn outcomes(&mut self, patches: &[String]) -> Vec<String> {
        let lines: String = patches
            .iter()
            .map(|patch| format!("{}\n", candidate("id", patch)))
            .collect();
        let mut input = self.process.child.stdin.as_ref().unwrap();
        input.write_all(lines.as_bytes()).unwrap();
        let mut outcomes = Vec::new();
        for _ in patches {
            let result: Value = serde_json::from_str(&self.process.line()).unwrap();
            outcomes.push(result["outcome"].as_str().unwrap().to_owned());
        }
        outcomes.sort();
        outcomes
    }
}

fn one_failed_download_affects_one_candidate() {
    let project = Project::new();
    let fixes = [1, 2, 3].map(|number| project.patch(&format!("{FIX}; echo '// {number}' >> calc.c")));
    let mut scorer = ScorerWithDownload::start(&project, 1);
    assert_eq!(scorer.outcomes(&fixes), ["infra_error", "resolved", "resolved"]);
}

fn an_outage_is_not_retried_for_each_candidate_and_needs_no_restart() {
    let project = Project::new();
    let mut scorer = ScorerWithDownload::start(&project, usize::MAX);
    let patches: Vec<String> = (0..100).map(|number| format!("patch {number}")).collect();
    assert_eq!(scorer.outcomes(&patches), ["infra_error"; 100]);
    let tries = scorer.server.take_requests().len();
    assert!((2..20).contains(&tries), "{tries}");

    scorer.refusals.store(0, Ordering::SeqCst);
    let fix = [project.patch(FIX)];
    eventually("the download is tried again", || scorer.outcomes(&fix) == ["resolved"]);
}

/// Runs `script` where `../disk` is a small file system, with the functions of small-disk.sh to grade two patches.
fn on_a_small_disk(size: &str, script: &str) -> Project {
    let set_up = include_str!("faults/small-disk.sh");
    let mut project = Project::at(with_toolchain(&[]).on_host(&format!("size={size}\n{set_up}\n{script}\nexit")));
    let patches = [FIX, "echo >> calc.c"].map(|edit| project.patch(edit));
    project.eval(&project.row(SweBenchC), &patches, &[]).expect(0);
    project.place.wrapper.clear();
    project
}

/// Returns what `grade ID` did on the small disk.
fn ran(place: &Place, id: &str) -> Ran {
    let status = place.read(&format!("{id}.status")).trim().parse().ok();
    Ran {
        status,
        stdout: place.read(id),
        stderr: place.read(&format!("{id}.said")),
    }
}

#[track_caller]
fn assert_graded(ran: &Ran) {
    assert_eq!(
        (ran.status, column(&ran.records(), "outcome")),
        (Some(0), vec!["resolved", "tests_failed"]),
        "{ran:?}"
    );
}

#[track_caller]
fn assert_our_fault(ran: Ran) {
    let records = ran.expect(1).records();
    assert_eq!(column(&records, "outcome"), ["infra_error"; 2]);
    assert!(
        column(&records, "reason")
            .iter()
            .all(|reason| reason.contains("No space left")),
        "{records:?}"
    );
}

fn a_full_store() {
    let Project { place, .. } = on_a_small_disk(
        "4m",
        "cp -rs $PROOFBOX_STORE/* ../disk; export PROOFBOX_STORE=../disk; $proofbox store du > /dev/null
        fill; grade full; find ../disk -type f | sort > left
        rm ../disk/filler; grade cold --cold
        fill; grade sources-only; find ../disk/staging ../disk/results -type f > left-later
        $proofbox store gc --scratch ../other-scratch > collected
        rm ../disk/filler; grade roomy",
    );
    assert_our_fault(ran(&place, "full"));
    assert_eq!(
        place.read("left") + &place.read("left-later"),
        "../disk/filler\n../disk/proofbox-store.json\n"
    );
    assert_graded(
        &ran(&place, "sources-only")
            .saying("built from scratch")
            .saying("results cannot be stored"),
    );
    assert_graded(&ran(&place, "roomy"));
}

fn a_full_scratch() {
    let Project { place, .. } = on_a_small_disk(
        "16m",
        "grade full --scratch ../disk; find ../disk -mindepth 3 ! -path '*/runs/*' -o -type f > left; grade roomy",
    );
    assert_our_fault(ran(&place, "full"));
    assert_eq!(place.read("left"), "");
    let roomy = ran(&place, "roomy");
    assert_graded(&roomy);
    assert!(roomy.records().iter().all(|record| record["reused"]["result"] == false));
}

fn a_full_out_folder() {
    let Project { place, .. } = on_a_small_disk(
        "1m",
        "fill; grade run --out ../disk; for file in run*; do mv $file full${file#run}; done; rm ../disk/filler; grade run --out ../disk",
    );
    let full = ran(&place, "full").saying("No space left");
    assert!(full.status != Some(0) && full.stdout.is_empty(), "{full:?}");
    assert_graded(&ran(&place, "run"));
}
