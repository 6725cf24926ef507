//! What the HTML page shows of an open result.

use std::fs::File;

use serde_json::json;

use super::browser::Browser;
use super::has_chromium;
use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project};
use crate::support::Ran;
use crate::{Suite, tests};

/// Like jq's suite, it runs under automake's driver, which keeps a test's own output in a file.
const RUN_TESTS: &str = "echo '/* returns: error code, or 0 */'; seq 200
/usr/share/automake-1.16/test-driver --test-name cases --log-file cases.log --trs-file cases.trs -- sh cases
./check adds 2 0 2
./check zero 0 0 0
. ./more-tests
echo '# TOTAL: 4'
";
const CASES: &str = "./check sum 1 1 2 || { echo '*** Expected 2, but got 1'; exit 1; }\n";

pub fn register(suite: &mut Suite) {
    tests!(suite, has_chromium(); an_open_result_shows_what_went_wrong_and_nothing_else);
}

fn an_open_result_shows_what_went_wrong_and_nothing_else() {
    let project = Project::with(&[("run-tests", RUN_TESTS), ("cases", CASES)]);
    let place = &project.place;
    let mut row = project.row(SweBenchC);
    row["FAIL_TO_PASS"] = json!(["cases"]);
    row["PASS_TO_PASS"] = json!(["zero"]);
    let edits = [FIX, "sed -i 's/a - b/a * b/' calc.c", "sed -i 's/a - b/a - c/' calc.c"];
    let arguments = project.arguments(&row, &edits.map(|edit| project.patch(edit)));
    place.write("talks/first one.log", "");
    let with_transcript = place
        .read("patches.jsonl")
        .replacen('{', r#"{"transcript": "talks/first one.log", "#, 1);
    place.write("patches.jsonl", with_transcript);
    place
        .run(&[&arguments[..], &["--out", "my out", "--run-id", "x"]].concat())
        .expect(0);
    place.run(&["report", "my out", "--html", "page.html"]).expect(0);
    let mut score = place.command(&[
        "score",
        "rows.jsonl",
        "--repos",
        "repos",
        "--recipe",
        "recipe.toml",
        "--log-tail=300",
    ]);
    let scored = Ran::of(score.stdin(File::open(place.path("patches.jsonl")).unwrap())).expect(0);
    let tail = scored.records()[1]["log_tail"].to_string();
    assert!(
        tail.contains("FAIL: cases") && tail.contains("*** Expected 2"),
        "{tail}"
    );

    let mut browser = Browser::start();
    browser.open(&place.path("page.html"));
    assert!(!browser.text("#results tbody").contains('`'));

    browser.open_result("#results tbody tr");
    assert!(browser.text("#log pre").contains("returns: error code"));
    assert_eq!(browser.texts(".trouble"), [""; 0]);
    let shows_its_end = "{ const log = document.querySelector('#log pre'); \
        log.scrollTop > 0 && log.scrollTop + log.clientHeight + 2 > log.scrollHeight }";
    assert_eq!(browser.evaluate(shows_its_end), true);
    let link = browser.evaluate("document.querySelector('#facts a').getAttribute('href')");
    assert_eq!(link, "./talks/first%20one.log");

    browser.open_result("#later");
    assert!(browser.text("#errors").contains("*** Expected 2, but got 1"));
    assert_eq!(browser.text("#verdict code"), "cases");
    // The suggested command works from any folder.
    let command = browser.text("#test-logs .command");
    let words = shlex::split(&command).unwrap();
    let arguments = Vec::from_iter(words[1..].iter().map(String::as_str));
    let printed = Ran::of(place.command(&arguments).current_dir("/"));
    printed.expect(0).saying("cases <==\nFAIL: sum\n*** Expected 2");

    browser.open_result("#later");
    assert!(browser.text("#errors").contains("undeclared"));
    assert_eq!(browser.texts("#failed"), [""; 0]);
    browser.assert_no_complaints();
}
