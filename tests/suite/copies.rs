//! Hosts with no overlay, where one job's copy of the root filesystem is restored for the next.

use crate::support::{Place, Ran, has_program};
use crate::{Suite, tests};

const LIST_ROOT: &str = include_str!("copies/list-root.py");
const SPOIL_ROOT: &str = include_str!("copies/spoil-root.sh");

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); a_job_leaves_no_mark_on_the_next, spares_are_checked_bounded_and_collected);
    tests!(suite, has_program("unshare", "no unshare"); no_copy_is_kept_on_tmpfs);
}

fn run_on_a_copy(place: &Place, flags: &[&str], command: &[&str]) -> Ran {
    let arguments = [&["run", "--no-overlay", "--no-checkout"], flags, &["--"], command].concat();
    Ran::of(place.command(&arguments).env("PROOFBOX_LOG", "debug")).expect(0)
}

fn list_root(place: &Place, flags: &[&str]) -> Ran {
    run_on_a_copy(place, flags, &["python3", "-Bc", LIST_ROOT])
}

#[track_caller]
fn assert_same_lines(found: &str, expected: &str) {
    assert_eq!(found.lines().zip(expected.lines()).find(|(a, b)| a != b), None);
    assert_eq!(found.len(), expected.len());
}

fn a_job_leaves_no_mark_on_the_next() {
    let place = Place::apart(&["blobs", "layers", "refs/rootfs"]);
    let fresh = list_root(&place, &[]).saying("from_a_spare=false").stdout;
    assert!(fresh.contains("/usr/include/stdio.h"));
    run_on_a_copy(&place, &[], &["sh", "-ec", SPOIL_ROOT]).saying("from_a_spare=true");
    assert_eq!(place.host("find ../scratch -name 'secret-*'"), "");
    assert_same_lines(&list_root(&place, &[]).saying("from_a_spare=true").stdout, &fresh);

    // One spare serves another stack of layers, and then the first again.
    place.write(
        "own.toml",
        "format = 1\nbase = 'bookworm-gcc12'\npackages = ['libonig-dev']\n",
    );
    let larger = list_root(&place, &["--rootfs", "own.toml"]).saying("from_a_spare=true");
    assert!(larger.stdout.contains("/usr/include/oniguruma.h"));
    assert_same_lines(&list_root(&place, &[]).saying("from_a_spare=true").stdout, &fresh);
}

fn spares_are_checked_bounded_and_collected() {
    let place = Place::apart(&["layers", "refs/rootfs"]);
    let count = || place.host("find ../scratch/*/copies -mindepth 3 -maxdepth 3 | wc -l");
    run_on_a_copy(&place, &[], &["true"]);
    place.host("cd ../scratch/*/copies/*/*/*/0; rm usr/include/stdio.h; : > usr/bin/make");
    let script = "test -s /usr/include/stdio.h && test -s /usr/bin/make";
    run_on_a_copy(&place, &[], &["sh", "-c", script]).saying("from_a_spare=true");
    assert_eq!(count(), "1\n");

    place.host("cd ../scratch/*/copies/*/*; mkdir -p x y z ../earlier-boot/spare");
    place.run(&["run", "--", "true"]).expect(0);
    assert_eq!(count(), "2\n");
    place.run(&["store", "gc", "--grace", "0"]).expect(0);
    assert_eq!(count(), "0\n");
}

/// There a write through a mapping leaves a file's times as they were.
fn no_copy_is_kept_on_tmpfs() {
    let mut place = Place::new().on_host("mkdir -p ../memory; mount -t tmpfs none ../memory");
    place.scratch = place.outside("memory");
    let twice = "\"$@\" && \"$@\"";
    place.wrapper.extend(["sh", "-c", twice, "sh"].map(String::from));
    let ran = run_on_a_copy(&place, &[], &["true"]);
    assert_eq!(ran.stderr.matches("from_a_spare=false").count(), 2);
}
