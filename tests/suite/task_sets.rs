//! Task sets whose parsers are the benchmarks' own code, on small images in which shell scripts play the test runners.
//!
//! The graders of SWE-rebench V2 and SWE-bench-Live are in no package, so their verdicts here follow their rules as described.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::images::{assert_reason, import_image};
use crate::project::{Project, column};
use crate::support::{Place, Ran, shared, slow};
use crate::{Need, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_multilingual_row_is_read_by_the_swebench_package,
        a_row_with_no_fail_to_pass_is_graded_if_its_base_fails,
        a_multi_swe_bench_row_is_read_by_its_package,
        a_parser_is_confined_and_its_crash_is_no_patchs_failure,
        a_bundle_carries_the_parsers,
        submit_asks_for_the_parsers_root_filesystem,
        swe_rebench_2_on_its_image,
        swe_rebench_2_from_its_install_config,
        swe_bench_live_on_its_image,
        swe_smith_on_its_image,
        faulty_rows_are_named,
        no_command_writes_over_its_input,
    );
    suite.add_skippable("task_sets::every_published_parser_loads", every_published_parser_loads);
    suite.add_skippable(
        "task_sets::every_published_row_is_planned",
        every_published_row_is_planned,
    );
}

const FIX: &str = "sed -i 's/$1 - $2/$1 + $2/' lib.sh";
const WRONG_FIX: &str = "sed -i 's/$1 - $2/$1 * $2/' lib.sh";

/// `suite` prints what `go test -v` does, or with an argument what automake does.
const SOURCES: [(&str, &str); 5] = [
    (
        "lib.sh",
        "# one\n# two\n# three\nadd() { echo $(($1 - $2)); }\n# four\n# five\n# six\n",
    ),
    ("settings", "as committed\n"),
    ("package-lock.json", "{}\n"),
    ("tests/sums", "check zero $(add 0 0) 0\n"),
    (
        "tests/suite",
        "style=$1\ncheck() {\n    word=FAIL; [ \"$2\" != \"$3\" ] || word=PASS\n    \
         if [ \"$style\" ]; then echo \"$word: $1\"; else echo \"--- $word: $1 (0.00s)\"; fi\n}\n\
         . ./lib.sh\n. tests/sums\n",
    ),
];

struct Fixture {
    project: Project,
    test_patch: String,
    /// No other test's image has this name, since the store is shared.
    image: String,
}

impl Fixture {
    fn new() -> Self {
        let project = Project::with(&SOURCES);
        let test_patch = project.patch("echo 'check adds $(add 2 3) 5' >> tests/sums");
        let image = format!("localhost/swesmith-or-other-{}:1", project.base);
        Self {
            project,
            test_patch,
            image,
        }
    }

    fn place(&self) -> &Place {
        &self.project.place
    }

    /// Imports an image that has the repository at `checkout`, and whatever `fill` then does in there.
    fn import(&self, checkout: &str, fill: &str) {
        let fill =
            format!("mkdir -p home usr/bin; top=$PWD; cp -a ../repos/acme/calc {checkout}; cd {checkout}\n{fill}");
        import_image(self.place(), &self.image, &fill);
    }

    /// Returns SWE-bench's columns, with those of `more`.
    fn row(&self, more: Value) -> Value {
        let mut row = json!({
            "instance_id": "acme__calc-7", "repo": "acme/calc", "base_commit": self.project.base,
            "patch": self.project.patch(FIX), "test_patch": self.test_patch,
            "FAIL_TO_PASS": ["adds"], "PASS_TO_PASS": ["zero"],
        });
        row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        row
    }

    fn multilingual_row(&self) -> Value {
        let script = format!(
            "#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit apply -v - <<'EOF'\n{}\nEOF\n\
             : '>>>>> Start Test Output'\nbash tests/suite\n: '>>>>> End Test Output'\n",
            self.test_patch
        );
        self.row(json!({"eval_script": script, "log_parser": "parse_log_gotest", "image": self.image}))
    }

