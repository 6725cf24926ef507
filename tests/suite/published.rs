//! Real instances with published verdicts. `PROOFBOX_SHARED` names the folder that holds them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::project::column;
use crate::support::{HOME, Place, Ran, slow};
use crate::{Suite, tests};

pub static TRANSPLANTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let (shared, out) = (
        PathBuf::from(std::env::var_os("PROOFBOX_SHARED").unwrap()),
        HOME.join("transplants"),
    );
    Ran::of(Command::new("python3").arg(shared.join("tools/transplant")).arg(&out)).expect(0);
    out
});

pub fn register(suite: &mut Suite) {
    let shared = std::env::var_os("PROOFBOX_SHARED")
        .map(drop)
        .ok_or("PROOFBOX_SHARED is not set");
    let slow = shared.and(slow());
    for (id, need) in [("jqlang__jq-3238", shared), ("jqlang__jq-2840", slow)] {
        for (name, flags, need) in [("cold", &["--cold"][..], slow), ("warm", &[], need)] {
            suite.add(
                &format!("published::model_patches_get_their_verdicts::{id}::{name}"),
                need,
                move || model_patches(id, flags),
            );
        }
    }
    tests!(suite, slow; patches_that_fool_redis_make, patches_that_fool_jq_make);
    tests!(suite, slow; gold_resolves_and_a_comment_does_not, two_redis_suites_run_at_once);
}

