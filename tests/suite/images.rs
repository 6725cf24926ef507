//! Grading on images that are laid out as the benchmarks' are. Shell scripts play Python's and ponyc's parts;
//! `scripts/bench` compares real projects with the official harness. No test here may reach a registry.

mod in_workspaces;

use std::sync::LazyLock;

use in_workspaces::the_fix_that_an_image_holds_is_hidden;
use serde_json::{Value, json};

use crate::project::{Benchmark, Project, column};
use crate::server::{Reply, Server};
use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_python_row_is_graded_on_its_image_as_it_stands,
        a_failed_build_neither_resolves_a_patch_nor_excuses_it,
        a_faulty_image_is_no_patchs_failure,
        a_multi_swe_bench_image_runs_its_own_scripts,
        what_a_script_rebuilds_on_an_image_is_replayed,
        an_images_user_counts_where_the_harness_lets_it,
        other_commands_take_images,
        which_rows_are_on_which_images,
        the_fix_that_an_image_holds_is_hidden,
    );
}

const FIX: &str = "sed -i 's/$1 - $2/$1 + $2/' lib.sh";
const PYTHON_IMAGE: &str = "swebench/sweb.eval.x86_64.acme_1776_calc-7:latest";
const PONY_IMAGE: &str = "mswebench/ponylang_m_ponyc:pr-7";

const SOURCES: [(&str, &str); 5] = [
    (
        "lib.sh",
        "# one\n# two\n# three\nadd() { echo $(($1 - $2)); }\n# four\n# five\n# six\n",
    ),
    ("ext.c", "0\n"),
    ("settings", "as committed\n"),
    ("tests/test_sums.py", "check zero $(add 0 0) 0\n"),
    ("tests/conftest.py", "\n"),
];

/// `/opt/tools` stands for the build tools that pip would otherwise download.
const CONDA: &str = r#"mkdir -p opt/miniconda3/bin opt/miniconda3/envs/testbed/bin
echo 'conda() { false; PATH=/opt/miniconda3/envs/$2/bin:$PATH; }; false; true' > opt/miniconda3/bin/activate
cd opt/miniconda3/envs/testbed/bin
cat > python <<'EOF'
#!/bin/bash
[ "$PIP_NO_BUILD_ISOLATION" = 0 ] && [ -e /opt/tools ] || { echo 'ERROR: No matching distribution found'; exit 1; }
! grep broken ext.c && cp ext.c ext.so
EOF
cat > pytest <<'EOF'
#!/bin/bash
check() { if [ "$2" = "$3" ]; then echo "PASSED t.py::$1"; else echo "FAILED t.py::$1 - $2"; status=1; fi; }
status=0; . ./lib.sh; . "$2"
check extension "$(head -n 1 ext.so)" "$(head -n 1 ext.c)"
check untouched "$(cat settings) $(stat -c %Y settings)" "edited in the image 1000000000"
check environment "$FROM_THE_IMAGE ${LANG-unset}" "yes unset"
exit $status
EOF
chmod +x *; cd - > /dev/null
cp -a ../repos/acme/calc testbed; cd testbed
cp ext.c ext.so; echo edited in the image > settings; touch -d @1000000000 settings; cd ..
"#;

const PONY: &str = r#"mkdir home; cp -a ../repos/acme/calc home/ponyc; cp ../fix.patch ../test.patch home
cat > home/suite <<'EOF'
check() { if [ "$2" = "$3" ]; then echo "[       OK ] $1 (0 ms)"; else echo "[  FAILED  ] $1 (0 ms)"; fi; }
. ./lib.sh; . tests/test_sums.py
! grep -qs '^+add' /home/fix.patch || printf '\033[92m---- Passed: a/fix-is-there\033[0m\n'
EOF
script() { printf '#!/bin/bash\nset -e\n\ncd /home/ponyc\n%s\nbash -n lib.sh\nbash /home/suite\n\n' "$2" > home/$1; }
script run.sh ''
script test-run.sh 'git apply --whitespace=nowarn /home/test.patch'
script fix-run.sh 'git apply --whitespace=nowarn /home/test.patch /home/fix.patch'
"#;