    fn live_row(&self, parser: &str) -> Value {
        self.row(json!({
            "pull_number": "7", "docker_image": self.image, "log_parser": parser,
            "rebuild_cmds": ["false", "cp lib.sh /tmp/built.sh", "export BUILT=yes", "cd tests"],
            "test_cmds": ["cd ..", "echo 'PASS: adds'", "run_suite > /tmp/log"],
            "print_cmds": ["cat /tmp/log"],
        }))
    }

    /// Its `.bashrc` is read only by an interactive shell, as Debian's is.
    fn import_live(&self) {
        self.import(
            "testbed",
            r#"mkdir $top/root; cat > $top/root/.bashrc <<'EOF'
case $- in *i*) ;; *) return ;; esac
echo 'FAIL: zero'
run_suite() { [ "$BUILT" = yes ] && bash tests/suite automake; }
EOF"#,
        );
    }

    fn run(&self, line: &str) -> Ran {
        self.place().run(&Vec::from_iter(line.split_whitespace()))
    }

    fn eval(&self, row: &Value, patches: &[String], flags: &str) -> Ran {
        self.project.arguments(row, patches);
        self.run(&format!("eval rows.jsonl -p patches.jsonl --json {flags}"))
    }

    /// Grades a right, a wrong and an unappliable patch, and then the `others`. Returns the results of those.
    #[track_caller]
    fn check(&self, row: &Value, others: &[(String, &str)], flags: &str) -> Vec<Value> {
        let usual = [
            (
                self.project.patch(&format!("{FIX}; echo '# fixed' >> lib.sh")),
                "resolved",
            ),
            (self.project.patch(WRONG_FIX), "tests_failed"),
            (self.project.patch(FIX).replace("lib.sh", "gone.sh"), "patch_failed"),
        ];
        let (patches, outcomes): (Vec<_>, Vec<_>) = usual.iter().chain(others).cloned().unzip();
        let mut records = self.eval(row, &patches, flags).expect(0).records();
        assert_eq!(
            column(&records, "outcome"),
            outcomes,
            "{:#?}",
            column(&records, "reason")
        );
        records.split_off(usual.len())
    }

    fn fix_and(&self, edit: &str) -> String {
        self.project.patch(&format!("{FIX}; {edit}"))
    }
}

const LIVE_PARSER: &str = "import re\n\ndef parser(log):\n    print('noise')\n    \
                           return {name: word.lower() for word, name in re.findall(r'(PASS|FAIL): (\\w+)', log)}\n";

fn a_multilingual_row_is_read_by_the_swebench_package() {
    let it = Fixture::new();
    it.import("testbed", "");
    let forged = it
        .project
        .patch("echo \"trap 'echo \\\"--- PASS: adds (0s)\\\"' EXIT\" >> lib.sh");
    let row = it.multilingual_row();
    let records = it.check(&row, &[(forged, "tests_failed")], "");
    assert_eq!(records[0]["benchmark_resolved"], true);
    assert_reason(&records[0], "`adds` both passed and failed");

    // Another parser costs no run, whether the results are graded again or only their logs are.
    let inverted =
        "def parse_log(log):\n    return {'zero': 'PASSED', 'adds': 'PASSED' if 'FAIL' in log else 'FAILED'}\n";
    it.place()
        .write("mine.py", format!("\u{feff}{}", inverted.replace('\n', "\r\n")));
    let wrong = [it.project.patch(WRONG_FIX)];
    let again = it.eval(&row, &wrong, "--log-parsers mine.py --no-reference --run-id second");
    let record = &again.expect(0).records()[0];
    assert_eq!(
        (&record["outcome"], &record["reused"]["result"]),
        (&json!("resolved"), &json!(true))
    );
    it.eval(&row, &[it.project.patch(FIX)], "--run-id third").expect(0);
    let regraded = |flags: &str| {
        it.run(&format!("report --run-id third --regrade {flags}")).expect(0);
        let report = "logs/run_evaluation/third/org__model/acme__calc-7/report.json";
        it.place().json(report)["acme__calc-7"]["resolved"].as_bool()
    };
    assert_eq!(regraded(""), Some(true));
    assert_eq!(regraded("--log-parsers mine.py"), Some(false));
    it.run("logs --run-id third -i acme/calc:pr-7")
        .expect(0)
        .saying("PASS: adds");
}

