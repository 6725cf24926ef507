//! Many rows, each on an image of its own: within a store's limit, fetched beforehand, and bundled.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Value, json};

use super::image::{Image, Layer, digest, gzip, noise};
use super::registry::{answer, command_through, through};
use super::{count, slow};
use crate::project::{Project, column};
use crate::server::{Reply, Request, Server};
use crate::support::{Background, Place, eventually, has_qemu};
use crate::{Suite, tests};

/// Each image has a layer of this size that no other has.
const OWN_BYTES: u64 = 1 << 20;

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        more_images_than_fit_are_graded_within_the_limit,
        a_stream_releases_images_and_can_return_to_them,
        fetched_images_stay_and_travel_in_a_bundle,
        ctrl_c_ends_a_run_that_waits_for_an_image,
    );
    tests!(suite, has_qemu().and(slow()); the_vms_disks_go_with_their_images);
}

/// The layer that all the images share, with a shell, git and a checkout.
struct Base {
    layer: (String, Vec<u8>),
    commit: String,
    fix: String,
}

static BASE: LazyLock<Base> = LazyLock::new(|| {
    let project = Project::new();
    let gather = include_str!("scripts/make-base.sh");
    project
        .place
        .run(&["run", "--copy-out", "base.tar", "--", "bash", "-ec", gather])
        .expect(0);
    let tar = std::fs::read(project.place.path("base.tar")).unwrap();
    Base {
        layer: (digest(&tar), gzip(&tar)),
        fix: project.patch(crate::project::FIX),
        commit: project.base,
    }
});

/// Writes `rows` rows, each of which passes only on its own image, and serves the first `served` of the images.
fn benchmark(place: &Place, rows: usize, served: usize, mut watch: impl FnMut(&Request) + Send + 'static) -> Server {
    let row = |number| {
        let script = format!(
            "#!/bin/bash\ncd /testbed\n: '>>>>> Start Test Output'\n\
             test -e /own-{number} && grep -q 'a + b' calc.c && echo 'PASS: adds'\n: '>>>>> End Test Output'\n"
        );
        let row = json!({
            "instance_id": format!("i{number}"), "repo": "acme/calc", "base_commit": BASE.commit, "version": "1",
            "patch": BASE.fix, "test_patch": "", "FAIL_TO_PASS": ["adds"], "PASS_TO_PASS": [], "eval_script": script,
            "log_parser": "parse_log_jq", "image": format!("own/i{number}"),
        });
        format!("{row}\n")
    };
    place.write("rows.jsonl", (0..rows).map(row).collect::<String>());
    let image = |number| {
        let own = Layer::default()
            .file(&format!("own-{number}"), noise(number, OWN_BYTES as usize))
            .tar();
        (
            format!("i{number}"),
            Image::packed(vec![BASE.layer.clone(), (digest(&own), own)], |_| ()),
        )
    };
    let images: BTreeMap<String, Image> = (0..served).map(image).collect();
    Server::answering(move |request| {
        watch(request);
        let image = images.get(request.path.split('/').nth(3).unwrap());
        image.map_or(Reply::new(404, ""), |image| answer(image, request))
    })
}