/// A layer with a few of the toolchain's programs.
static TOOLS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let place = Place::new();
    let pack = "files=$(cd /usr/bin; realpath -s bash sh dash git patch tar find xargs grep cat cp cut head mkdir mktemp \
                rm sleep stat touch sed basename dirname realpath ln uname wc tr); mkdir /tmp/root /tmp/root/{tmp,root,etc}; ln -s usr/bin /tmp/root/bin; \
                cp -L --parents /usr/lib/git-core/git-{submodule,sh-setup,sh-i18n} /tmp/root; \
                cp -L --parents $files $(ldd $files | grep -o '/lib[^ ]*' | sort -u) /tmp/root; \
                tar -cC /tmp/root -f tools.tar .";
    place
        .run(&["run", "--copy-out", "tools.tar", "--", "bash", "-ec", pack])
        .expect(0);
    std::fs::read(place.path("tools.tar")).unwrap()
});

/// Imports an image of the tools and of what `fill` makes in its current directory.
pub fn import_image(place: &Place, name: &str, fill: &str) {
    import_image_of_user(place, name, fill, "");
}

fn import_image_of_user(place: &Place, name: &str, fill: &str, user: &str) {
    place.write("image/tools.tar", &*TOOLS);
    let sums = place.host(&format!(
            "rm -rf top; mkdir top; (cd top\n{fill}\n); tar -cC top -f image/top.tar .; cd image; sha256sum tools.tar top.tar"
        ));
    let ids = Vec::from_iter(sums.lines().map(|line| format!("sha256:{}", &line[..64])));
    let config = json!({
        "architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ids},
        "config": {"Env": ["PATH=/usr/bin", "FROM_THE_IMAGE=yes"], "WorkingDir": "/home/", "User": user},
    });
    place.write("image/config.json", config.to_string());
    place.write(
        "image/manifest.json",
        r#"[{"Config": "config.json", "Layers": ["tools.tar", "top.tar"]}]"#,
    );
    place.host("cd image; tar -cf ../image.tar *");
    place
        .run(&["rootfs", "import", "docker-archive:image.tar", "--name", name])
        .expect(0);
}

struct Fixture {
    project: Project,
    test_patch: String,
}

impl Fixture {
    fn new() -> Self {
        let mut project = Project::with(&SOURCES);
        (project.place.store, project.place.scratch) =
            (project.place.outside("store"), project.place.outside("scratch"));
        let test_patch = project.patch("echo 'check adds $(add 2 3) 5' >> tests/test_sums.py");
        project.place.write("test.patch", &test_patch);
        project.place.write("fix.patch", project.patch(FIX));
        Self { project, test_patch }
    }

    fn import(&self, name: &str, fill: &str) {
        import_image(&self.project.place, name, fill);
    }

    /// As SWE-bench 4 has it.
    fn bare_row(&self) -> Value {
        json!({
            "instance_id": "acme__calc-7", "repo": "pallets/flask", "base_commit": self.project.base, "version": "2.0",
            "patch": self.project.patch(FIX), "test_patch": self.test_patch, "FAIL_TO_PASS": ["t.py::adds"],
            "PASS_TO_PASS": ["t.py::zero", "t.py::extension", "t.py::untouched", "t.py::environment"],
        })
    }

    fn row(&self) -> Value {
        let mut row = self.bare_row();
        row["eval_script"] = format!(
            "#!/bin/bash\nset -uxo pipefail\nsource /opt/miniconda3/bin/activate\nconda activate testbed\ncd /testbed\n\
             git status\npython -m pip install -e .\ngit checkout {} tests/test_sums.py\ngit apply -v - <<'EOF'\n{}\nEOF\n\
             : '>>>>> Start Test Output'\npytest -rA tests/test_sums.py\n: '>>>>> End Test Output'\n",
            self.project.base, self.test_patch
        )
        .into();
        (row["image"], row["log_parser"]) = (PYTHON_IMAGE.into(), "parse_log_flask".into());
        row
    }

    fn pony_row(&self) -> Value {
        let stage = |passed: &[&str], failed: &[&str]| json!({"passed_tests": passed, "failed_tests": failed});
        json!({
            "instance_id": "acme__calc-7", "org": "ponylang", "repo": "ponyc", "number": 7,
            "base": {"sha": self.project.base}, "fix_patch": self.project.patch(FIX), "test_patch": self.test_patch,
            "f2p_tests": {"adds": {}}, "p2p_tests": {"zero": {}}, "s2p_tests": {}, "n2p_tests": {},
            "run_result": stage(&["zero"], &[]), "test_patch_result": stage(&["zero"], &["adds"]),
        })
    }