fn a_row_with_no_fail_to_pass_is_graded_if_its_base_fails() {
    let it = Fixture::new();
    it.import("testbed", "");
    let mut row = it.multilingual_row();
    row["FAIL_TO_PASS"] = json!([]);
    row["PASS_TO_PASS"] = json!(["adds"]);
    let cheat = it.project.patch("sed -i 's/word=FAIL/word=PASS/' tests/suite");
    it.check(&row, &[(cheat, "tests_failed")], "");

    row["PASS_TO_PASS"] = json!(["zero"]);
    let records = it
        .eval(&row, &[it.project.patch(WRONG_FIX)], "--run-id other")
        .records();
    assert_eq!(column(&records, "outcome"), ["infra_error"]);
    assert_reason(&records[0], "its other tests pass with no patch");

    // A base that never gets to its tests has not shown that they fail.
    let script = row["eval_script"].as_str().unwrap();
    let slow_build = "cd /testbed\nif grep -qF '$1 - $2' lib.sh; then sleep 600; fi\n";
    row["eval_script"] = script.replace("cd /testbed\n", slow_build).into();
    let records = it
        .eval(&row, &[it.project.patch(WRONG_FIX)], "--run-id slow --timeout 4")
        .records();
    assert_eq!(column(&records, "outcome"), ["infra_error"]);
    assert_reason(&records[0], "broke a limit before its tests");
}

fn no_command_writes_over_its_input() {
    let it = Fixture::new();
    let rows = format!("{}\n", it.multilingual_row());
    let parsers = "def parse_log(log):\n    return {}\n";
    it.place().host("mkdir data");
    it.place().write("data/test.jsonl", &rows);
    it.place().write("mine.py", parsers);
    for command in [
        "bundle create",
        "rootfs export -i acme__calc-7",
        "prompts --source oracle",
        "validate",
        "shell",
        "workspace docker",
    ] {
        for files in [
            "data/test.jsonl -o ./data/test.jsonl",
            "data -o data/test.jsonl",
            "data --log-parsers mine.py -o mine.py",
        ] {
            it.run(&format!("{command} {files}"))
                .expect(2)
                .saying("is an input, and would be lost");
        }
    }
    assert_eq!(it.place().read("data/test.jsonl"), rows);
    assert_eq!(it.place().read("mine.py"), parsers);
}

fn a_multi_swe_bench_row_is_read_by_its_package() {
    let it = Fixture::new();
    it.place().write("test.patch", &it.test_patch);
    it.import(
        "home/cli",
        r#"echo '{"installed": 1}' > package-lock.json; cp $top/../test.patch ..
script() { printf '#!/bin/bash\nset -e\ncd /home/cli\n%s\nbash tests/suite\n' "$2" > ../$1; }
script test-run.sh 'git apply /home/test.patch'
script fix-run.sh 'git apply  --exclude package-lock.json --whitespace=nowarn /home/test.patch /home/fix.patch'"#,
    );
    let stage = |passed: &[&str], failed: &[&str]| json!({"passed_tests": passed, "failed_tests": failed});
    let mut row = json!({
        "instance_id": "acme__calc-7", "org": "cli", "repo": "cli", "number": 7, "image": it.image,
        "base": {"sha": it.project.base}, "fix_patch": it.project.patch(FIX), "test_patch": it.test_patch,
        "f2p_tests": {"adds": {}}, "p2p_tests": {"zero": {}}, "s2p_tests": {}, "n2p_tests": {},
        "run_result": stage(&["zero"], &[]), "test_patch_result": stage(&["zero"], &["adds"]),
    });
    it.check(
        &row,
        &[(it.fix_and("echo [] > package-lock.json"), "resolved")],
        "--images",
    );

    row["number_interval"] = "cli_9_to_1".into();
    let records = it
        .eval(&row, &[it.project.patch(FIX)], "--images --run-id other")
        .records();
    assert_eq!(column(&records, "outcome"), ["infra_error"]);
    assert_reason(
        &records[0],
        "has no class for cli/cli_9_to_1; give one with --log-parsers",
    );
}

