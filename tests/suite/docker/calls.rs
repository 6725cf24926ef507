//! One script of `docker` calls, on the binary under that name and on podman.

use crate::Suite;
use crate::oci::peers::{has_podman, with_podman};
use crate::support::{BINARY, Place};
use crate::tests;

const SCRIPT: &str = include_str!("calls.sh");
/// What the script prints on proofbox.
const TRANSCRIPT: &str = include_str!("calls.txt");
const PODMAN_DIFFERS: &str = include_str!("podman-differs.txt");

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); the_script_prints_its_transcript);
    tests!(suite, has_podman(); podman_prints_the_same_but_for_the_listed_differences);
}

/// Returns a place with a store of its own, the script, and the archive of the script's image.
fn prepared() -> Place {
    let builder = Place::new();
    let make = include_str!("make-image.sh");
    builder
        .run(&["run", "--copy-out", "small.tar", "--", "sh", "-ec", make])
        .expect(0);
    let place = Place::apart(&[]);
    let tree = builder.path("small.tar").display().to_string();
    let name = "localhost/small:1";
    place.run(&["rootfs", "import", &tree, "--name", name]).expect(0);
    place.run(&["docker", "save", "-o", "image.tar", name]).expect(0);
    place.run(&["docker", "rmi", name]).expect(0);
    place.write("calls.sh", SCRIPT);
    place
}

/// Splits a transcript into the calls, each with the lines that follow it.
fn calls(transcript: &str) -> Vec<(&str, &str)> {
    let calls = transcript.split("$ docker ").skip(1);
    calls.map(|call| call.split_once('\n').unwrap()).collect()
}

#[track_caller]
fn assert_same(found: &[(&str, &str)], expected: &[(&str, &str)]) {
    let differing: Vec<_> = found.iter().zip(expected).filter(|(a, b)| a != b).collect();
    assert!(differing.is_empty(), "found, and then expected: {differing:#?}");
    assert_eq!(found.len(), expected.len());
}

fn the_script_prints_its_transcript() {
    let place = prepared();
    std::fs::create_dir(place.outside("bin")).unwrap();
    std::os::unix::fs::symlink(&*BINARY, place.outside("bin/docker")).unwrap();
    let printed = place.host(
        "export PATH=$PWD/../bin:$PATH PROOFBOX_STORE=$PWD/../store PROOFBOX_SCRATCH=$PWD/../scratch
        export PROOFBOX_OFFLINE=1
        timeout 600 sh calls.sh < /dev/null || :",
    );
    let left = place.run(&["workspace", "list", "--json"]).stdout;
    place.run(&["workspace", "stop", "--all"]);
    assert_same(&calls(&printed), &calls(TRANSCRIPT));
    assert_eq!(left, "");
}

fn podman_prints_the_same_but_for_the_listed_differences() {
    let printed = with_podman(&prepared(), include_str!("on-podman.sh"));
    let mut expected = calls(TRANSCRIPT);
    let mut differences = calls(PODMAN_DIFFERS).into_iter().peekable();
    for (found, (call, answer)) in calls(&printed).iter().zip(&mut expected) {
        if found.1 != *answer
            && let Some((_, podmans)) = differences.next_if(|(listed, _)| call == listed)
        {
            *answer = podmans;
        }
    }
    assert_same(&calls(&printed), &expected);
    assert_eq!(differences.next(), None, "it no longer differs");
}