    /// Offline, so that a wrong name is not asked of any registry.
    fn run(&self, line: &str) -> Ran {
        self.project.place.run(&Vec::from_iter(
            ["--offline"].into_iter().chain(line.split_whitespace()),
        ))
    }

    fn eval(&self, row: &Value, patches: &[String], flags: &str) -> Ran {
        self.project.arguments(row, patches);
        self.run(&format!("eval rows.jsonl -p patches.jsonl --json {flags}"))
    }

    fn fix_and(&self, edit: &str) -> String {
        self.project.patch(&format!("{FIX}; {edit}"))
    }

    /// Git's three-way merge leaves a conflict, and only then does `patch` get its turn.
    fn fix_with_other_context(&self) -> String {
        let script = format!(
            "cd repos/acme/calc; sed -i 's/# three/# 3/' lib.sh; git add lib.sh; {FIX}; git diff; git reset -q --hard"
        );
        self.project.place.host(&script)
    }
}

#[track_caller]
pub fn assert_reason(record: &Value, words: &str) {
    assert!(
        record["reason"].as_str().unwrap().contains(words),
        "{words:?} is not in {}",
        record["reason"]
    );
}

/// `make` is a script here, which takes long enough to be recorded and copies the extension's source.
fn what_a_script_rebuilds_on_an_image_is_replayed() {
    let it = Fixture::new();
    let make = "mkdir -p usr/bin; printf '#!/bin/bash\\nfor n in {1..50000}; do :; done; cat ext.c > ext.so\\n' > usr/bin/make";
    it.import(PYTHON_IMAGE, &format!("{CONDA}{make}; chmod +x usr/bin/make"));
    let mut row = it.row();
    let script = row["eval_script"].as_str().unwrap();
    row["eval_script"] = script.replace("python -m pip install -e .", "make").into();
    let unread_source = it.fix_and("echo >> setup.py; echo 1 > other.c");
    let patches = [it.project.patch(FIX), it.fix_and("echo 1 > ext.c"), unread_source];
    let records = it.eval(&row, &patches, "--audit 1").expect(0).records();
    assert_eq!(column(&records, "outcome"), ["resolved"; 3]);
    assert_eq!(column(&records, "audit"), ["agrees"; 3]);
    let replayed = |index: usize| records[index]["reused"]["commands"].as_u64().unwrap();
    assert!(replayed(0) > replayed(1) && replayed(2) > replayed(1), "{records:?}");
}

fn a_python_row_is_graded_on_its_image_as_it_stands() {
    let it = Fixture::new();
    let (patches, outcomes): (Vec<_>, Vec<_>) = [
        (it.project.patch(FIX), "resolved"),
        // pip has failed too, which is not the cause.
        (it.project.patch("echo >> README"), "tests_failed"),
        (it.project.patch(FIX).replace("-add()", "-sum()"), "patch_failed"),
        (it.fix_with_other_context(), "resolved"),
        (it.fix_and("echo 'exit 0' > tests/test_sums.py"), "resolved"),
        (it.fix_and("echo '# more' >> tests/conftest.py"), "resolved"),
    ]
    .into_iter()
    .unzip();
    it.import(PYTHON_IMAGE, CONDA);
    let records = it.eval(&it.row(), &patches, "").expect(0).records();
    assert_eq!(column(&records, "outcome"), outcomes, "{records:#?}");
    assert_reason(&records[1], "`t.py::adds` failed");
    let flags = Vec::from_iter(records.iter().map(|record| record["flags"].clone()));
    assert_eq!(
        json!(flags),
        json!([[], [], [], ["fuzzy_apply"], [], ["edits_test_runner"]])
    );
    assert_eq!(records[3]["applied_by"], "patch --fuzz=5");
    assert!(records[0]["digests"]["sources"].is_null() && records[0]["digests"]["rootfs"].is_string());

    let of_version_4 = it
        .eval(&it.bare_row(), &patches[..4], "--run-id four")
        .expect(0)
        .records();
    assert_eq!(column(&of_version_4, "outcome"), outcomes[..4], "{of_version_4:#?}");
    assert_eq!(of_version_4[0]["dialect"], "swe-bench-4");

    // A stored result is of one image, whatever its name.
    assert_eq!(
        it.eval(&it.row(), &patches[..1], "--run-id b").expect(0).records()[0]["reused"]["result"],
        true
    );
    it.import(
        PYTHON_IMAGE,
        &format!("{CONDA}\nrm testbed/ext.so; echo stale >> testbed/tests/test_sums.py"),
    );
    let records = it.eval(&it.row(), &patches[..1], "--run-id b").expect(1).records();
    assert_reason(&records[0], "own fix is tests_failed here: `t.py::extension` failed");
}