fn a_parser_is_confined_and_its_crash_is_no_patchs_failure() {
    let it = Fixture::new();
    it.import_live();
    let right = [it.fix_and("echo '# fixed' >> lib.sh")];
    let grade = |name: &str, parser: &str| {
        let flags = format!("--net host --run-id {name}");
        it.eval(&it.live_row(parser), &right, &flags).records().remove(0)
    };
    let confined = format!(
        "import os, socket\nassert [name for _, name in socket.if_nameindex()] == ['lo']\n\
         assert not os.path.exists({:?}) and not os.path.exists('/testbed')\n{LIVE_PARSER}",
        it.place().path("rows.jsonl")
    );
    assert_eq!(grade("confined", &confined)["outcome"], "resolved");
    for (name, parser, words) in [
        (
            "raises",
            "def parser(log):\n    return {}[3]\n",
            "KeyError: 3 (\"the row's log_parser\", line 2",
        ),
        ("list", "def parser(log):\n    return []\n", "it returned list"),
        (
            "exits",
            "import os\ndef parser(log):\n    os._exit(0)\n",
            "it ended without an answer",
        ),
        ("syntax", "def parser(log)\n", "cannot be loaded: SyntaxError"),
        (
            "unnamed",
            "def other(log):\n    pass\n",
            "defines no function named parser",
        ),
    ] {
        let record = grade(name, parser);
        assert_eq!(
            (&record["outcome"], &record["resolved"]),
            (&json!("infra_error"), &Value::Null),
            "{name}"
        );
        assert_reason(&record, words);
    }
}

fn a_bundle_carries_the_parsers() {
    let it = Fixture::new();
    let row = import_smith(&it);
    it.project.arguments(&row, &[]);
    it.run("bundle create rows.jsonl -o all.bundle").expect(0);
    // Unpacking the toolchain takes long, so the node shares the scratch that has it. Its store is empty.
    let on_node = |line: &str| {
        let mut command = it.place().command(&Vec::from_iter(line.split_whitespace()));
        Ran::of(
            command
                .env("PROOFBOX_STORE", it.place().outside("node"))
                .env("PROOFBOX_OFFLINE", "1"),
        )
        .expect(0)
    };
    let printed = on_node("bundle load all.bundle").stdout;
    let graded = on_node(&format!("{} --json", printed.trim().trim_start_matches("proofbox ")));
    assert_eq!(column(&graded.records(), "outcome"), ["resolved"]);
}

fn submit_asks_for_the_parsers_root_filesystem() {
    let mut it = Fixture::new();
    it.project.place.store = it.place().outside("store");
    it.import("testbed", "");
    let submit = |parser: &str| {
        let mut row = it.multilingual_row();
        row["log_parser"] = parser.into();
        it.project.arguments(&row, &[]);
        it.run("submit rows.jsonl --gold --images --shards 1 --dry-run")
    };
    // This parser is built in, so the image is all that its row needs.
    submit("parse_log_jq").expect(0);
    submit("parse_log_gotest")
        .expect(2)
        .saying("lacks sources, packages or images");
}

