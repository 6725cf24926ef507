//! Short gradings that `scripts/guests` also runs on other kinds of host, where emulation makes each one slow.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, column};
use crate::store::with_toolchain;
use crate::support::{Background, Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_fix_resolves_and_a_comment_does_not,
        two_writers_and_a_collection_share_a_store,
        two_writers_and_a_collection_share_scratch_too,
    );
}

const OUTCOMES: [&str; 2] = ["resolved", "tests_failed"];

fn patches(project: &Project) -> [String; 2] {
    [FIX, "echo '/* A comment. */' >> calc.c"].map(|edit| project.patch(edit))
}

fn a_fix_resolves_and_a_comment_does_not() {
    let project = Project::new();
    let results = project
        .eval(&project.row(SweBenchC), &patches(&project), &[])
        .expect(0)
        .records();
    assert_eq!(column(&results, "outcome"), OUTCOMES, "{results:?}");
    assert_ne!(results[0]["reused"]["compiler_runs"], 0);
}

fn two_writers_and_a_collection_share_a_store() {
    let project = Project::at(with_toolchain(&[]));
    share_between_two_nodes(project, "bookworm-gcc12", &[("PROOFBOX_STORE", "store")]);
}

fn two_writers_and_a_collection_share_scratch_too() {
    let project = Project::at(Place::apart(&[]));
    // Every job copies its root filesystem there, and an emulated NFS server takes minutes for a whole toolchain.
    let pack = [
        "run",
        "--no-checkout",
        "--",
        "sh",
        "-c",
        include_str!("guests/pack-small-toolchain.sh"),
    ];
    let archive = std::fs::File::create(project.place.path("small.tar")).unwrap();
    Ran::of(Place::new().command(&pack).stdout(archive)).expect(0);
    let import = ["rootfs", "import", "tarball:small.tar", "--name", "small"];
    project.place.run(&import).expect(0);
    let shared = [("PROOFBOX_STORE", "store"), ("PROOFBOX_SCRATCH", "scratch")];
    share_between_two_nodes(project, "small", &shared);
}

/// Grades on two nodes at once while a collection runs. `shared` says which folders both see, by variable and name.
fn share_between_two_nodes(mut project: Project, rootfs: &str, shared: &[(&str, &str)]) {
    let own_folder = project.place.outside("");
    let mounts = match std::env::var_os("PROOFBOX_TEST_MOUNTS") {
        Some(list) => Vec::from_iter(std::env::split_paths(&list)),
        None => vec![own_folder; 2],
    };
    let folder = tempfile::tempdir_in(&mounts[0]).unwrap();
    let views: Vec<PathBuf> = mounts
        .iter()
        .map(|mount| mount.join(folder.path().file_name().unwrap()))
        .collect();
    // The collection would empty the scratch that other tests use.
    project.place.scratch = project.place.outside("scratch");
    let place = &project.place;
    place.host(&format!("chmod 755 '{0}'; cp -r ../store '{0}'", views[0].display()));
    let on_node = |view: &Path, arguments: &[&str]| -> Command {
        let mut command = place.command(arguments);
        command.envs(shared.iter().map(|(variable, name)| (variable, view.join(name))));
        command
    };

    // This keeps the toolchain in use, since a guest could not download it again.
    let linger = [
        "run",
        "--no-checkout",
        "--rootfs",
        rootfs,
        "--",
        "sh",
        "-c",
        "echo ready; cat; gcc -dumpversion",
    ];
    let mut lingering = Background::start(&mut on_node(&views[0], &linger));
    assert_eq!(lingering.line(), "ready");
    let eval = project.arguments(&project.row(SweBenchC), &patches(&project));
    let start_writer = |(view, run_id): (&PathBuf, &str)| {
        let mut command = on_node(
            view,
            &[&eval[..], &["-j", "1", "--rootfs", rootfs, "--run-id", run_id]].concat(),
        );
        std::thread::spawn(move || Ran::of(&mut command))
    };
    let writers = Vec::from_iter(views.iter().zip(["a", "b"]).map(start_writer));
    let mut collect = on_node(&views[1], &["store", "gc", "--all", "--grace", "0"]);
    while !writers.iter().all(|writer| writer.is_finished()) {
        let began = std::time::Instant::now();
        Ran::of(&mut collect).expect(0);
        std::thread::sleep(began.elapsed().max(Duration::from_millis(50)) * 4);
    }
    for writer in writers {
        let ran = writer.join().unwrap().expect(0);
        assert_eq!(column(&ran.records(), "outcome"), OUTCOMES, "{ran:?}");
    }
    assert_eq!(lingering.finish(), (Some(0), "12\n".into()));
    Ran::of(&mut on_node(&views[1], &["store", "verify"])).expect(0);
}
