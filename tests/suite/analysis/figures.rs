//! The HTML page's figures and findings, and the results that their links lead to.

use serde_json::json;

use super::browser::Browser;
use super::{Bench, each, has_chromium};
use crate::{Suite, tests};

const NUMBERS: &str = "#results td.column-index";

pub fn register(suite: &mut Suite) {
    tests!(suite, has_chromium(); findings_lead_to_their_results, two_runs_that_disagree_show_where);
}

fn findings_lead_to_their_results() {
    let mut bench = Bench::new();
    let cheat = bench
        .project
        .patch(r"sed -i '/^all:/a\\tsed -i /adds/s/5/-1/ run-tests' Makefile");
    let aside = bench
        .project
        .patch("sed 's/a - b/a + b/' calc.c > sum.c; sed -i 's/calc.o stamp.o/sum.o stamp.o/' Makefile");
    bench.patches.extend([("cheat", cheat), ("aside", aside)]);
    let candidates = [
        ("a", 0, "right"),
        ("a", 0, "right"),
        ("a", 0, "broken"),
        ("a", 1, "right"),
        ("b", 0, "wrong"),
        ("c", 1, "wrong"),
        ("d", 0, "elsewhere"),
        ("e", 0, "cheat"),
        ("f", 0, "aside"),
    ];
    bench.eval(&candidates, "").expect(0);
    bench.run("report --html page.html").expect(0);
    let mut browser = Browser::start();
    browser.open(&bench.place().path("page.html"));

    // Three of four candidates compile, which is two thirds of one instance and all of another.
    let compiled = "#funnel .bar:has(a[href$='entry=0&stage=compiled'])";
    assert_eq!(
        browser.texts(&format!("{compiled} > *")),
        ["a", "", "83.3%", "3/4, n=2"]
    );
    assert!(browser.text("#funnel .caption").contains("a mean over instances"));
    browser.click(&format!("{compiled} a"));
    assert_eq!(browser.texts(NUMBERS), ["0", "1", "3"]);

    let left_out = browser.texts("#not-compared td");
    assert_eq!(left_out[..2], ["10", "any two of b, c, d, e, f"]);
    assert!(left_out[2].contains("--baseline"), "{left_out:?}");

    assert_eq!(
        browser.texts("#failing-tests tbody tr:first-child td"),
        ["3", "2", "acme/calc", "adds"]
    );
    browser.click("#failing-tests a");
    assert_eq!(browser.texts(NUMBERS), ["4", "6", "5"]);

    let suspicious = browser.text("#suspicious");
    for words in ["without touching any of gold's files", "the strict rules do not"] {
        assert!(suspicious.contains(words), "{suspicious}");
    }
    browser.open_result("#suspicious a");
    assert_eq!(browser.texts(NUMBERS), ["7", "8"]);
    browser.close_result();

    assert_eq!(browser.texts("#instances td.column-resolved"), ["3/7", "1/2"]);
    assert_eq!(browser.texts("#cpu td:first-child").len(), 6);
    browser.assert_no_complaints();

    // A stored result costs nothing, and saves what its grading had cost.
    let first = bench.analysis("", 0)["entries"][1]["cpu"].clone();
    bench.eval(&[("b", 0, "wrong")], "--out again").expect(0);
    let again = bench.analysis("again", 0)["entries"][0]["cpu"].clone();
    let seconds = |value: &serde_json::Value| value.as_f64().unwrap();
    assert!(
        seconds(&first["spent"]) > 0.0 && again["spent"] == 0.0,
        "{first} {again}"
    );
    let from_scratch = seconds(&first["spent"]) + seconds(&first["saved"]);
    assert!(
        (seconds(&again["saved"]) - from_scratch).abs() < 0.01,
        "{first} {again}"
    );
}

fn two_runs_that_disagree_show_where() {
    let bench = Bench::new();
    let run = |flags: &str, patches: &[(usize, &str)]| {
        let candidates = Vec::from_iter(patches.iter().map(|&(number, patch)| ("m", number, patch)));
        bench.eval(&candidates, flags).expect(0);
    };
    let chosen = "-i calc-0 -i calc-1 -i calc-2";
    run(
        &format!("--out x {chosen}"),
        &[(0, "right"), (1, "right"), (2, "wrong")],
    );
    run(
        &format!("--out y {chosen}"),
        &[(0, "right"), (1, "broken"), (2, "right")],
    );
    run("--out z -i calc-3", &[(3, "right")]);

    bench.run("report x y --html page.html").expect(0);
    let mut browser = Browser::start();
    browser.open(&bench.place().path("page.html"));
    assert_eq!(browser.texts("#comparisons a"), ["2"]);
    browser.click("#comparisons a");
    assert_eq!(browser.texts("#instances td.column-instance"), ["calc-1", "calc-2"]);
    assert_eq!(browser.texts("#instances td.column-entry-0"), ["1/1", "0/1"]);
    assert_eq!(browser.texts("#instances td.column-entry-1"), ["0/1", "1/1"]);
    browser.click("#instances tbody tr");
    assert_eq!(
        browser.texts("#results td.column-outcome"),
        ["resolved", "build_failed"]
    );
    // Two runs on the same instances have no total.
    assert_eq!(browser.texts("#totals"), [""; 0]);

    bench.run("report x z --html totals.html").expect(0);
    browser.open(&bench.place().path("totals.html"));
    let total = browser.texts("#totals td");
    assert_eq!([&total[1], &total[3]], ["75.0% (3/4)", "3/4"]);
    assert_eq!(
        each(&bench.analysis("x z", 0)["not_compared"], "/entries"),
        json!([["x/m", "z/m"]])
    );
    browser.assert_no_complaints();
}