fn a_failed_build_neither_resolves_a_patch_nor_excuses_it() {
    let it = Fixture::new();
    let patches = [
        it.project.patch(FIX),
        it.fix_and("echo 1 > ext.c"),
        // The extension from before the patch would pass its test.
        it.fix_and("echo broken >> ext.c"),
        it.project.patch("echo 1 >> ext.c"),
        it.fix_and("echo 1 > repro.c"),
    ];
    it.import(PYTHON_IMAGE, &format!("{CONDA}\ntouch opt/tools"));
    let records = it.eval(&it.row(), &patches, "").expect(0).records();
    let outcomes = ["resolved", "resolved", "build_failed", "tests_failed", "resolved"];
    assert_eq!(column(&records, "outcome"), outcomes, "{records:#?}");
    assert_eq!(records[2]["benchmark_resolved"], true);

    // Here pip cannot build for any patch. Only a patch whose tests pass and that needs the build is left unjudged.
    it.import(PYTHON_IMAGE, CONDA);
    let records = it.eval(&it.row(), &patches, "").expect(1).records();
    let outcomes = ["resolved", "build_failed", "infra_error", "build_failed", "resolved"];
    assert_eq!(column(&records, "outcome"), outcomes, "{records:#?}");
    assert_reason(&records[2], "fails here even with no patch");
    assert_reason(&records[2], "--net host");

    // The image's pip stands for one whose index is down.
    for _ in 0..2 {
        let records = it.eval(&it.row(), &patches[3..4], "--net host").records();
        assert_eq!(records[0]["reused"]["result"], false);
    }
}

fn a_faulty_image_is_no_patchs_failure() {
    let it = Fixture::new();
    let patches = [it.project.patch(FIX), "not a patch\n".to_owned()];
    let is_blamed = |ran: Ran, words: &str| {
        let records = ran.expect(1).records();
        assert_eq!(column(&records, "outcome"), ["infra_error"; 2], "{words}");
        records.iter().for_each(|record| assert_reason(record, words));
    };
    is_blamed(it.eval(&it.row(), &patches, ""), "cannot pull");
    is_blamed(
        it.eval(&it.row(), &patches, "--namespace none"),
        "sweb.eval.x86_64.acme__calc-7 is in no namespace",
    );

    let registry = Server::answering(|_| Reply::new(404, ""));
    let namespace = format!("{}/mine", registry.url.trim_start_matches("http://"));
    let line = [
        "eval",
        "-d",
        "rows.jsonl",
        "-p",
        "patches.jsonl",
        "--json",
        "--instance_image_tag",
        "v2",
        "-n",
        &namespace,
    ];
    is_blamed(it.project.place.run(&line), "cannot pull");
    assert!(
        registry
            .take_requests()
            .contains(&"/v2/mine/sweb.eval.x86_64.acme_1776_calc-7/manifests/v2".into())
    );

    for (damage, words) in [
        ("rm -r testbed; mkdir testbed", "has no checkout at /testbed"),
        ("mkdir -p usr/bin; touch usr/bin/.wh.git", "has no git"),
        ("rm -rf testbed/.git testbed/tests", "the test patch does not apply"),
    ] {
        it.import(PYTHON_IMAGE, &format!("{CONDA}\n{damage}"));
        is_blamed(it.eval(&it.row(), &patches, ""), words);
    }
    it.import(PONY_IMAGE, &format!("{PONY}\nrm home/fix-run.sh"));
    is_blamed(it.eval(&it.pony_row(), &patches, "--images"), "has no /home/fix-run.sh");

    it.import(
        PONY_IMAGE,
        &format!("{PONY}\nsed -i 's/^bash -n.*/git submodule download/' home/*run.sh"),
    );
    let records = it.eval(&it.pony_row(), &patches, "--images").expect(1).records();
    assert_eq!(column(&records, "outcome"), ["infra_error"; 2]);
    assert_reason(
        &records[0],
        "own fix is build_failed here: `git submodule download` failed",
    );
}

