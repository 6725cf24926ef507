//! Commands that run as other users than root, with one uid and with subordinate ids.

use rustix::process::{Signal, geteuid};

use crate::project::{Benchmark, FIX, Project, RECIPE, column};
use crate::support::{Background, Place, Ran, eventually, has_program, marked_sleep, processes_with};
use crate::workspaces::Workspace;
use crate::{Need, Suite, tests};

/// Adds the user `app`, with a home and a second group, as `useradd -m` would.
const ADD_APP: &str = "echo app:*:1000:1000::/home/app:/bin/sh >> /etc/passwd
    printf 'app:x:1000:\nteam:x:2000:app\n' >> /etc/group
    mkdir -p /home/app; chown app:app /home/app";

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_user_has_its_name_and_no_capabilities,
        an_unknown_user_is_refused_before_the_command_runs,
        a_recipes_user_builds_and_tests,
        su_and_setuid_give_up_root_for_good,
        many_processes_change_their_user_under_a_storm_of_signals,
    );
    tests!(suite, has_program("unshare", "no unshare"); a_host_that_grants_no_ids_gives_one_uid);
    tests!(suite, can_have_subordinate_ids();
        subordinate_ids_keep_users_apart,
        subordinate_ids_take_no_file_from_an_images_user,
        subordinate_ids_stay_out_of_the_hosts_folders,
        subordinate_ids_leave_no_files_even_after_a_kill,
    );
}

pub fn can_have_subordinate_ids() -> Need {
    if geteuid().is_root() {
        return has_program("unshare", "no unshare");
    }
    let listed = r#"grep -Eq "^($(id -un)|$(id -u)):" /etc/subuid && command -v newuidmap"#;
    match Ran::of(std::process::Command::new("sh").args(["-c", listed])).status {
        Some(0) => Ok(()),
        _ => Err("this user has no subordinate ids"),
    }
}

/// Returns a place whose host grants subordinate ids. Root grants itself some, in a mount namespace of its own.
pub fn with_subordinate_ids() -> Place {
    let mut place = Place::new();
    if geteuid().is_root() {
        let grant = place.outside("grant");
        std::fs::write(&grant, "root:3000000:65536\n").unwrap();
        let script = r#"mount --bind "$0" /etc/subuid; mount --bind "$0" /etc/subgid; exec "$@""#;
        let words = ["unshare", "--mount", "sh", "-ec", script, grant.to_str().unwrap()];
        place.wrapper = words.map(String::from).into();
    }
    place
}

fn shell(place: &Place, flags: &str, script: &str) -> Ran {
    let flags: Vec<&str> = flags.split(' ').collect();
    place.run(&[&["run"], &flags[..], &["--", "bash", "-c", script]].concat())
}

/// Returns the kind of users, the uid and the number of capabilities that a result gives.
fn recorded(place: &Place) -> String {
    let isolation = &place.json("result")["isolation"];
    let capabilities = isolation["capabilities"].as_array().unwrap().len();
    format!(
        "{} {} {capabilities}",
        isolation["users"].as_str().unwrap(),
        isolation["uid"]
    )
}

fn a_user_has_its_name_and_no_capabilities() {
    let place = Place::new();
    let script = "echo $(id -un) $(id -u):$(id -g) $HOME $(grep -E 'CapPrm|CapAmb' /proc/self/status | cut -f 2)
        mkdir -m 555 closed; touch closed/file 2> /dev/null || echo cannot write
        echo built > out; chmod 0 out; cat out 2> /dev/null || echo cannot read; chmod 644 out";
    let ran = shell(&place, "--users one -u nobody --copy-out out --result result", script).expect(0);
    assert_eq!(
        ran.stdout,
        "nobody 65534:65534 /nonexistent 0000000000000000 0000000000000000\ncannot write\ncannot read\n"
    );
    assert_eq!(place.read("out"), "built\n");
    assert_eq!(recorded(&place), "one_uid 65534 0");

    let script = "echo $(id -u):$(id -g) $HOME";
    for (flags, expected) in [
        ("-u 1234", "1234:0 /\n"),
        ("-u daemon:77 -e HOME=/given", "1:77 /given\n"),
        ("-u 4000000000:staff --no-cgroup", "4000000000:50 /\n"),
        ("-u root", "0:0 /root\n"),
    ] {
        let ran = shell(&place, &format!("--users one {flags}"), script);
        assert_eq!(ran.expect(0).stdout, expected);
    }
}

