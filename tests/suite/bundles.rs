//! Bundles: made in one store, and graded in another that has no network and no repositories.

use std::fs::File;
use std::io::Read;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::project::Benchmark::{Multilingual, SweBenchC};
use crate::project::{FIX, Project, RECIPE};
use crate::store::{names, with_toolchain};
use crate::support::{HOME, Place, Ran, has_program, slow};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    let unshare = has_program("unshare", "no unshare");
    tests!(suite, unshare; a_bundle_alone_grades_to_the_same_digests);
    let shared = std::env::var_os("PROOFBOX_SHARED")
        .map(drop)
        .ok_or("PROOFBOX_SHARED is not set");
    let slow = slow();
    tests!(suite, unshare.and(slow); a_bundle_of_another_release_keeps_its_digests);
    tests!(suite, unshare.and(shared).and(slow); a_real_instance_grades_to_the_same_digests);
}

/// Returns a place with an empty store and scratch, in a network namespace with no interface up.
fn cut_off() -> Place {
    let mut place = Place::apart(&[]);
    place.wrapper = ["unshare", "--user", "--map-root-user", "--net"]
        .map(String::from)
        .into();
    place
}

/// Runs the command that `bundle load` printed.
fn grade_as_told(place: &Place, loaded: &Ran) -> Value {
    let words = place.host(&format!("printf '%s\\n' {}", loaded.stdout));
    let words: Vec<&str> = words.lines().skip(1).chain(["--json"]).collect();
    let record = place.run(&words).expect(0).records().remove(0);
    assert_eq!(record["outcome"], "resolved", "{record}");
    record
}

/// Copies a bundle with `edit` applied to its manifest and its files, and everything else left out that the manifest
/// then no longer lists. Sizes and digests are put right.
fn forge(place: &Place, to: &str, edit: impl FnOnce(&mut Value, &dyn Fn(&str, &str))) {
    let folder = tempfile::tempdir_in(place.outside("")).unwrap();
    tar::Archive::new(File::open(place.path("made.bundle")).unwrap())
        .unpack(folder.path())
        .unwrap();
    let read = |name: &str| std::fs::read(folder.path().join(name)).unwrap_or_default();
    let mut manifest: Value = serde_json::from_slice(&read("proofbox-bundle.json")).unwrap();
    edit(&mut manifest, &|name, text| {
        std::fs::write(folder.path().join(name), text).unwrap()
    });
    let mut members = Vec::new();
    for member in manifest["members"].as_array_mut().unwrap() {
        let name = member["name"].as_str().unwrap().to_owned();
        let bytes = read(&name);
        member["size"] = bytes.len().into();
        member["sha256"] = hex::encode(Sha256::digest(&bytes)).into();
        members.push((name, bytes));
    }
    let text = manifest.to_string().into_bytes();
    let checksum = (
        "proofbox-bundle.sha256".to_owned(),
        hex::encode(Sha256::digest(&text)).into_bytes(),
    );
    let mut tar = tar::Builder::new(File::create(place.path(to)).unwrap());
    for (name, bytes) in [("proofbox-bundle.json".to_owned(), text), checksum]
        .into_iter()
        .chain(members)
    {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        tar.append(&header, &bytes[..]).unwrap();
    }
    tar.finish().unwrap();
}

fn bad_bundles_are_refused(made: &Place, elsewhere: &Place) {
    let mut start = Vec::new();
    File::open(made.path("made.bundle"))
        .unwrap()
        .take(1 << 20)
        .read_to_end(&mut start)
        .unwrap();
    made.write("cut", &start);
    let in_the_rows = memchr::memmem::find(&start, b"FAIL_TO_PASS").unwrap();
    for (name, at) in [("rows", in_the_rows), ("manifest", 2000)] {
        let mut altered = start.clone();
        altered[at] ^= 1;
        made.write(name, altered);
    }
    forge(made, "escaping", |manifest, _| {
        manifest["members"] = json!([{"name": "files/../../../escaped"}])
    });
    let in_the_manifest = memchr::memmem::find(&start, b"\"format\":1").unwrap();
    start[in_the_manifest + 9] = b'2';
    made.write("newer", start);
    for (name, why) in [
        ("cut", "is cut short in layers/"),
        ("rows", "its files/rows.jsonl is damaged"),
        ("manifest", "its proofbox-bundle.json is damaged"),
        ("escaping", "belongs nowhere in a store"),
        ("newer", "upgrade proofbox"),
        ("rows.jsonl", "is not a bundle"),
        ("absent", "No such file"),
    ] {
        elsewhere
            .run(&["bundle", "load", made.path(name).to_str().unwrap()])
            .expect(2)
            .saying(why);
        assert_eq!(
            elsewhere.host("find .. -type f"),
            "../store/proofbox-store.json\n",
            "{name}"
        );
    }
}