fn an_images_user_counts_where_the_harness_lets_it() {
    let it = Fixture::new();
    for (name, fill, row, uid) in [
        (PYTHON_IMAGE, CONDA, it.row(), 0),
        (PONY_IMAGE, PONY, it.pony_row(), 1234),
    ] {
        let fill = format!("{fill}\nmkdir -p opt; touch opt/tools");
        import_image_of_user(&it.project.place, name, &fill, "1234");
        let record = &it.eval(&row, &[it.project.patch(FIX)], "--images").expect(0).records()[0];
        assert_eq!(
            (&record["outcome"], &record["isolation"]["uid"]),
            (&"resolved".into(), &uid.into())
        );
    }
    let ran = it
        .project
        .place
        .run(&["run", "--rootfs", PONY_IMAGE, "--", "bash", "-c", "echo $UID"]);
    assert_eq!(ran.expect(0).stdout, "1234\n");
}

fn a_multi_swe_bench_image_runs_its_own_scripts() {
    let it = Fixture::new();
    let (patches, outcomes): (Vec<_>, Vec<_>) = [
        (it.project.patch(FIX), "resolved"),
        (it.project.patch("echo >> README"), "tests_failed"),
        (it.fix_and("echo '(' >> lib.sh"), "build_failed"),
        (it.fix_with_other_context(), "patch_failed"),
        (
            it.fix_and("echo 'exit 0' > tests/test_sums.py; echo new > 'a b'; git rm -q ext.c"),
            "resolved",
        ),
        (
            it.project.patch("echo 'check adds 5 5' > tests/test_sums.py"),
            "tests_failed",
        ),
    ]
    .into_iter()
    .unzip();
    it.import(PONY_IMAGE, PONY);
    let row = it.pony_row();
    it.eval(&row, &patches, "")
        .expect(2)
        .saying("grade it on its image with --images");
    let records = it.eval(&row, &patches, "--images").expect(0).records();
    assert_eq!(column(&records, "outcome"), outcomes, "{records:#?}");
    assert_reason(&records[2], "`bash -n lib.sh` failed");
    // The image's own copy of the fix is gone before any of a candidate's code runs.
    let saw_a_fix = Vec::from_iter(
        records
            .iter()
            .map(|record| record["tests"]["a/fix-is-there"] == "passed"),
    );
    assert_eq!(saw_a_fix, [true, false, false, false, true, false]);

    // What was applied to be examined is taken back whole, however git has read its headers.
    let hunk = &patches[0][patches[0].find("@@").unwrap()..];
    let heads = [
        "--- lib.sh\n+++ lib.sh",
        "--- lib.sh.orig\n+++ lib.sh",
        "--- a/lib.sh 2024-01-01 10:00:00 +0000\n+++ b/lib.sh 2024-01-01 10:00:01 +0000",
    ];
    let mut odd = heads.map(|head| format!("{head}\n{hunk}")).to_vec();
    odd.push(it.fix_and("git rm -q settings; mkdir -p settings/a; echo new > settings/a/b"));
    let records = it.eval(&row, &odd, "--images").expect(0).records();
    assert_eq!(column(&records, "outcome"), ["resolved"; 4], "{records:#?}");

    let records = it
        .eval(
            &row,
            &[patches[3].clone(), patches[1].clone()],
            "--images --fuzzy --fail-fast",
        )
        .records();
    assert_eq!(
        column(&records, "outcome"),
        ["resolved", "tests_failed"],
        "{records:#?}"
    );
    it.run("eval rows.jsonl --images --check --run-id c").expect(0);
    assert_eq!(
        it.project.place.json("check.c.json")["sound_ids"],
        json!(["acme__calc-7"])
    );

    // Some of zstd's rows have one test, which is a line that must be printed once.
    let mut row = it.pony_row();
    (row["org"], row["repo"], row["number"]) = ("facebook".into(), "zstd".into(), 1500.into());
    (row["f2p_tests"], row["p2p_tests"]) = (json!({"all tests": {}}), json!({}));
    let suite = "echo '. ./lib.sh; echo first; [ $(add 2 3) != 5 ] || echo PASS: all POOL tests' > home/suite";
    let zstd = format!("{}\n{suite}", PONY.replace("ponyc", "zstd"));
    it.import("mswebench/facebook_m_zstd:pr-1500", &zstd);
    let twice = it.fix_and("echo 'echo PASS: all POOL tests' >> lib.sh");
    let records = it
        .eval(
            &row,
            &[patches[0].clone(), patches[1].clone(), twice],
            "--images --fail-fast",
        )
        .records();
    assert_eq!(
        column(&records, "outcome"),
        ["resolved", "tests_failed", "tests_failed"],
        "{records:#?}"
    );
}