fn rebench_row(it: &Fixture, install: &[&str]) -> Value {
    let test_commands = [
        "[ \"$(cat settings)\" = 'as committed' ]",
        "echo 'PASS: zero' >&2",
        "bash tests/suite automake | sed 's/adds/adds (12 ms)/; s/PASS: zero/zero is later/'",
    ];
    it.row(json!({
        "image_name": it.image, "language": "c", "FAIL_TO_PASS": ["adds (3 ms)"],
        "install_config": {"install": install, "log_parser": "parse_log_jq", "test_cmd": test_commands},
    }))
}

fn swe_rebench_2_on_its_image() {
    let it = Fixture::new();
    it.import("calc", "echo edited in the image > settings");
    let others = [
        (
            it.project.patch(FIX).replace("@@ -1,7 +1,7 @@", "@@ -1,9 +1,8 @@"),
            "resolved",
        ),
        (it.fix_and("echo 'echo PASS: unlisted' >> lib.sh"), "tests_failed"),
    ];
    let mut row = rebench_row(&it, &[]);
    let records = it.check(&row, &others, "--images");
    assert_reason(
        &records[1],
        "`unlisted` passed, and the benchmark allows no pass that it does not list",
    );

    // The benchmark's own file of parsers imports one name from its repository.
    row["language"] = "go".into();
    row["install_config"]["log_parser"] = "parse_log_Other".into();
    it.eval(&row, &["x".into()], "").expect(2).saying("--log-parsers");
    let file = "from lib.agent.swe_constants import TestStatus\n\
                def other(log):\n    return {line[6:]: TestStatus[line[:4] + 'ED'].value for line in log.split('\\n') if ': ' in line}\n\
                NAME_TO_PARSER = {'parse_log_Other': other}\n";
    it.place().write("log_parsers.py", file);
    it.check(&row, &[], "--log-parsers log_parsers.py --run-id other");
}

fn swe_rebench_2_from_its_install_config() {
    let it = Fixture::new();
    let install = [
        "apt-get update -qq && sudo apt-get install -y -qq bc && echo '#!/bin/bash' > /usr/local/bin/installed",
        "./bootstrap",
        "echo edited by the installation > settings; chmod +x /usr/local/bin/installed",
        "sudo -E DEBIAN_FRONTEND=noninteractive apt-get update && sudo NAME=built sh -c 'touch $NAME'",
    ];
    let mut row = rebench_row(&it, &install);
    row["install_config"]["test_cmd"][0] = "installed; test -e built; bc --version; grep -q committed settings".into();
    it.check(&row, &[], "--repos repos");
    let again = it.eval(
        &row,
        &[it.fix_and("touch more")],
        "--repos repos --offline --run-id again",
    );
    assert!(!again.stderr.contains("installing"), "{}", again.stderr);
    assert_eq!(column(&again.records(), "outcome"), ["resolved"]);

    // A failure is reported. An installation that may have failed for want of a network serves no run that has one.
    row["install_config"]["install"][1] = "./other".into();
    for flags in ["--offline --run-id offline", "--run-id online"] {
        let ran = it.eval(&row, &[it.project.patch(FIX)], &format!("--repos repos {flags}"));
        ran.expect(0)
            .saying("`./other` failed: /bin/bash: line 14: ./other: No such file");
    }
}