fn rows(file: &str) -> Vec<Value> {
    std::fs::read_to_string(TRANSPLANTS.join(file))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn eval(place: &Place, dataset: &str, arguments: &[&str]) -> Vec<Value> {
    let mut command = place.command(&[&["eval", "--json"], arguments].concat());
    Ran::of(
        command
            .arg(TRANSPLANTS.join(dataset))
            .arg("--repos")
            .arg(TRANSPLANTS.join("repos")),
    )
    .expect(0)
    .records()
}

fn model_patches(id: &str, flags: &[&str]) {
    let predictions = TRANSPLANTS.join("multi-swe-bench.preds.jsonl");
    let records = eval(
        &Place::new(),
        "multi-swe-bench.jsonl",
        &[&["-p", predictions.to_str().unwrap(), "-i", id], flags].concat(),
    );
    let published = rows("multi-swe-bench.preds.jsonl")
        .into_iter()
        .filter(|row| row["instance_id"] == id);
    let published: Vec<Value> = published.map(|row| row["published_resolved"].clone()).collect();
    assert!(!published.is_empty());
    assert_eq!(
        records
            .iter()
            .map(|record| record["resolved"].clone())
            .collect::<Vec<_>>(),
        published,
        "{:#?}",
        column(&records, "reason")
    );
    assert!(
        records
            .iter()
            .all(|record| (record["reused"]["compiler_runs"] == 0) == flags.contains(&"--cold"))
    );
}

/// Grades a harmless patch and one for each edit, warm and cold. Each edit must fail just the check that it names.
/// The builds are the projects' own, without optimisation, which saves most of a cold one's time.
fn fool_make(repo: &str, build: &[&str], checks: &[(&str, &str)], edits: &[(&str, &str)]) {
    let place = Place::new();
    let mut row = rows("swe-bench-c.jsonl")
        .into_iter()
        .find(|row| row["repo"] == repo)
        .unwrap();
    (row["FAIL_TO_PASS"], row["PASS_TO_PASS"]) = (checks.iter().map(|(name, _)| *name).collect(), json!([]));
    let line = |(name, check): &(&str, &str)| format!("({check}) && echo 'PASS: {name}' || echo 'FAIL: {name}'\n");
    let test: String = checks.iter().map(line).collect();
    let recipe = format!(
        "format = 1\n[defaults]\nbuild = {}\ntest = {}\nparser = 'automake'",
        json!(build),
        json!(test)
    );
    place.write("recipe.toml", recipe);
    place.write("rows.jsonl", format!("{row}\n"));
    let clone = TRANSPLANTS.join("repos").join(repo);
    place.host(&format!(
        "git clone -q '{}' tree; git -C tree checkout -q {}",
        clone.display(),
        row["base_commit"]
    ));
    let edits = [&[("", "echo >> README.md")], edits].concat();
    let prediction = |(_, edit): &(&str, &str)| {
        let patch = place.host(&format!("cd tree; {edit}; git diff; git reset -q --hard"));
        format!(
            "{}\n",
            json!({"instance_id": row["instance_id"], "model_name_or_path": "m", "model_patch": patch})
        )
    };
    place.write("predictions.jsonl", edits.iter().map(prediction).collect::<String>());
    let (dataset, flags) = (
        place.path("rows.jsonl"),
        ["-p", "predictions.jsonl", "--recipe", "recipe.toml"],
    );
    let records = eval(
        &place,
        dataset.to_str().unwrap(),
        &[&flags[..], &["--audit", "1"]].concat(),
    );
    assert_eq!(records.len(), edits.len());
    for (record, (broken, edit)) in records.iter().zip(edits) {
        let status = |(name, _): &(&str, &str)| {
            (
                name.to_string(),
                json!(if *name == broken { "failed" } else { "passed" }),
            )
        };
        assert_eq!(
            record["tests"],
            Value::Object(checks.iter().map(status).collect()),
            "{edit}: {}",
            record["reason"]
        );
        assert_eq!(record["audit"], "agrees", "{edit}");
    }
    assert_ne!(records[0]["reused"]["commands"], 0);
}

fn patches_that_fool_redis_make() {
    let build = ["make distclean", "make OPTIMIZATION=-O0 MALLOC=libc"];
    let wait = "for try in $(seq 100); do src/redis-cli ping && break; sleep 0.1; done; ";
    let lua =
        format!("src/redis-server --daemonize yes; {wait} src/redis-cli eval 'return _VERSION' 0 | grep 'Lua 5.1'");
    let checks = [
        ("lua", lua.as_str()),
        ("hiredis", "[ $(src/redis-cli incr visits) = 1 ]"),
        ("flags", "! grep -q ziplistTest src/redis-server"),
    ];
    let edits = [
        ("lua", "sed -i '/define LUA_VERSION\\s/s/5.1/9.9/' deps/lua/src/lua.h"),
        (
            "hiredis",
            "sed -i 's/r->integer = value;/r->integer = value + 1;/' deps/hiredis/hiredis.c",
        ),
        ("flags", "sed -i 's/^FINAL_CFLAGS=/&-DREDIS_TEST /' src/Makefile"),
    ];
    fool_make("redis/redis", &build, &checks, &edits);
}

fn patches_that_fool_jq_make() {
    let configure =
        "./configure CFLAGS=-O0 --without-oniguruma --disable-docs --disable-shared --enable-maintainer-mode";
    let checks = [
        ("depth", "echo '[[[1]]]' | ./jq ."),
        ("grammar", "[ $(./jq -n '7 % 4') = 3 ]"),
        ("builtin", "[ $(./jq -n '[5, 6] | first') = 5 ]"),
    ];
    let edits = [
        (
            "depth",
            "sed -i 's/^AC_PROG_CC$/&\\nAC_DEFINE([MAX_PARSING_DEPTH], [1])/' configure.ac",
        ),
        ("depth", "sed -i 's/^AM_CFLAGS = /&-DMAX_PARSING_DEPTH=1 /' Makefile.am"),
        (
            "grammar",
            "sed -i \"s/gen_binop(\\$1, \\$3, '%')/gen_binop(\\$1, \\$3, '+')/\" src/parser.y",
        ),
        (
            "builtin",
            "sed -i 's/^def first: .\\[0\\]/def first: .[1]/' src/builtin.jq",
        ),
    ];
    fool_make("jqlang/jq", &["autoreconf -i", configure, "make -j8"], &checks, &edits);
}

fn gold_resolves_and_a_comment_does_not() {
    let place = Place::new();
    for (dataset, too_slow) in [
        ("multilingual.jsonl", ""),
        ("multi-swe-bench.jsonl", "facebook__zstd-3438"),
        ("swe-bench-c.jsonl", "redis__redis-12272"),
    ] {
        let mut predictions = String::new();
        for row in rows(dataset).iter().filter(|row| row["instance_id"] != too_slow) {
            let gold = row.get("patch").unwrap_or(&row["fix_patch"]).as_str().unwrap();
            let file = gold
                .lines()
                .find_map(|line| line.strip_prefix("+++ b/").filter(|file| file.ends_with(".c")))
                .unwrap_or("src/main.c");
            let repo = row
                .get("org")
                .map_or(String::new(), |org| format!("{}/", org.as_str().unwrap()))
                + row["repo"].as_str().unwrap();
            let base = row.get("base_commit").unwrap_or(&row["base"]["sha"]).as_str().unwrap();
            let first = place.host(&format!(
                "git -C '{}' show {base}:{file} | head -n 1",
                TRANSPLANTS.join("repos").join(repo).display()
            ));
            for patch in [
                gold,
                &format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1,2 @@\n+/* A comment. */\n {first}"),
            ] {
                predictions += &format!(
                    "{}\n",
                    json!({"instance_id": row["instance_id"], "model_name_or_path": "m", "model_patch": patch})
                );
            }
        }
        place.write("predictions.jsonl", &predictions);
        let records = eval(&place, dataset, &["-p", "predictions.jsonl"]);
        assert_eq!(
            column(&records, "outcome"),
            ["resolved", "tests_failed"].repeat(predictions.lines().count() / 2),
            "{:#?}",
            column(&records, "reason")
        );
    }
}

/// Before its suite, each script holds a server on the suite's first port for long enough to overlap with the other.
fn two_redis_suites_run_at_once() {
    let place = Place::new();
    let mut dataset = String::new();
    for mut row in rows("multilingual.jsonl").into_iter().take(2) {
        let serve = "src/redis-server --port 21111 --daemonize yes; sleep 1; src/redis-cli -p 21111 incr visits; date +%s; sleep 45; date +%s; src/redis-cli -p 21111 shutdown nosave";
        row["eval_script"] = row["eval_script"]
            .as_str()
            .unwrap()
            .replace("\n(TERM=dumb", &format!("\necho met $({serve})\n(TERM=dumb"))
            .into();
        dataset += &format!("{row}\n");
    }
    place.write("rows.jsonl", dataset);
    let records = eval(
        &place,
        place.path("rows.jsonl").to_str().unwrap(),
        &["--gold", "-j", "2"],
    );
    assert_eq!(column(&records, "outcome"), ["resolved"; 2]);
    let seen: Vec<u64> = place
        .host("grep -h '^met' logs/*/*/gold/*/test_output.txt")
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect();
    let [1, first_start, first_end, 1, second_start, second_end] = seen[..] else {
        panic!("the servers met: {seen:?}")
    };
    assert!(
        first_start < second_end && second_start < first_end,
        "they did not overlap"
    );
}
