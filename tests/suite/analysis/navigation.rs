//! Finding results on the HTML page: its address, its search, its sorting, and a phone's screen.

use serde_json::json;

use super::browser::Browser;
use super::{Bench, has_chromium};
use crate::project::FIX;
use crate::{Suite, tests};

const NUMBERS: &str = "#results td.column-index";

pub fn register(suite: &mut Suite) {
    tests!(suite, has_chromium(); results_are_found_and_found_again);
}

/// The steps share one run and one browser, which take most of the time.
fn results_are_found_and_found_again() {
    let mut bench = Bench::new();
    let slow = format!("{FIX}; sed -i '/^all:/a\\\\tsleep 1' Makefile");
    bench.patches.insert("slow", bench.project.patch(&slow));
    let long = |edit: &str| bench.project.patch(&format!("{edit}; seq -f '// %g' 300 >> calc.c"));
    let long_patches = [("long", long("true")), ("longer", long("echo >> calc.c"))];
    bench.patches.extend(long_patches);
    let patches = ["right", "wrong", "broken", "misfit", "empty", "slow", "long", "longer"];
    let mut candidates = Vec::from(patches.map(|patch| ("a-model-with-a-long-name", 0, patch)));
    candidates.push(("other", 1, "right"));
    candidates.push(("other", 4, "right"));
    bench.eval(&candidates, "").expect(1);
    bench.run("report --html page.html").expect(1);
    let mut browser = Browser::start();
    browser.resize(1200, 500);
    browser.open(&bench.place().path("page.html"));

    the_search_knows_outcomes_numbers_and_tests(&mut browser);
    the_time_column_sorts(&mut browser);
    the_address_restores_the_view(&mut browser);
    each_result_opens_at_its_top(&mut browser);
    a_phone_shows_every_outcome(&mut browser);
    browser.assert_no_complaints();
}

fn the_search_knows_outcomes_numbers_and_tests(browser: &mut Browser) {
    for (search, numbers) in [
        ("BUILD_FAILED", &["2"][..]),
        ("#8", &["8"]),
        ("five", &["1"]),
        ("other resolved", &["8"]),
    ] {
        browser.enter("#search", search);
        assert_eq!(browser.texts(NUMBERS), numbers, "{search}");
    }
    browser.click("#results .clear");
    // A fault of ours is no failure of the patch.
    browser.enter("#outcome", "failure");
    assert_eq!(browser.texts(NUMBERS), ["1", "2", "3", "4", "6", "7"]);
    browser.click("#results .clear");
}

fn the_time_column_sorts(browser: &mut Browser) {
    browser.click("#results th.column-time");
    let cells = browser.texts("#results td.column-time");
    let times = Vec::from_iter(
        cells
            .iter()
            .filter_map(|cell| cell.strip_suffix('s')?.parse::<f64>().ok()),
    );
    assert!(times.iter().rev().is_sorted() && times[0] >= 1.0, "{cells:?}");
    browser.click("#results th.column-index");
}

fn the_address_restores_the_view(browser: &mut Browser) {
    let assert_is_filtered = |browser: &mut Browser| {
        assert_eq!(
            browser.evaluate("[outcome.value, search.value]"),
            json!(["tests_failed", "adds"])
        );
        assert_eq!(browser.texts(NUMBERS), ["1", "6", "7"]);
    };
    let assert_shows_the_result = |browser: &mut Browser| {
        browser.await_result();
        assert!(browser.text("#details-title").ends_with("#6"));
        assert_is_filtered(browser);
    };
    let go_back = |browser: &mut Browser| {
        browser.evaluate("history.back()");
        browser.wait_for("!details.open");
        assert_is_filtered(browser);
    };
    browser.enter("#outcome", "tests_failed");
    browser.enter("#search", "adds");
    browser.open_result("#results tbody tr:nth-child(2)");
    let address = browser.evaluate("location.href");
    browser.reload();
    assert_shows_the_result(browser);
    go_back(browser);

    browser.visit("about:blank");
    browser.return_to_earlier_page();
    assert_is_filtered(browser);

    // Someone else is sent the address.
    browser.visit("about:blank");
    browser.visit(address.as_str().unwrap());
    assert_shows_the_result(browser);
    go_back(browser);
}

fn each_result_opens_at_its_top(browser: &mut Browser) {
    let scroll_down = |browser: &mut Browser| {
        assert_eq!(browser.evaluate("details.scrollTop = 1e6; details.scrollTop > 0"), true);
    };
    browser.open_result("#results tbody tr:nth-child(2)");
    scroll_down(browser);
    browser.close_result();
    browser.open_result("#results tbody tr:nth-child(3)");
    assert_eq!(browser.evaluate("details.scrollTop"), 0);
    scroll_down(browser);
    browser.open_result("#earlier");
    assert!(browser.text("#details-title").ends_with("#6"));
    assert_eq!(browser.evaluate("details.scrollTop"), 0);
    browser.close_result();
    browser.click("#results .clear");
}

fn a_phone_shows_every_outcome(browser: &mut Browser) {
    browser.resize(390, 800);
    let edges = "[...document.querySelectorAll('#results .outcome')].map((it) => it.getBoundingClientRect().right)";
    let edges: Vec<f64> = serde_json::from_value(browser.evaluate(edges)).unwrap();
    assert_eq!(edges.len(), 10);
    assert!(edges.iter().all(|edge| (1.0..=390.0).contains(edge)), "{edges:?}");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= 390"), true);
}