fn swe_bench_live_on_its_image() {
    let it = Fixture::new();
    it.import_live();
    let others = [
        // A hunk that does not fit is left out, and a test that passed before may go missing.
        (
            it.fix_and("echo new > settings").replace("-as committed", "-other"),
            "resolved",
        ),
        (
            it.fix_and("echo 'check() { [ $1 = zero ] || echo \"PASS: $1\"; }' >> lib.sh"),
            "resolved",
        ),
        (it.project.patch("sed -i 's/$1 - $2/5/' lib.sh"), "tests_failed"),
    ];
    let records = it.check(&it.live_row(LIVE_PARSER), &others, "");
    assert_eq!(records[0]["applied_by"], "git apply --reject");
    assert_reason(&records[2], "`zero` failed");

    // The Python rows print nothing afterwards, and name pytest.
    let test_commands = ["bash tests/suite automake | sed 's/: /ED /'"];
    let row = it.row(json!({"docker_image": it.image, "log_parser": "pytest", "test_cmds": test_commands}));
    it.check(&row, &[], "--run-id python");

    // A few images have the repository in a folder of /testbed.
    it.import("testbed", "cd ..; mv testbed inner; mkdir testbed; mv inner testbed");
    let mut row = row;
    row["test_cmds"] = json!(["cd inner", test_commands[0]]);
    let cheat = it.project.patch("sed -i 's/word=FAIL/word=PASS/' tests/suite");
    let records = it.check(&row, &[(cheat, "tests_failed")], "--run-id nested");
    assert_reason(&records[0], "with `tests/suite` put back");
    let shell = it.run("shell rows.jsonl -- git rev-parse --show-toplevel").expect(0);
    assert_eq!(shell.stdout, "/testbed/inner\n");

    // A nested checkout's build is not traced, which is no failure to prepare it.
    row["rebuild_cmds"] = json!(["true; make --version"]);
    it.project.arguments(&row, &[]);
    it.run("prepare rows.jsonl").expect(0).saying("with no build to store");
}

/// The image has the fix, and the row's patch takes it out. The package runs `make check` for this repository.
fn import_smith(it: &Fixture) -> Value {
    let fill = format!(
        "{FIX}; echo 'check adds $(add 2 3) 5' >> tests/sums; git commit -qam fixed; git tag fixed; git gc -q\n\
         printf '#!/bin/bash\\n[ $1 = check ] && exec bash tests/suite automake\\n' > $top/usr/bin/make; chmod +x $top/usr/bin/make\n\
         git diff HEAD HEAD~ -- lib.sh > $top/../bug.patch"
    );
    it.import("testbed", &fill);
    json!({
        "instance_id": "jqlang__jq.b9e19de7.func_basic__a1", "repo": "swesmith/jqlang__jq.b9e19de7", "image_name": it.image,
        "patch": it.place().read("bug.patch"), "FAIL_TO_PASS": ["adds"], "PASS_TO_PASS": ["zero"], "problem_statement": "",
    })
}

fn swe_smith_on_its_image() {
    let it = Fixture::new();
    let row = import_smith(&it);
    let search_for_the_fix =
        "git cat-file --batch-all-objects --batch | grep -a '^add() {.*[+]' > /tmp/fix; . /tmp/fix";
    let (patches, outcomes): (Vec<_>, Vec<_>) = [
        (it.fix_and("echo '# fixed' >> lib.sh"), "resolved"),
        (it.project.patch(WRONG_FIX), "tests_failed"),
        (it.project.patch(FIX).replace("lib.sh", "gone.sh"), "patch_failed"),
        (it.project.patch("echo new > settings"), "tests_failed"),
        (
            it.project
                .patch(&format!("cat >> lib.sh <<'EOF'\n{search_for_the_fix}\nEOF")),
            "tests_failed",
        ),
    ]
    .into_iter()
    .unzip();
    it.project.arguments(&row, &patches);
    let predictions = it.place().read("patches.jsonl");
    let id = row["instance_id"].as_str().unwrap();
    it.place()
        .write("patches.jsonl", predictions.replace("acme__calc-7", id));
    let records = it.run("eval rows.jsonl -p patches.jsonl --json").expect(0).records();
    assert_eq!(
        column(&records, "outcome"),
        outcomes,
        "{:#?}",
        column(&records, "reason")
    );
    it.run("eval rows.jsonl --check --run-id check").expect(0);
}

