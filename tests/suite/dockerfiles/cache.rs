//! Which steps run again, and what a failed or killed build leaves.

use std::process::Stdio;
use std::time::Duration;

use super::{build, output_in, place_with_base};
use crate::support::{Place, Ran, eventually, processes_with};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_step_runs_again_only_if_what_it_reads_has_changed,
        a_failed_step_shows_its_line_and_output_and_the_next_build_resumes_there,
        builds_at_once_run_each_step_once,
        a_cache_mount_lasts_for_its_own_dockerfile_only,
        what_a_step_made_offline_is_not_used_online,
        a_build_killed_at_any_moment_leaves_a_sound_store,
    );
}

const RANDOM: &str = "cat /proc/sys/kernel/random/uuid";

/// Returns what the commands that really ran have printed.
fn printed(ran: Ran) -> String {
    let ran = ran.expect(0);
    let lines = ran.stderr.lines().filter_map(|line| line.split_once("  | "));
    lines.map(|(_, text)| text).collect::<Vec<_>>().join(" ")
}

fn a_step_runs_again_only_if_what_it_reads_has_changed() {
    let mut place = place_with_base();
    let dockerfile = "FROM base\nRUN echo one\nCOPY src /src\nRUN echo two\nARG A\nRUN echo three\n\
                      RUN --mount=source=bound,target=/bound cat /bound\n";
    place.host("mkdir src; echo a > src/a; echo four > bound; echo '**/*.o' > .dockerignore");
    let after = |place: &Place, change: &str, flags: &[&str]| {
        place.host(change);
        printed(build(place, dockerfile, flags))
    };
    assert_eq!(after(&place, "", &[]), "one two three four");
    assert_eq!(after(&place, "touch -d yesterday src/a; touch src/a.o unused", &[]), "");
    assert_eq!(
        after(&place, "", &["--build-arg", "https_proxy=http://localhost:1"]),
        ""
    );
    assert_eq!(after(&place, "", &["--build-arg", "A=1"]), "three four");
    assert_eq!(after(&place, "echo five > bound", &[]), "five");
    let same_size_and_time = "cp -p src/a old; echo b > src/a; touch -r old src/a";
    for change in [
        same_size_and_time,
        "chmod +x src/a",
        "mv src/a src/b",
        "mkdir src/empty",
    ] {
        assert_eq!(after(&place, change, &[]), "two three five", "{change}");
    }
    assert_eq!(after(&place, "", &["--no-cache"]), "one two three five");

    // Another node has a scratch of its own, and unpacks nothing for a build that is cached.
    place.scratch = place.outside("other-node");
    assert_eq!(after(&place, "", &[]), "");
    assert_eq!(place.host("find .. -path '*other-node/*/layers/*'"), "");
}

fn a_failed_step_shows_its_line_and_output_and_the_next_build_resumes_there() {
    let place = place_with_base();
    let start = "FROM base\nRUN echo first; touch /first\n\n";
    let failing = format!("{start}RUN touch /half; printf 'no \\033[2Jluck' >&2; exit 3");
    let ran = build(&place, failing, &["--quiet"]).expect(1);
    ran.saying("Dockerfile:4: the command ended with status 3")
        .saying(r"| no \u{1b}[2Jluck");
    let mended = format!("{start}RUN ls /first; ! ls /half 2> /dev/null");
    assert_eq!(printed(build(&place, mended, &[])), "/first");
}

fn builds_at_once_run_each_step_once() {
    let place = place_with_base();
    place.write(
        "Dockerfile",
        format!("FROM base\nRUN sleep 1; echo ran; {RANDOM} > /random"),
    );
    let all: Vec<Ran> = std::thread::scope(|scope| {
        let builds = [(); 6].map(|()| scope.spawn(|| place.run(&["rootfs", "build", "."])));
        builds.map(|build| build.join().unwrap()).into()
    });
    assert!(all.iter().all(|ran| ran.stdout == all[0].stdout));
    assert_eq!(all.into_iter().map(printed).collect::<String>(), "ran");
}

fn a_cache_mount_lasts_for_its_own_dockerfile_only() {
    let place = place_with_base();
    let adding =
        |name| format!("FROM base\nRUN --mount=type=cache,target=/root/.cache/x cd /root/.cache/x; touch {name}; ls");
    assert_eq!(printed(build(&place, adding("a"), &[])), "a");
    assert_eq!(printed(build(&place, adding("b"), &[])), "a b");
    assert_eq!(output_in(&place, "built", "ls -A /root"), "");
    place.write("other/Dockerfile", adding("c"));
    assert_eq!(printed(place.run(&["rootfs", "build", "other"])), "c");
}

fn what_a_step_made_offline_is_not_used_online() {
    let place = place_with_base();
    let dockerfile = "FROM base\nRUN echo ran";
    assert_eq!(printed(build(&place, dockerfile, &["--offline"])), "ran");
    assert_eq!(printed(build(&place, dockerfile, &["--offline"])), "");
    assert_eq!(printed(build(&place, dockerfile, &[])), "ran");
    let dockerfile = "FROM base\nRUN echo other";
    assert_eq!(printed(build(&place, dockerfile, &[])), "other");
    assert_eq!(printed(build(&place, dockerfile, &["--offline"])), "");
}

fn a_build_killed_at_any_moment_leaves_a_sound_store() {
    let place = place_with_base();
    place.write("data", vec![b'x'; 1 << 20]);
    let step = "COPY data /data\nRUN --mount=type=cache,target=/cache cat /data >> /all; cp /data /cache\n";
    place.write("Dockerfile", format!("FROM base\nARG ROUND\n{}", step.repeat(3)));
    for round in 0..24 {
        let argument = format!("ROUND={}", round / 8);
        let mut command = place.command(&["rootfs", "build", ".", "--name", "built", "--build-arg", &argument]);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(10 + 13 * round));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let scratch = place.scratch.to_str().unwrap();
    eventually("the sandboxes end", || processes_with(scratch).is_empty());
    place.run(&["store", "verify"]).expect(0);
    for argument in ["ROUND=0", "ROUND=1", "ROUND=2"] {
        place
            .run(&["rootfs", "build", ".", "--name", "built", "--build-arg", argument])
            .expect(0);
        assert_eq!(output_in(&place, "built", "stat -c %s /all"), format!("{}\n", 3 << 20));
    }
}