fn an_unknown_user_is_refused_before_the_command_runs() {
    let place = Place::new();
    for (flags, words) in [("-u zed", "no user zed"), ("-u nobody:zed", "no group zed")] {
        assert_eq!(shell(&place, flags, "echo ran").expect(2).saying(words).stdout, "");
    }
    let missing = place.run(&["run", "-u", "nobody", "--", "no-such-program"]);
    missing.expect(127).saying("command not found");
}

fn a_recipes_user_builds_and_tests() {
    // Like one of zstd's, this test expects a folder without write permission to refuse a file.
    let test = "mkdir -m 555 closed; touch closed/file && echo 'FAIL: refused' || echo 'PASS: refused'\n";
    let project = Project::with(&[("refused", test)]);
    let mut row = project.row(Benchmark::SweBenchC);
    row["PASS_TO_PASS"] = serde_json::json!(["zero", "refused"]);
    let patches = [
        project.patch(FIX),
        project.patch("echo >> README"),
        project.fix_that_runs("echo 'echo PASS: more' >> run-tests"),
    ];
    let grade = |user: &str, patches: &[String]| {
        let recipe = RECIPE.replace("sh run-tests", "sh run-tests; sh refused");
        project.place.write("recipe.toml", format!("{recipe}user = '{user}'\n"));
        project.eval(&row, patches, &[]).records()
    };
    let records = grade("nobody", &patches);
    assert_eq!(
        column(&records, "outcome"),
        ["resolved", "tests_failed", "tests_failed"],
        "{records:#?}"
    );
    assert!(records[2]["tampering"].is_string(), "{}", records[2]);
    let isolation = &records[0]["isolation"];
    assert_eq!(
        (&isolation["uid"], &isolation["users"]),
        (&65534.into(), &"one_uid".into())
    );

    // What was stored for one user does not answer for another.
    assert_ne!(grade("root", &patches[..1])[0]["outcome"], "resolved");
    let unknown = &grade("zed", &patches[1..2])[0];
    assert!(unknown["reason"].as_str().unwrap().contains("no user zed"), "{unknown}");
    assert!(!["build_failed", "tests_failed"].contains(&unknown["outcome"].as_str().unwrap()));
}

fn su_and_setuid_give_up_root_for_good() {
    let place = Place::new();
    place.write("switch.py", include_str!("../programs/switch.py"));
    let script = format!(
        r#"{ADD_APP}
        su - app -c 'echo $(id -un):$(id -gn) $PWD; mkdir -m 555 closed; touch closed/file 2> /dev/null || echo refused'
        runuser -u app -- grep CapPrm /proc/self/status
        setpriv --reuid=app --regid=app --init-groups sh -c 'id -un; grep CapPrm /proc/self/status'
        python3 switch.py
        id -un"#
    );
    let no_capabilities = "CapPrm:\t0000000000000000";
    assert_eq!(
        shell(&place, "--users one", &script).expect(0).stdout,
        format!(
            "app:app /home/app\nrefused\n{no_capabilities}\napp\n{no_capabilities}\n\
             with threads: refused\n(9, 9, 9) (7, 7, 7)\nback to root: refused\nroot\n"
        )
    );
}

fn many_processes_change_their_user_under_a_storm_of_signals() {
    let place = Place::new();
    place.write("storm.c", include_str!("../programs/storm.c"));
    let ran = shell(
        &place,
        "--users one --timeout 300",
        "gcc -Wall -Werror storm.c && ./a.out",
    );
    assert_eq!(ran.expect(0).stdout, "100 switched\n");
}

fn a_host_that_grants_no_ids_gives_one_uid() {
    // In a namespace with one uid, no more can be had, whatever the files say.
    let grant = "echo 0:3000000:65536 > grant; mount --bind grant /etc/subuid; mount --bind grant /etc/subgid";
    for (set_up, words) in [(grant, "share one uid"), ("mount --bind /dev/null /etc/subuid", "")] {
        let place = Place::new().on_host(set_up);
        let ran = shell(&place, "-u nobody --result result", "id -un").expect(0);
        assert_eq!(ran.saying(words).stdout, "nobody\n");
        assert_eq!(recorded(&place), "one_uid 65534 0");
        let ran = shell(&place, "--users subordinate", "echo ran");
        assert_eq!(ran.expect(125).saying("/etc/subuid").stdout, "");
    }
}

