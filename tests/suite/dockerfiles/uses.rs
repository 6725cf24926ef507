//! Where a Dockerfile can stand for a root filesystem, and the lighter ways to change one.

use serde_json::{Value, json};

use super::{build, output_in, place_with_base};
use crate::support::{Place, slow};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_dockerfile_or_its_folder_is_a_root_filesystem,
        a_shipped_toolchain_is_a_base_and_make_sees_what_each_step_changed,
        a_definition_runs_each_command_once,
        steps_give_the_same_files_without_an_overlay,
        copy_out_takes_globs,
    );
    tests!(suite, slow(); apt_dpkg_pip_useradd_and_tar_work_unmodified, run_adds_a_package);
}

fn a_dockerfile_or_its_folder_is_a_root_filesystem() {
    let place = place_with_base();
    let dockerfile = |word| format!("FROM base\nENV WORD={word}\nWORKDIR /app\nRUN echo $WORD > file\nCMD [\"ls\"]");
    place.write("app/Dockerfile", dockerfile("one"));
    place.write("app/other.txt", dockerfile("other"));
    place.write("on-top.toml", "format = 1\nbase = 'app'\nrun = ['echo more >> file']");
    let script = "echo $WORD $PWD $(cat file)";
    assert_eq!(output_in(&place, "app", script), "one /app one\n");
    assert_eq!(output_in(&place, "app/other.txt", script), "other /app other\n");
    assert_eq!(output_in(&place, "on-top.toml", script), "one /app one more\n");
    let cached = place.run(&["run", "--rootfs", "app/Dockerfile", "--", "ls"]).expect(0);
    assert_eq!(cached.stderr, "");

    // An image goes before a folder of its name, except where it is built.
    for word in ["two", "three"] {
        place.write("app/Dockerfile", dockerfile(word));
        place.run(&["rootfs", "build", "app", "--name", "app"]).expect(0);
    }
    place.write("app/Dockerfile", dockerfile("four"));
    assert_eq!(output_in(&place, "app", "cat file"), "three\n");
    assert_eq!(output_in(&place, "./app", "cat file"), "four\n");

    place.run(&["store", "gc", "--all", "--grace", "0"]).expect(0);
    let shown = place.run(&["rootfs", "show", "app:latest"]).expect(0).stdout;
    let shown: Value = serde_json::from_str(&shown).unwrap();
    assert_eq!(shown["cmd"], json!(["ls"]));
    assert_eq!(shown["environment"]["WORD"], "three");
    assert_eq!(output_in(&place, "app", "cat file"), "three\n");
}

fn a_shipped_toolchain_is_a_base_and_make_sees_what_each_step_changed() {
    let place = Place::new();
    place.write("Makefile", "out: in\n\tcat in >> out\n");
    let dockerfile = "FROM bookworm-gcc12\nWORKDIR /app\nCOPY Makefile .\nRUN echo 1 > in; make; sleep 0.02\n\
                      RUN echo 2 > in; sleep 0.02\nRUN make\nRUN make\n";
    place.write("Dockerfile", dockerfile);
    place.run(&["rootfs", "build", "--no-cache", "."]).expect(0);
    assert_eq!(output_in(&place, ".", "cat out; echo $LANG"), "1\n2\nC.UTF-8\n");
}

fn a_definition_runs_each_command_once() {
    let place = place_with_base();
    let definition = |last| format!("format = 1\nbase = 'base'\nrun = ['echo one > /a; rm /etc/group', '{last}']");
    place.write("own.toml", definition("false; true"));
    let build = || place.run(&["rootfs", "build", "own.toml"]);
    build()
        .expect(1)
        .saying("command 2 of `run`: the command ended with status 1");
    place.write("own.toml", definition("echo two >> /a"));
    build().expect(0).saying("rm /etc/group (cached)");
    assert_eq!(build().expect(0).stderr, "");
    assert_eq!(output_in(&place, "own.toml", "cat /a; ! ls /etc/group"), "one\ntwo\n");
    place.run(&["rootfs", "verify", "own.toml"]).expect(0);
}

fn steps_give_the_same_files_without_an_overlay() {
    let place = place_with_base();
    let dockerfile = "FROM base AS first\nRUN rm -r /etc/old; mkdir /etc/old /shut; mkfifo /fifo; echo a > /shut/a; \
                      ln /shut/a /b; chmod 0 /b /shut\nFROM first\nCOPY --from=first /shut /copy\nRUN cat /b > /c";
    let list = "find /etc/old /shut /copy /b /c -printf '%p %m %n\n' | grep -v '^/etc/old '; ! ls /fifo";
    let listings = [&[][..], &["--no-overlay", "--no-cache"]].map(|flags| {
        build(&place, dockerfile, flags).expect(0);
        output_in(&place, "built", list)
    });
    assert!(listings[0].contains("/shut/a 400 2\n/copy 755"), "{}", listings[0]);
    assert_eq!(listings[0], listings[1]);
}

fn copy_out_takes_globs() {
    let place = Place::new();
    let make = "mkdir -p out/deep .git other; touch a.log .hidden.log out/b.log out/deep/c.log .git/d.log out/lib.so.1 \
                '[x].txt' x.txt other/e; ln -s lib.so.1 out/lib.so; ln -s /etc linked; mkfifo out/fifo";
    let copy = |pattern| place.run(&["run", "--copy-out", pattern, "--", "sh", "-ec", make]);
    for (pattern, expected) in [
        ("*.log", "./a.log"),
        ("**/*.log", "./a.log ./out/b.log ./out/deep/c.log"),
        ("./out/lib.so*", "./out/lib.so ./out/lib.so.1"),
        ("o?her", "./other/e"),
        ("[x].txt", "./[x].txt"),
    ] {
        copy(pattern).expect(0);
        let copied = place.host("set -f; echo $(find . ! -type d | LC_ALL=C sort); find . -mindepth 1 -delete");
        assert_eq!(copied.trim(), expected, "{pattern}");
    }
    for (pattern, why) in [
        ("*.none", "nothing matches"),
        ("linked/pass*", "nothing matches"),
        (".*/d.log", "nothing matches"),
        ("link*", "is a symbolic link"),
    ] {
        copy(pattern).expect(125).saying(why);
        assert_eq!(place.host("ls -A"), "");
    }
}

fn apt_dpkg_pip_useradd_and_tar_work_unmodified() {
    let place = Place::new();
    place.write("Dockerfile", include_str!("tools.dockerfile"));
    place.run(&["rootfs", "build", ".", "--no-cache"]).expect(0);
    let script = "cat user /opt/own/su; id -un; ls /opt/own /usr/bin/crontab; python3 -m own";
    let expected = "app 1234 /home/app\napp\napp\n/usr/bin/crontab\n\n/opt/own:\nforeign\ninstalled\nsu\nfrom pip\n";
    assert_eq!(output_in(&place, ".", script), expected);
}

fn run_adds_a_package() {
    let place = Place::new();
    let hello = |flags: &[&str]| place.run(&[&["run"], flags, &["--", "hello"]].concat());
    hello(&["--package", "hello"]).expect(0).saying("Hello, world!");
    assert_eq!(hello(&["--package", "hello", "--offline"]).expect(0).stderr, "");
    hello(&[]).expect(127);
    hello(&["--package", "no name"]).expect(2);
    assert_eq!(place.host("ls -A"), "");
}
