//! `fetch`, `prepare`, `--offline` and `store`.

use std::path::Path;

use serde_json::{Value, json};

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, RECIPE, column};
use crate::server::Server;
use crate::support::{Background, HOME, Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        after_fetch_nothing_is_downloaded,
        prepare_builds_once_and_names_what_fails,
        a_collection_spares_what_is_in_use_or_fetched,
        a_limit_takes_the_least_recently_used,
        the_first_format_is_measured_verified_and_collected,
        a_collection_spares_the_users_own_files,
        a_stream_keeps_to_the_limit_as_it_ends,
    );
    let not_root = if rustix::process::geteuid().is_root() {
        Err("root can read anything")
    } else {
        Ok(())
    };
    tests!(suite, not_root; a_reference_that_cannot_be_read_stops_a_collection);
}

/// Returns a place whose store is its own, with the toolchain in it. Scratch stays the shared one, so it must not be collected.
pub fn with_toolchain(more: &[&str]) -> Place {
    let mut place = Place::apart(more);
    let layer = format!(
        "layers/{}.tar.zst",
        hex(crate::rootfs::digest_of("bookworm-gcc12").trim())
    );
    let shared = HOME.join("store").display().to_string();
    place.host(&format!(
        "mkdir -p ../store/layers ../store/refs/rootfs; cd ../store; cp '{shared}/{layer}' layers
        grep -l {} '{shared}'/refs/rootfs/* | xargs -d '\\n' cp -t refs/rootfs",
        &layer[7..71]
    ));
    place.scratch = HOME.join("scratch");
    place
}

pub fn hex(digest: &str) -> &str {
    digest.trim_start_matches("sha256:")
}

pub fn names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn usage(place: &Place) -> Value {
    serde_json::from_str(&place.run(&["store", "du", "--json"]).expect(0).stdout).unwrap()
}

/// Moves the two smallest packages of the toolchain from the store to a mirror, and returns their paths there.
fn move_to_mirror(place: &Place) -> Vec<String> {
    let lock: toml::Table = include_str!("../../rootfs/bookworm-gcc12.lock").parse().unwrap();
    let mut packages = lock["lock"][0]["packages"].as_array().unwrap().clone();
    packages.sort_by_key(|package| package["size"].as_integer());
    let serve = |package: &toml::Value| {
        let blob = place.store.join("blobs").join(package["sha256"].as_str().unwrap());
        let path = format!("/debian/{}", package["file"].as_str().unwrap());
        place.write(&format!("served{path}"), std::fs::read(&blob).unwrap());
        std::fs::remove_file(blob).unwrap();
        path
    };
    packages[..2].iter().map(serve).collect()
}

fn after_fetch_nothing_is_downloaded() {
    let mut project = Project::at(with_toolchain(&["blobs"]));
    let base = project.place.host(include_str!("sources/add-submodule.sh"));
    project.place.host(include_str!("sources/publish.sh"));
    project.base = base.trim().to_owned();
    let place = &project.place;
    let packages = move_to_mirror(place);
    let server = Server::start(place.path("served"), 0);
    let recipe = RECIPE.replace("['make']", "['cmp lib/file /downloads/data', 'make']");
    place.write(
        "recipe.toml",
        format!("{recipe}downloads = [{{ url = '{}/data' }}]", server.url),
    );
    place.write("rows.jsonl", project.row(SweBenchC).to_string());
    let run = |words: &[&str], offline: &str| {
        let mut command = place.command(&[words, &["rows.jsonl", "--recipe", "recipe.toml"]].concat());
        command.envs(["PROOFBOX_FORGE", "PROOFBOX_DEBIAN_SNAPSHOT"].map(|name| (name, &server.url)));
        command
            .env("PROOFBOX_DEBIAN_MIRROR", format!("{}/debian", server.url))
            .env("no_proxy", "127.0.0.1");
        Ran::of(command.env("PROOFBOX_OFFLINE", offline))
    };
    run(&["eval", "--gold"], "1")
        .expect(2)
        .saying("rows.jsonl:1: the store lacks acme/calc")
        .saying("proofbox fetch");
    run(&["fetch", "--repos", "repos", "--offline"], "")
        .expect(1)
        .saying("--offline forbids");
    run(&["fetch", "--dry-run"], "0")
        .expect(0)
        .saying("to download: 2 packages (")
        .saying("acme/calc with its");
    let kernel = include_str!("../../rootfs/vm-kernel.lock")
        .split_once("sha256 = \"")
        .unwrap()
        .1;
    let _ = std::fs::remove_file(place.store.join("blobs").join(&kernel[..64]));
    run(&["fetch", "--dry-run", "--backend", "vm"], "0")
        .expect(0)
        .saying("to download: 3 packages (");
    assert_eq!(server.take_requests(), [""; 0]);

    run(&["fetch"], "")
        .expect(1)
        .saying("HTTP 404")
        .saying("run this again");
    let asked = server.take_requests();
    assert!(packages.iter().all(|package| asked.contains(package)), "{asked:?}");
    place.write("served/data", "in-lib\n");
    run(&["fetch"], "")
        .expect(0)
        .saying("to download: 0 packages")
        .saying("1 of 1 instances");
    assert_eq!(server.take_requests(), ["/data"]);
    assert!(!place.store.join("refs/sources").exists(), "fetch built something");

    for offline in ["1", "0"] {
        run(&["fetch"], offline).expect(0);
        let records = run(&["eval", "--gold", "--json", "--cold", "--run-id", offline], offline)
            .expect(0)
            .records();
        assert_eq!(column(&records, "outcome"), ["resolved"]);
    }
    let collect = ["store", "gc", "--all", "--grace", "0", "--scratch", "../other-scratch"];
    place.run(&collect).expect(0);
    run(&["fetch"], "1").expect(0);
    assert_eq!(server.take_requests(), [""; 0]);
}

fn prepare_builds_once_and_names_what_fails() {
    let project = Project::new();
    let place = &project.place;
    let row = project.row(SweBenchC);
    let mut broken = row.clone();
    broken["instance_id"] = "acme__calc-8".into();
    broken["test_patch"] = row["test_patch"]
        .as_str()
        .unwrap()
        .replace("-./check adds", "-./other")
        .into();
    place.write("both.jsonl", format!("{row}\n{broken}\n"));
    let prepare = ["prepare", "both.jsonl", "--repos", "repos", "--recipe", "recipe.toml"];
    let first = place.run(&prepare).expect(1).saying("acme__calc-7 prepared in");
    assert_eq!(
        first
            .saying("acme__calc-8 failed: the test patch does not apply")
            .stdout
            .lines()
            .count(),
        2
    );
    let again = place.run(&[&prepare[..], &["-i", "acme__calc-7"]].concat()).expect(0);
    assert_eq!(again.stdout, "[1/1] acme__calc-7 prepared already\n");
    let graded = project.eval(&row, &[project.patch(FIX)], &[]).expect(0);
    assert!(
        !graded.stderr.contains("preparing") && graded.records()[0]["reused"]["compiler_runs"] != 0,
        "{graded:?}"
    );
    let without_build = RECIPE.replace("['make']", "[]");
    place.write("recipe.toml", &without_build);
    place
        .run(&[&prepare[..], &["-i", "acme__calc-7"]].concat())
        .expect(1)
        .saying("acme__calc-7 failed: the instance's own fix is tests_failed here");
    place.write(
        "recipe.toml",
        without_build.replace("sh run-tests", "make; sh run-tests"),
    );
    place
        .run(&[&prepare[..], &["-i", "acme__calc-7"]].concat())
        .expect(0)
        .saying("with no build to store");
}

fn a_collection_spares_what_is_in_use_or_fetched() {
    let mut project = Project::at(with_toolchain(&[]));
    project.place.scratch = project.place.outside("scratch");
    let place = &project.place;
    let row = project.row(SweBenchC);
    let patches = [FIX, "echo >> calc.c"].map(|edit| project.patch(edit));
    let grade = |patches: &[String], id| project.eval(&row, patches, &["--run-id", id]).expect(0).records();
    grade(&patches[..1], "first");
    grade(&patches[1..], "second");
    let scratch = place.scratch.join(&names(&place.scratch)[0]);
    place.host(&format!(
        "mkdir ../store/blobs; echo package > ../store/blobs/$(echo package | sha256sum | cut -c-64); cd '{}'; mkdir images; echo > images/a.erofs",
        scratch.display()
    ));
    let counts = || {
        [
            place.store.join("layers"),
            scratch.join("layers"),
            scratch.join("images"),
        ]
        .map(|dir| names(&dir).len())
    };
    // The reference run is a layer that is never unpacked.
    assert_eq!(counts(), [4, 3, 1]);
    place
        .run(&["store", "gc", "--all"])
        .expect(0)
        .saying("store: removed 0 files")
        .saying("merged 2 packs");
    assert_eq!((counts(), names(&place.store.join("results")).len()), ([4, 3, 1], 1));
    assert!(
        grade(&patches, "third")
            .iter()
            .all(|record| record["reused"]["result"] == true)
    );

    let mut running = Background::start(&mut place.command(&[
        "run",
        "--no-checkout",
        "--",
        "sh",
        "-c",
        "echo ready; cat; gcc -dumpversion",
    ]));
    assert_eq!(running.line(), "ready");
    // Make it look as if it had been running for days.
    place.host("touch -d '40 days ago' ../store/layers/* ../store/refs/*/* ../store/results/* ../store/blobs/* ../scratch/*/layers/* ../scratch/*/images");
    let before = usage(place);
    assert!(
        before["store"]["parts"]["rootfs"]["bytes_in_use"] == before["store"]["parts"]["rootfs"]["bytes"],
        "{before}"
    );
    assert!(
        before["store"]["bytes_fetched"] == 8 && before["store"]["parts"]["sources"]["bytes_in_use"] == 0,
        "{before}"
    );
    place.run(&["store", "gc"]).expect(0);
    assert_eq!((counts(), names(&place.store.join("blobs")).len()), ([1, 1, 0], 1));
    assert_eq!(
        place.host("cd ../store; find refs results -type f | cut -d/ -f1,2"),
        "refs/rootfs\n"
    );
    assert_eq!(running.finish(), (Some(0), "12\n".into()));

    // Leave a lease that nobody renews, and a file that its writer had staged.
    place.host(
        "cd ../store; name=1700000000.000-node-1-00000000; echo > staging/$name+file
        (ls -d layers/*; echo staging/$name) > leases/$name",
    );
    place
        .run(&["store", "gc", "--all", "--grace", "0"])
        .expect(0)
        .saying("store: removed 0 files");
    place.host("touch -d '1 hour ago' ../store/leases/*");
    place
        .run(&["store", "gc", "--all", "--grace", "0", "--fetched"])
        .expect(0);
    assert_eq!(
        place.host("find ../store ../scratch -type f"),
        "../store/proofbox-store.json\n"
    );
}

fn a_limit_takes_the_least_recently_used() {
    let place = with_toolchain(&[]);
    let projects = [(); 3].map(|()| {
        let mut project = Project::new();
        project.place.store = place.store.clone();
        project
    });
    let grade = |number: usize, flags: &[&str]| {
        let project = &projects[number];
        let ran = project
            .eval(
                &project.row(SweBenchC),
                &[project.patch(FIX)],
                &[&["--cold"], flags].concat(),
            )
            .expect(0);
        let sources = hex(ran.records()[0]["digests"]["sources"].as_str().unwrap()).to_owned();
        (place.store.join(format!("layers/{sources}.tar.zst")), ran)
    };
    let older = grade(0, &[]).0;
    let newer = grade(1, &[]).0;
    place.host(&format!(
        "touch -d '3 days ago' ../store/layers/*; touch -d '2 days ago' '{}'",
        newer.display()
    ));
    grade(0, &["--run-id", "again"]);
    // A day passes.
    place.host("for layer in ../store/layers/*; do touch -r $layer -d '-1 day' $layer; done");
    // The limit has a little too little room for one more instance.
    let limit = usage(&place)["store"]["bytes"].as_u64().unwrap() + newer.metadata().unwrap().len() / 2;
    let newest = grade(2, &["--store-limit", &limit.to_string()]).0;
    assert_eq!(
        [&older, &newer, &newest].map(|layer| layer.exists()),
        [true, false, true]
    );
    assert!(usage(&place)["store"]["bytes"].as_u64().unwrap() <= limit);

    grade(1, &["--store-limit", "1K", "--run-id", "again"])
        .1
        .saying("stays over its limit of 1K");
    assert_eq!(
        [&older, &newer, &newest].map(|layer| layer.exists()),
        [false, true, true]
    );
    let mut collect = place.command(&["store", "gc", "--scratch", "../other-scratch"]);
    Ran::of(collect.env("PROOFBOX_STORE_LIMIT", "1K"))
        .expect(1)
        .saying("still over 1K");
    place
        .run(&["store", "du", "--store-limit", "lots"])
        .expect(2)
        .saying("is not a size");
}

fn the_first_format_is_measured_verified_and_collected() {
    let place = Place::apart(&[]);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store-format-1");
    place.host(&format!(
        "cp -r '{}' ../store; chmod -R u+w ../store",
        fixture.display()
    ));
    let stored = usage(&place)["store"].take();
    assert_eq!(
        (&stored["files"], &stored["parts"]["downloads"]["bytes"]),
        (&json!(6), &json!(6)),
        "{stored}"
    );
    place.run(&["store", "du"]).expect(0).saying("  results");
    place
        .run(&["store", "gc", "--grace", "0"])
        .expect(0)
        .saying("removed 0 files");
    place.run(&["store", "verify"]).expect(0).saying("checked 6 files");
}

fn a_collection_spares_the_users_own_files() {
    let place = Place::apart(&[]);
    let files =
        "results/a.csv results/b.csv results/1/c layers/conv.py blobs/x staging/y leases/z refs/a/b mirrors/a/b";
    place.host(&format!(
        "mkdir ../store; cd ../store; for f in {files}; do install -D /dev/null $f; touch -d 2001-01-01 $f; done"
    ));
    place
        .run(&["store", "gc", "--all", "--fetched", "--grace", "0"])
        .expect(0)
        .saying("removed 0 files");
    place.run(&["store", "verify"]).expect(0);
    place.host(&format!("cd ../store; ls {files}"));
}

fn a_reference_that_cannot_be_read_stops_a_collection() {
    let place = Place::apart(&[]);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store-format-1");
    place.host(&format!(
        "cp -r '{}' ../store; chmod -R u+w ../store; mkdir ../store/leases",
        fixture.display()
    ));
    for hidden in ["refs/*/*", "refs", "leases"] {
        place.host(&format!("chmod u-r ../store/{hidden}"));
        let ran = place.run(&["store", "gc", "--grace", "0"]);
        place.host("chmod -R u+r ../store");
        ran.expect(1).saying("Permission denied");
        assert_eq!(names(&place.store.join("layers")).len(), 1);
    }
}

fn a_stream_keeps_to_the_limit_as_it_ends() {
    let project = Project::at(with_toolchain(&[]));
    project.arguments(&project.row(SweBenchC), &[project.patch(FIX)]);
    let mut score = project.place.command(&[
        "score",
        "rows.jsonl",
        "--repos=repos",
        "--recipe=recipe.toml",
        "--store-limit=1K",
    ]);
    score.stdin(std::fs::File::open(project.place.path("patches.jsonl")).unwrap());
    Ran::of(&mut score).expect(0).saying("stays over its limit");
}
