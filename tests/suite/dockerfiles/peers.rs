//! Our images beside podman's.

use std::process::Command;

use super::base_tarball;
use crate::differential::install;
use crate::support::{BINARY, Place, Ran, has_program, slow};
use crate::{Need, Suite, tests};

pub fn register(suite: &mut Suite) {
    let podman = has_program("podman", "podman is not installed").and(slow());
    tests!(suite, podman; every_instruction_gives_the_files_and_settings_that_podman_does);
    suite.add_skippable(
        "dockerfiles::peers::the_benchmarks_own_dockerfiles_build_as_with_podman",
        move || {
            podman.and(has_subordinate_ids())?;
            the_benchmarks_own_dockerfiles_build_as_with_podman()
        },
    );
}

/// Without them, apt and adduser fail under podman. Our builds never use them.
fn has_subordinate_ids() -> Need {
    let name = Ran::of(Command::new("id").arg("-un")).stdout;
    let ranges = std::fs::read_to_string("/etc/subuid").unwrap_or_default();
    let has_range = ranges.lines().any(|line| line.split(':').next() == Some(name.trim()));
    has_range.then_some(()).ok_or("podman needs subordinate ids for these")
}

/// Builds each of `cases` in both ways, and returns how many there were.
fn compare(place: &Place, file: &str, cases: &str) -> usize {
    std::fs::write(place.outside(file), cases).unwrap();
    let mut command = Command::new("python3");
    command
        .args(["-c", include_str!("beside_podman.py")])
        .args([&*BINARY, &place.outside(file)])
        .current_dir(place.path(""))
        .env("PROOFBOX_STORE", &place.store)
        .env("PROOFBOX_SCRATCH", &place.scratch);
    Ran::of(&mut command).expect(0).stdout.matches(": same\n").count()
}

fn every_instruction_gives_the_files_and_settings_that_podman_does() {
    let place = Place::apart(&[]);
    std::fs::copy(base_tarball(), place.outside("base.tar")).unwrap();
    place.host(include_str!("make-context.sh"));
    assert_eq!(compare(&place, "cases.toml", include_str!("cases.toml")), 28);
}

fn the_benchmarks_own_dockerfiles_build_as_with_podman() -> Need {
    let packages = install(
        "dockerfiles",
        &["--no-deps", "swebench==4.1.0", "multi-swe-bench==1.1.2"],
    )?;
    let shared = Place::new();
    shared.write("Dockerfile", include_str!("debian.dockerfile"));
    let pack = [
        "tar",
        "-cf",
        "base.tar",
        "-C",
        "/",
        "--one-file-system",
        "--exclude=./work",
        ".",
    ];
    shared
        .run(&[&["run", "--rootfs", ".", "--copy-out", "base.tar", "--"][..], &pack].concat())
        .expect(0);

    let place = Place::apart(&[]);
    std::fs::rename(shared.path("base.tar"), place.outside("ubuntu+22.04.tar")).unwrap();
    place.host("git init -q jq; cd jq; echo jq > README; git add .; git commit -qm base");
    let mut command = Command::new("python3");
    command
        .args(["-c", include_str!("generated.py")])
        .current_dir(place.path(""));
    let cases = Ran::of(command.env("PYTHONPATH", packages)).expect(0).stdout;
    assert_eq!(compare(&place, "cases.json", &cases), 4);
    Ok(())
}