fn bytes_in(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

/// The most that was on disk at any request to the registry.
#[derive(Clone, Copy, Debug, Default)]
struct Peaks {
    stored_bytes: u64,
    unpacked_layers: usize,
}

fn more_images_than_fit_are_graded_within_the_limit() {
    let place = Place::apart(&[]);
    let store = place.store.clone();
    let peaks = Arc::new(Mutex::new(Peaks::default()));
    let unpacked = place
        .scratch
        .join(format!("proofbox-{}/layers", rustix::process::geteuid().as_raw()));
    let seen = peaks.clone();
    let layers = unpacked.clone();
    let registry = benchmark(&place, 13, 12, move |_| {
        let mut seen = seen.lock().unwrap();
        seen.stored_bytes = bytes_in(&store.join("layers")).max(seen.stored_bytes);
        seen.unpacked_layers = std::fs::read_dir(&layers)
            .map_or(0, Iterator::count)
            .max(seen.unpacked_layers);
    });
    // An imported image is never evicted, so this keeps the shared layer.
    through(&registry, &place, &["rootfs", "import", "docker://own/i0"]).expect(0);
    let limit = bytes_in(&place.store) + 7 * OWN_BYTES / 2;
    let eval = format!("eval rows.jsonl --gold --images --json -j 4 --store-limit {limit}");
    let eval = Vec::from_iter(eval.split(' '));
    let ran = through(&registry, &place, &eval).expect(1);
    let records = ran.records();
    assert_eq!(
        column(&records, "outcome"),
        [&["resolved"; 12][..], &["infra_error"]].concat(),
        "{ran:?}"
    );
    assert!(records[12]["reason"].as_str().unwrap().contains("has no such image"));
    let peaks = *peaks.lock().unwrap();
    assert!(peaks.stored_bytes <= limit, "{peaks:?} with a limit of {limit}");
    assert!(bytes_in(&place.store) <= limit);
    assert!(peaks.unpacked_layers <= 5, "{peaks:?}");
    assert_eq!(std::fs::read_dir(unpacked).unwrap().count(), 0);
    let blobs = Vec::from_iter(
        registry
            .take_requests()
            .into_iter()
            .filter(|path| path.contains("/blobs/")),
    );
    assert_eq!(
        blobs.len(),
        1 + 2 * 12,
        "the base once, and each configuration and own layer: {blobs:?}"
    );

    // Stored results are served though their images have been evicted.
    assert_eq!(
        column(&through(&registry, &place, &eval).expect(1).records(), "outcome"),
        column(&records, "outcome")
    );
    // The missing image is asked for ahead of time, and once more by its candidate.
    assert_eq!(registry.take_requests(), ["/v2/own/i12/manifests/latest"; 2]);
    // Another patch has the evicted images pulled again.
    let guess = |number| json!({"instance_id": format!("i{number}"), "model_name_or_path": "m", "model_patch": BASE.fix.replace("a + b", "b + a")});
    place.write("patches.json", json!([guess(1), guess(2)]).to_string());
    let ran = through(
        &registry,
        &place,
        &["eval", "rows.jsonl", "-p", "patches.json", "--images", "--json"],
    )
    .expect(0);
    assert_eq!(
        column(&ran.saying("pulling own/i1").records(), "outcome"),
        ["tests_failed"; 2]
    );
}

fn a_stream_releases_images_and_can_return_to_them() {
    let place = Place::apart(&[]);
    let uid = rustix::process::geteuid().as_raw();
    let unpacked = place.scratch.join(format!("proofbox-{uid}/layers"));
    let registry = benchmark(&place, 7, 7, |_| ());
    let start = |flags: &[&str]| {
        let arguments = [&["score", "rows.jsonl", "--images", "-j", "1"], flags].concat();
        Background::start(&mut command_through(&registry, &place, &arguments))
    };
    // Each comment makes a new patch, which no stored result answers.
    let resolve = |score: &mut Background, number: usize, comment: &str| {
        let patch = BASE.fix.replace("a + b", &format!("a + b /* {comment} */"));
        let candidate = json!({"instance_id": format!("i{number}"), "model_patch": patch});
        writeln!(score.child.stdin.as_mut().unwrap(), "{candidate}").unwrap();
        let result: Value = serde_json::from_str(&score.line()).unwrap();
        assert_eq!(result["outcome"], "resolved", "{result}");
    };
    let pulls = || {
        let requests = registry.take_requests();
        requests.iter().filter(|path| path.contains("/manifests/")).count()
    };

    // An imported image is never evicted, so this keeps the shared layer.
    through(&registry, &place, &["rootfs", "import", "docker://own/i0"]).expect(0);
    let limit = bytes_in(&place.store) + 5 * OWN_BYTES / 2;
    let mut score = start(&["--store-limit", &limit.to_string()]);
    for number in 1..7 {
        resolve(&mut score, number, "first");
        assert!(bytes_in(&place.store) <= limit, "after image {number}");
    }
    pulls();
    resolve(&mut score, 1, "first");
    assert_eq!(pulls(), 0, "a stored result needs no image");
    resolve(&mut score, 1, "second");
    assert_eq!(pulls(), 1);
    assert_eq!(score.finish().0, Some(0));

    // With no limit they stay in the store, but only three are unpacked, beside the shared layer.
    let mut score = start(&[]);
    for (comment, number) in [0, 1, 2, 3, 4, 0, 1].into_iter().enumerate() {
        resolve(&mut score, number, &comment.to_string());
        assert!(
            std::fs::read_dir(&unpacked).unwrap().count() <= 4,
            "after image {number}"
        );
    }
    assert_eq!(score.finish().0, Some(0));
}

fn the_vms_disks_go_with_their_images() {
    let place = Place::apart(&["blobs"]);
    let registry = benchmark(&place, 2, 2, |_| ());
    let eval = "eval rows.jsonl --gold --images --json -j 1 --backend vm --store-limit 99G";
    let records = through(&registry, &place, &Vec::from_iter(eval.split(' ')))
        .expect(0)
        .records();
    assert_eq!(column(&records, "outcome"), ["resolved"; 2]);
    // The kernel stays unpacked.
    assert_eq!(
        place.host("cd ../scratch/*; ls images; ls layers/*/files"),
        "modules\nvmlinuz\n"
    );
}

fn fetched_images_stay_and_travel_in_a_bundle() {
    let place = Place::apart(&[]);
    let elsewhere = Place::apart(&[]);
    let registry = benchmark(&place, 2, 2, |_| ());
    let run = |line: &str| through(&registry, &place, &Vec::from_iter(line.split(' ')));
    run("fetch rows.jsonl --images --dry-run").expect(0).saying("2 images");
    run("fetch rows.jsonl --images --namespace none")
        .expect(1)
        .saying("is not pulled");
    assert_eq!(registry.take_requests(), [""; 0]);
    run("fetch rows.jsonl --images").expect(0).saying("2 of 2 instances");
    run("store gc --all --grace 0").expect(0);
    assert_eq!(count(&place, "layers"), 3);
    run("fetch rows.jsonl --images --offline").expect(0);
    let digests =
        |records: Vec<Value>| Vec::from_iter(records.iter().map(|it| (it["resolved"] == true, it["digests"].clone())));
    let here = digests(
        run("eval rows.jsonl --gold --images --offline --json")
            .expect(0)
            .records(),
    );
    assert!(here.iter().all(|(resolved, _)| *resolved));

    run("bundle create rows.jsonl --images --offline -o env.bundle").expect(0);
    let command = elsewhere
        .run(&["bundle", "load", place.path("env.bundle").to_str().unwrap()])
        .expect(0)
        .stdout;
    elsewhere.run(&["store", "gc", "--all", "--grace", "0"]).expect(0);
    let words = Vec::from_iter(command.split_whitespace().skip(1).chain(["--json"]));
    assert_eq!(digests(elsewhere.run(&words).expect(0).records()), here);
    // An image that `--rootfs` names is known to the flags that a bundle is loaded with.
    place.write("base.tgz", &BASE.layer.1);
    place.host("mkdir -p repos/acme; tar -xzf base.tgz ./testbed; mv testbed repos/acme/calc");
    run("bundle create rows.jsonl -i i1 --rootfs own/i1 --repos repos --offline -o named.bundle").expect(0);
    let third = Place::apart(&[]);
    let command = third
        .run(&["bundle", "load", place.path("named.bundle").to_str().unwrap()])
        .expect(0)
        .stdout;
    let words = Vec::from_iter(command.split_whitespace().skip(1).chain(["--json"]));
    assert_eq!(column(&third.run(&words).expect(0).records(), "outcome"), ["resolved"]);

    run("rootfs import docker://own/i1 --name own/i0").expect(0);
    run("bundle load env.bundle")
        .expect(2)
        .saying("another build of own/i0");
}

fn ctrl_c_ends_a_run_that_waits_for_an_image() {
    let place = Place::apart(&[]);
    benchmark(&place, 9, 0, |_| ());
    let busy = Server::answering(|_| Reply::new(429, "").with("Retry-After", "300"));
    let eval = Background::start(&mut command_through(
        &busy,
        &place,
        &["eval", "rows.jsonl", "--gold", "--images", "-j", "2"],
    ));
    eventually("a pull begins", || !busy.take_requests().is_empty());
    eval.signal(rustix::process::Signal::INT);
    assert_eq!(eval.finish().0, Some(130));
}