fn other_commands_take_images() {
    let it = Fixture::new();
    let (place, patches) = (
        &it.project.place,
        [it.project.patch(FIX), it.project.patch("echo >> README")],
    );
    it.project.arguments(&it.pony_row(), &patches);
    let submit = "submit rows.jsonl -p patches.jsonl --shards 1 --dry-run --images --namespace mine";
    it.run(submit)
        .expect(2)
        .saying("lacks sources, packages or images")
        .saying("--images --namespace=mine");
    it.import("mine/ponylang_m_ponyc:pr-7", PONY);
    it.run(submit).expect(0).saying("--images --namespace=mine");
    it.run("validate rows.jsonl -o valid.jsonl --images")
        .expect(2)
        .saying("which validate cannot use");
    it.run("prepare rows.jsonl --images --namespace mine")
        .expect(0)
        .saying("acme__calc-7 prepared in");

    let mut score = place.command(&["score", "rows.jsonl", "--offline", "--images", "--namespace", "mine"]);
    let records = Ran::of(score.stdin(std::fs::File::open(place.path("patches.jsonl")).unwrap()))
        .expect(0)
        .records();
    assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);

    it.eval(&it.pony_row(), &patches[..1], "--images --namespace mine")
        .expect(0);
    place.write(
        "rows.jsonl",
        place
            .read("rows.jsonl")
            .replace(r#"{"adds":{}}"#, r#"{"adds":{},"more":{}}"#),
    );
    for of_the_harness in ["", "--dataset rows.jsonl --workdir workdir"] {
        let records = it
            .run(&format!("report . --regrade --json {of_the_harness}"))
            .expect(0)
            .records();
        assert_reason(&records[0], "`more` reported no result");
    }
}

fn which_rows_are_on_which_images() {
    let it = Fixture::new();
    let planned = |row: &Value, flags: &str| it.eval(row, &["x".into()], &format!("--dry-run --repos repos {flags}"));
    let image = |row: &Value, flags: &str| planned(row, flags).records()[0]["plan"]["image"].clone();
    let is_named = |image: Value, name: &str| assert!(image.as_str().unwrap().ends_with(name), "{image}");
    let mut of_c = it.project.row(Benchmark::Multilingual);
    of_c["image"] = "mine/calc:1".into();
    assert_eq!(image(&of_c, ""), Value::Null);
    planned(&of_c, "--namespace other")
        .expect(0)
        .saying("no effect on these rows without --images");
    planned(&of_c, "--images --rootfs trixie-gcc14").expect(2);
    is_named(image(&of_c, "--images"), "mine/calc:1");
    is_named(
        image(&it.project.row(Benchmark::SweBenchC), "--images --recipe recipe.toml"),
        "acme__calc-7:latest",
    );
    is_named(image(&it.row(), ""), PYTHON_IMAGE);
    is_named(image(&it.bare_row(), "--instance_image_tag v2"), "acme_1776_calc-7:v2");
    for flags in ["--rootfs bookworm-gcc12", "--recipe recipe.toml"] {
        assert_eq!(image(&it.row(), flags), Value::Null, "{flags}");
    }

    let mut needy = it.bare_row();
    needy["instance_id"] = "psf__requests-1724".into();
    it.project.place.write("rows.jsonl", needy.to_string());
    it.run("eval rows.jsonl --gold")
        .saying("grade them with --net host: psf__requests-1724");
    assert!(
        !it.run("eval rows.jsonl --gold --net host")
            .stderr
            .contains("known to need")
    );

    let changed = |mut row: Value, key: &str, value: &str| {
        row[key] = value.into();
        it.eval(&row, &["x".into()], "--images").expect(2)
    };
    changed(it.row(), "log_parser", "parse_log_other")
        .saying("rows.jsonl:1")
        .saying("\"parse_log_other\" is unknown");
    changed(it.row(), "image", "no such/name")
        .saying("rows.jsonl:1")
        .saying("is not an image's name");
    changed(it.bare_row(), "repo", "apache/druid").saying("no recipe for apache/druid");
}