fn a_bundle_alone_grades_to_the_same_digests() {
    let project = Project::new();
    let place = &project.place;
    let row = project.row(SweBenchC);
    place.write(
        "toolchains/own.toml",
        "format = 1\nbase = 'bookworm-gcc12'\npackages = ['libonig-dev']\n",
    );
    place.write("data", place.path("").display().to_string());
    let settings = format!(
        "rootfs = '../toolchains/own.toml'\ndownloads = [{{ url = 'file:{}' }}]",
        place.path("data").display()
    );
    let recipe = RECIPE.replace("['make']", "['ls /usr/include/oniguruma.h /downloads/data', 'make']");
    place.write("recipes/calc.toml", recipe + &settings);
    let mut other = row.clone();
    other["instance_id"] = "acme__other-1".into();
    other["repo"] = "acme/other".into();
    place.write("rows.jsonl", format!("{row}\n{other}\n"));
    let flags = [
        "rows.jsonl",
        "-i",
        "acme__calc-7",
        "--repos",
        "repos",
        "--recipe",
        "recipes/calc.toml",
    ];
    let here = place
        .run(&[&["eval", "--gold", "--json"], &flags[..]].concat())
        .expect(0)
        .records()
        .remove(0);
    let create = |output| place.run(&[&["bundle", "create", "-o", output], &flags[..]].concat());
    create("absent/made.bundle").expect(2).saying("choose another place");
    let digest = create("made.bundle")
        .expect(0)
        .saying("1 of them with a prepared build")
        .stdout;
    place.host("rm -rf repos recipes toolchains data");

    let elsewhere = cut_off();
    bad_bundles_are_refused(place, &elsewhere);
    let mut load = elsewhere.command(&["bundle", "load", "-"]);
    let loaded = Ran::of(load.stdin(File::open(place.path("made.bundle")).unwrap()))
        .expect(0)
        .saying(digest.trim());
    assert!(!loaded.stderr.contains("now has"), "{loaded:?}");
    // Nothing is made there, not even the reference run. Only that and the trace can be collected.
    let layers = names(&elsewhere.store.join("layers")).len();
    let there = grade_as_told(&elsewhere, &loaded);
    assert_eq!((&there["digests"], &there["tests"]), (&here["digests"], &here["tests"]));
    assert_eq!(
        (names(&elsewhere.store.join("layers")).len(), &there["reused"]["result"]),
        (layers, &json!(false))
    );
    elsewhere.run(&["store", "gc", "--all", "--grace", "0"]).expect(0);
    assert_eq!(names(&elsewhere.store.join("layers")).len(), layers - 2);
}

/// Edits a bundle as if its maker had shipped another lock and another recipe, and worked out other keys.
fn a_bundle_of_another_release_keeps_its_digests() {
    let project = Project::new();
    let place = &project.place;
    let mut row = project.row(Multilingual);
    row["repo"] = "facebook/zstd".into();
    place.host("mkdir repos/facebook; ln -s ../acme/calc repos/facebook/zstd");
    let mut here = project
        .eval(&row, &[project.patch(FIX)], &["--cold"])
        .expect(0)
        .records()
        .remove(0);
    place
        .run(&[
            "bundle",
            "create",
            "rows.jsonl",
            "--repos",
            "repos",
            "-o",
            "made.bundle",
        ])
        .expect(0);
    let old_recipe = "format = 1\nrepos = ['facebook/zstd']\n";
    here["digests"]["recipe"] = format!("sha256:{}", hex::encode(Sha256::digest(old_recipe))).into();
    forge(place, "old.bundle", |manifest, write| {
        write("files/shipped/zstd.toml", old_recipe);
        manifest["members"]
            .as_array_mut()
            .unwrap()
            .retain(|member| !member["name"].as_str().unwrap().starts_with("refs/"));
        let description = &mut manifest["description"];
        description["instances"]["acme__calc-7"]["recipe"] = here["digests"]["recipe"].clone();
        for rootfs in description["root_filesystems"].as_object_mut().unwrap().values_mut() {
            rootfs["locks"][0]["packages"][0]["sha256"] = "0".repeat(64).into();
            rootfs["locks"][0]["date"] = "2020-01-01".into();
        }
    });
    let old = place.path("old.bundle");
    let mut elsewhere = cut_off();
    elsewhere.scratch = HOME.join("scratch-nested");
    let load = ["bundle", "load", old.to_str().unwrap()];
    let loaded = elsewhere
        .run(&load)
        .expect(0)
        .saying("bookworm-gcc12 now has the bundle's packages of 2020-01-01");
    assert_eq!(grade_as_told(&elsewhere, &loaded)["digests"], here["digests"]);

    let in_use = with_toolchain(&[]);
    in_use.run(&load).expect(2).saying("load it into a store of its own");
    assert!(!in_use.store.join("refs/locks").exists());
}

fn a_real_instance_grades_to_the_same_digests() {
    let place = Place::new();
    let transplants = &crate::published::TRANSPLANTS;
    let dataset = transplants.join("multi-swe-bench.jsonl");
    let repos = transplants.join("repos");
    let flags = [
        dataset.to_str().unwrap(),
        "-i",
        "jqlang__jq-3238",
        "--repos",
        repos.to_str().unwrap(),
    ];
    let here = place
        .run(&[&["eval", "--gold", "--json"], &flags[..]].concat())
        .expect(0)
        .records()
        .remove(0);
    place
        .run(&[&["bundle", "create", "-o", "made.bundle"], &flags[..]].concat())
        .expect(0);
    let elsewhere = cut_off();
    let loaded = elsewhere
        .run(&["bundle", "load", place.path("made.bundle").to_str().unwrap()])
        .expect(0);
    let there = grade_as_told(&elsewhere, &loaded);
    assert_eq!((&there["digests"], &there["tests"]), (&here["digests"], &here["tests"]));
    assert!(
        there["reused"]["result"] == false && there["reused"]["commands"] != 0,
        "{there}"
    );
}
