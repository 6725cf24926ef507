//! The HTML page in a real browser, with hostile text and with many results.

use serde_json::json;

use super::browser::Browser;
use super::{Bench, HOSTILE, has_chromium};
use crate::{Suite, tests};

const RUN: &str = "logs/run_evaluation/run";

pub fn register(suite: &mut Suite) {
    tests!(suite, has_chromium(); hostile_text_is_shown_among_few_results_or_many);
}

fn hostile_text_is_shown_among_few_results_or_many() {
    let mut bench = Bench::new();
    let flood = bench.project.patch("echo '#error the needle' >> calc.c; seq -f '#warning hay %g' 2000 > hay; cat hay >> calc.c; cat calc.c >> hay; mv hay calc.c");
    bench.patches.insert("flood", flood);
    let place = bench.place();
    let candidates = [
        (HOSTILE, 0, "hostile"),
        ("plain", 0, "right"),
        ("plain", 1, "flood"),
        ("plain", 2, "misfit"),
    ];
    bench.eval(&candidates, "").expect(0);
    bench.run("report --html few.html").expect(0);
    let mut browser = Browser::start();
    browser.open(&place.path("few.html"));
    assert_eq!(browser.text(".bar .name"), HOSTILE);
    assert_eq!(browser.text("#results .count"), "1 to 4 of 4");
    let lengths = browser.evaluate("[...document.querySelectorAll('.fill')].slice(0, 2).map((bar) => bar.style.width)");
    assert_eq!(lengths, json!(["0%", "33.33%"]));

    browser.open_result("#results tbody tr");
    for part in ["#details-title", "#patch", "#failed", "#log"] {
        assert!(browser.text(part).contains(HOSTILE), "{part}: {}", browser.text(part));
    }
    assert!(browser.text("#gold").contains("+    return a + b;") && browser.text("#gold small") == "calc.c:add");
    assert!(browser.text("#log").contains("\n\\u{1}\n"));
    assert_eq!(
        browser.evaluate("[window.hit, document.images.length, document.scripts.length]"),
        json!([null, 0, 3])
    );
    browser.close_result();

    browser.enter("#stage", "not_compiled");
    assert_eq!(browser.text("#results .count"), "1 to 1 of 1");
    browser.open_result("#results tbody tr");
    let log = browser.text("#log pre");
    let whole = place.read(&format!("{RUN}/plain/calc-1/test_output.txt"));
    assert!(
        log.len() < whole.len() / 2 && log.contains("bytes are left out here]"),
        "{} of {}",
        log.len(),
        whole.len()
    );
    assert!(log.contains("error: #error the needle"));

    let background = |browser: &mut Browser, scheme: &str| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background(&mut browser, "light"), background(&mut browser, "dark"));

    // The first two results, as if each had been graded 5,000 times.
    let only_file = |folder: &str| place.host(&format!("ls {RUN}/{folder}/*")).trim().to_owned();
    let journal = only_file("journal");
    let manifest = only_file("writers");
    let mut records = bench.run("report --json").expect(0).records();
    for record in &mut records {
        record["index"] = json!("INDEX");
        record["isolation"] = json!(null);
    }
    let lines = Vec::from_iter(records.iter().map(|record| format!("{record}\n")));
    place.write(
        &journal,
        (0..10_000)
            .map(|at| lines[at % 2].replace("\"INDEX\"", &at.to_string()))
            .collect::<String>(),
    );
    place.write(
        &manifest,
        place
            .read(&manifest)
            .replace("\"candidates\":4", "\"candidates\":10000"),
    );
    bench.run("report --html many.html").expect(0);
    assert!(place.read("many.html").len() < 4 << 20);
    browser.open(&place.path("many.html"));
    assert_eq!(browser.texts("#results tbody tr").len(), 100);
    browser.click("#results .next");
    assert_eq!(browser.text("#results .count"), "101 to 200 of 10000");
    browser.enter("#outcome", "resolved");
    (0..2).for_each(|_| browser.click("#results th.column-index"));
    browser.open_result("#results tbody tr");
    assert_eq!(browser.text("#results .count"), "1 to 100 of 5000");
    assert_eq!(browser.text("#details-title"), "calc-0 · plain · #9999");
    assert!(browser.text("#log").contains("PASS: adds"));
    browser.enter("#search", "no such words");
    assert_eq!(browser.text("#results .count"), "none fits");
    browser.assert_no_complaints();
}
