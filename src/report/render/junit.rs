//! JUnit XML: a suite for each entry, and a case for each candidate. An `infra_error` is an error, not a failure.

use crate::base::text::printable;
use crate::report::analysis::{Analysis, Entry, FORMAT, Sample};

pub fn render(analysis: &Analysis) -> String {
    let kind = Analysis::KIND;
    let totals = total_attributes(analysis.candidates().map(|(_, sample)| sample));
    let suites: String = analysis.entries.iter().map(test_suite).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!-- {kind}, format {FORMAT} -->\n\
         <testsuites name=\"proofbox\" {totals}>\n{suites}</testsuites>\n"
    )
}

fn total_attributes<'s>(samples: impl Iterator<Item = &'s Sample>) -> String {
    let samples = Vec::from_iter(samples);
    let tests = samples.len();
    let failures = samples.iter().filter(|sample| sample.resolved == Some(false)).count();
    let errors = samples.iter().filter(|sample| !sample.has_verdict()).count();
    let seconds = samples.iter().fold(0.0, |sum, sample| sum + sample.seconds);
    format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" time="{seconds:.3}""#)
}

fn test_suite(entry: &Entry) -> String {
    let suite = escape(&entry.name);
    let totals = total_attributes(entry.candidates.iter());
    let mut text = format!("  <testsuite name=\"{suite}\" {totals}>\n");
    for samples in entry.candidates.chunk_by(|a, b| a.instance_id == b.instance_id) {
        for (sample, number) in samples.iter().zip(1..) {
            // CI tracks a case by its name, so the number must not depend on other instances' candidates.
            let mut name = escape(&sample.instance_id);
            if samples.len() > 1 {
                name += &format!(" [{number}]");
            }
            text += &test_case(&suite, &name, sample);
        }
    }
    text + "  </testsuite>\n"
}

/// Returns one `testcase` element. `suite` and `name` must be escaped already.
fn test_case(suite: &str, name: &str, sample: &Sample) -> String {
    let attributes = format!(r#"classname="{suite}" name="{name}" time="{:.3}""#, sample.seconds);
    let problem = match sample.resolved {
        Some(true) => return format!("    <testcase {attributes}/>\n"),
        Some(false) => problem_element("failure", sample),
        None => problem_element("error", sample),
    };
    format!("    <testcase {attributes}>\n      {problem}\n    </testcase>\n")
}

fn problem_element(tag: &str, sample: &Sample) -> String {
    let reason = escape(&sample.reason);
    let mut lines = vec![reason.clone()];
    lines.extend(sample.failed_tests.iter().map(|name| escape(name)));
    let unnamed = sample.failed_count - sample.failed_tests.len();
    if unnamed > 0 {
        lines.push(format!("and {unnamed} more"));
    }
    let body = lines.join("\n");
    format!(r#"<{tag} type="{}" message="{reason}">{body}</{tag}>"#, sample.outcome)
}

/// Escapes `text` for XML. XML cannot hold most control characters at all, so they are spelt out.
fn escape(text: &str) -> String {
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