fn subordinate_ids_keep_users_apart() {
    let place = with_subordinate_ids();
    place.write("src/file", "");
    let script = "id -un; echo built > src/file; echo through a name > /dev/stdout
        touch /etc/planted 2> /dev/null || echo cannot write";
    let ran = shell(&place, "-u nobody --copy-out src --result result", script).expect(0);
    assert_eq!(ran.stdout, "nobody\nthrough a name\ncannot write\n");
    assert_eq!(place.read("src/file"), "built\n");
    assert_eq!(recorded(&place), "subordinate_ids 65534 0");

    let script = format!(
        r#"{ADD_APP}
        umask 77; echo secret > /tmp/secret; sleep 300 &
        su app -c "id; touch ~/own; cat /tmp/secret || echo cannot read; kill $! || echo cannot signal"
        stat -c %U /home/app/own"#
    );
    for flags in ["--users subordinate", "--users subordinate --no-cgroup"] {
        assert_eq!(
            shell(&place, flags, &script).expect(0).stdout,
            "uid=1000(app) gid=1000(app) groups=1000(app),2000(team)\ncannot read\ncannot signal\napp\n"
        );
    }
    let ran = shell(&place, "-u 4000000000", "true");
    ran.expect(126).saying("--users one");
}

fn subordinate_ids_take_no_file_from_an_images_user() {
    let place = with_subordinate_ids();
    let give = "mkdir -m 700 /data; chown nobody /data";
    let dockerfile = format!("FROM bookworm-gcc12\nRUN {give}\nCOPY --chown=nobody log /data/\n");
    place.write("log", "");
    place.write("Dockerfile", &dockerfile);
    place.write("nobody.dockerfile", format!("{dockerfile}USER nobody\n"));
    let definition = format!("format = 1\nbase = 'bookworm-gcc12'\nrun = ['{give}']\n");
    place.write("own.toml", definition);

    let script = "id -un | tee -a /data/log";
    for flags in ["--rootfs nobody.dockerfile", "--rootfs own.toml -u nobody"] {
        let ran = shell(&place, &format!("{flags} --result result"), script);
        assert_eq!(ran.expect(0).stdout, "nobody\n");
        assert_eq!(recorded(&place), "one_uid 65534 0");
    }
    let of_root = Workspace::start_in(&place, &["--rootfs", "Dockerfile"]);
    assert_eq!(of_root.exec(&["--user", "nobody"], script).expect(0).stdout, "nobody\n");

    // Whoever asks for subordinate ids still gets them.
    let apart = Workspace::start_in(&place, &["--rootfs", "nobody.dockerfile", "--users", "subordinate"]);
    apart.exec(&[], script).expect(1).saying("Permission denied");
}

fn subordinate_ids_stay_out_of_the_hosts_folders() {
    let place = with_subordinate_ids();
    place.host("mkdir -m 777 ../shown");
    let bind = format!(
        "-u nobody --result result --bind {}:/work/shown",
        place.outside("shown").display()
    );
    shell(&place, &bind, "touch shown/file").expect(0);
    assert_eq!(recorded(&place), "one_uid 65534 0");

    // The user is given /work, but not what is shown beneath it.
    let owner = || place.host("stat -c %u ../shown/file; stat -c %u ../shown");
    place.host("chown --reference ../shown/file ../shown");
    let before = owner();
    shell(&place, &format!("{bind} --users subordinate"), "touch own").expect(0);
    assert_eq!(owner(), before);
}

fn subordinate_ids_leave_no_files_even_after_a_kill() {
    let place = with_subordinate_ids();
    let mark = marked_sleep();
    let is_left = || {
        let runs = format!(
            "find {}/*/runs -name {mark} -print -quit 2> /dev/null || :",
            place.scratch.display()
        );
        !place.host(&runs).is_empty()
    };
    let write = format!("mkdir -p /tmp/{mark}/deep; touch /tmp/{mark}/deep/file; chmod 0 /tmp/{mark}/deep");
    shell(&place, "-u nobody", &write).expect(0);
    assert!(!is_left());

    let script = format!("{write}; echo written; sleep {mark}");
    let mut running = Background::start(&mut place.command(&["run", "-u", "nobody", "--", "sh", "-c", &script]));
    assert_eq!(running.line(), "written");
    assert!(is_left(), "the search itself is blind");
    running.signal(Signal::KILL);
    running.finish();
    eventually("the end of its processes", || processes_with(&mark).is_empty());
    eventually("the removal of its files", || {
        place.run(&["run", "--", "true"]).expect(0);
        !is_left()
    });
}