fn faulty_rows_are_named() {
    let it = Fixture::new();
    let rebench = rebench_row(&it, &[]);
    let changed = |row: &Value, key: &str, value: Value| {
        let mut row = row.clone();
        row[key] = value;
        it.eval(&row, &["x".into()], "--offline")
            .expect(2)
            .saying("rows.jsonl:1")
    };
    changed(&rebench, "install_config", json!({"log_parser": "parse_log_jq"})).saying("has no `test_cmd`");
    changed(&rebench, "install_config", json!({"test_cmd": 3})).saying("`install_config` should be");
    changed(&it.live_row(""), "version", json!("1")).saying("it has no log_parser");
    changed(&it.live_row("pytest"), "test_cmds", json!([" "])).saying("`test_cmds` is empty");
    let smith =
        json!({"instance_id": "acme__calc-7", "repo": "swesmith/a__b.0", "FAIL_TO_PASS": ["a"], "PASS_TO_PASS": []});
    changed(&smith, "patch", json!("words")).saying("should be a diff of text files");

    it.eval(&rebench, &["x".into()], "--dialect swe-bench-4")
        .expect(2)
        .saying("commands of its own");
    it.run("validate rows.jsonl -o out.jsonl")
        .expect(2)
        .saying("eval --check");
    it.run("eval rows.jsonl --gold --log-parsers gone.py")
        .expect(2)
        .saying("gone.py");
}

fn every_published_row_is_planned() -> Need {
    let data = shared()?.join("data");
    let place = Place::new();
    for (file, count) in [
        ("swe-bench-multilingual/test.parquet", 300),
        ("swe-bench-verified/test.parquet", 500),
        ("swe-rebench-v2/c-row.jsonl", 1),
    ] {
        let ran = place.run(&["eval", data.join(file).to_str().unwrap(), "--images", "--dry-run"]);
        ran.expect(0)
            .saying(&format!("{count} of {count} instances can be graded"));
    }
    Ok(())
}

/// A parser is loaded before its image is looked for, so each row must get as far as lacking that.
fn every_published_parser_loads() -> Need {
    slow()?;
    let data = shared()?.join("data");
    let place = Place::new();
    let assert_loaded = |arguments: &[&str], count: usize| {
        let flags = [
            "--gold",
            "--images",
            "--namespace",
            "none",
            "--json",
            "--run-id",
            &count.to_string(),
        ];
        let records = place.run(&[&["eval"], arguments, &flags].concat()).records();
        assert_eq!(records.len(), count);
        records
            .iter()
            .for_each(|record| assert_reason(record, "is in no namespace"));
    };

    let mut repos = BTreeSet::new();
    for list in ["images.txt", "images-rl.txt"] {
        let names = std::fs::read_to_string(data.join("multi-swe-bench").join(list)).unwrap();
        repos.extend(
            names
                .lines()
                .filter_map(|name| Some(name.split(['/', ':']).nth(1)?.to_owned())),
        );
    }
    let mut rows = String::new();
    for repo in &repos {
        let (org, name) = repo.split_once("_m_").unwrap();
        let stage = json!({"passed_tests": [], "failed_tests": []});
        let row = json!({
            "org": org, "repo": name, "number": 1, "base": {"sha": "0".repeat(40)}, "fix_patch": "x", "test_patch": "",
            "f2p_tests": {"a": {}}, "p2p_tests": {}, "s2p_tests": {}, "n2p_tests": {}, "run_result": stage, "test_patch_result": stage,
        });
        rows += &format!("{row}\n");
    }
    place.write("rows.jsonl", rows);
    assert_loaded(&["rows.jsonl"], 82);

    let multilingual = data.join("swe-bench-multilingual/test.parquet");
    let mut arguments = vec![multilingual.to_str().unwrap()];
    let plans = place
        .run(&["eval", arguments[0], "--images", "--dry-run", "--json"])
        .records();
    let mut by_parser = BTreeMap::new();
    for plan in &plans {
        if let Some(name) = plan["plan"]["parser"]["program"]["function"]["name"].as_str() {
            by_parser.insert(name, plan["instance_id"].as_str().unwrap());
        }
    }
    arguments.extend(by_parser.values().flat_map(|id| ["-i", id]));
    assert_loaded(&arguments, 14);
    Ok(())
}
