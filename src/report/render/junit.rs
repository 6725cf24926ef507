//! JUnit XML: a suite for each entry, and a case for each candidate. A fault of ours is an error, and not a failure.

use crate::base::text::printable;
use crate::report::analysis::{Analysis, Entry, FORMAT, Sample};

/// XML has no way to write most control characters, so they are spelt out.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '<' | '>' | '&' | '"' | '\n' | '\t' => escaped += &format!("&#{};", u32::from(c)),
            '\u{fffe}' | '\u{ffff}' => escaped.extend(c.escape_default()),
            _ => escaped.push(c),
        }
    }
    escaped
}

fn totals<'s>(samples: impl Iterator<Item = &'s Sample>) -> String {
    let samples = Vec::from_iter(samples);
    let [failures, errors] = [Some(false), None].map(|kind| samples.iter().filter(|it| it.resolved == kind).count());
    let seconds = samples.iter().fold(0.0, |sum, sample| sum + sample.seconds);
    format!(
        r#"tests="{}" failures="{failures}" errors="{errors}" time="{seconds:.3}""#,
        samples.len()
    )
}

pub fn render(analysis: &Analysis) -> String {
    let (kind, all) = (Analysis::KIND, totals(analysis.candidates().map(|(_, sample)| sample)));
    let suites: String = analysis.entries.iter().map(suite).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!-- {kind}, format {FORMAT} -->\n\
         <testsuites name=\"proofbox\" {all}>\n{suites}</testsuites>\n"
    )
}

fn suite(entry: &Entry) -> String {
    let suite = escaped(&entry.name);
    let mut text = format!("  <testsuite name=\"{suite}\" {}>\n", totals(entry.candidates.iter()));
    for samples in entry.candidates.chunk_by(|a, b| a.instance_id == b.instance_id) {
        for (sample, number) in samples.iter().zip(1..) {
            // CI follows a case by its name, which should not move with the other instances' candidates.
            let number = if samples.len() > 1 {
                format!(" [{number}]")
            } else {
                String::new()
            };
            let (name, seconds) = (escaped(&sample.instance_id), sample.seconds);
            text += &format!(r#"    <testcase classname="{suite}" name="{name}{number}" time="{seconds:.3}""#);
            text += &match sample.resolved {
                Some(true) => "/>\n".into(),
                Some(false) => complaint("failure", sample),
                None => complaint("error", sample),
            };
        }
    }
    text + "  </testsuite>\n"
}

fn complaint(element: &str, sample: &Sample) -> String {
    let mut lines = Vec::from_iter(
        [&sample.reason]
            .into_iter()
            .chain(&sample.failed_tests)
            .map(|line| escaped(line)),
    );
    if sample.failed_count > sample.failed_tests.len() {
        lines.push(format!("and {} more", sample.failed_count - sample.failed_tests.len()));
    }
    let (outcome, reason, body) = (sample.outcome, &lines[0], lines.join("\n"));
    format!(">\n      <{element} type=\"{outcome}\" message=\"{reason}\">{body}</{element}>\n    </testcase>\n")
}
