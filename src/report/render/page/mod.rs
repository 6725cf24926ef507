//! One self-contained HTML page. The figures are plain markup, and a script draws the results from data in the page.

mod charts;
mod details;
mod excerpt;

use std::collections::BTreeSet;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::tables;
use crate::base::text::one_line;
use crate::report::analysis::{Analysis, Entry, FORMAT, Sample};

const SCRIPT: &str = include_str!("page.js");
const MAX_RESULTS: usize = 50_000;

pub fn render(analysis: &Analysis) -> Result<String> {
    let mut notes = analysis.notes.clone();
    let total = analysis.candidates().count();
    let results = listed_results(analysis);
    if results.len() < total {
        notes.push(format!(
            "The figures are of all {total} results, and the table lists {MAX_RESULTS}; --csv has them all"
        ));
    }
    let details = details::pack(&results)?;
    let without_details = details.chunk_of.iter().filter(|chunk| chunk.is_none()).count();
    if without_details > 0 {
        notes.push(format!(
            "To bound this page, {without_details} results have no diff or log here; `proofbox logs` prints them"
        ));
    }

    let rows: Vec<_> = results
        .iter()
        .zip(&details.chunk_of)
        .map(|(&(entry, sample), &chunk)| table_row(entry, sample, chunk))
        .collect();
    let run_ids = BTreeSet::from_iter(analysis.entries.iter().map(|entry| entry.run_id.as_str()));
    let instances = BTreeSet::from_iter(analysis.candidates().map(|(_, sample)| &sample.instance_id));
    let context = json!({
        "kind": Analysis::KIND,
        "format": FORMAT,
        "title": one_line(&Vec::from_iter(run_ids).join(", "), 100),
        "total": total,
        "instances": instances.len(),
        "notes": notes,
        "tables": {
            "resolved": tables::resolved(analysis),
            "comparisons": tables::comparisons(analysis),
            "costs": tables::costs(analysis),
            "faults": tables::faults(analysis),
        },
        "charts": charts::all(analysis),
        // Without a `<`, text in a script element can neither end the element nor begin a comment.
        "rows": serde_json::to_string(&rows)?.replace('<', "\\u003c"),
        "chunks": details.chunks,
        "style": include_str!("page.css"),
        "script": SCRIPT,
        "script_hash": BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
    });
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The `.html` in the name turns automatic escaping on.
    Ok(templates.render_named_str("page.html", include_str!("page.html"), Serde(context))? + "\n")
}

/// Returns the results for the page's table, sorted by instance.
fn listed_results(analysis: &Analysis) -> Vec<(&Entry, &Sample)> {
    let mut results = Vec::from_iter(analysis.candidates());
    let total = results.len();
    if total > MAX_RESULTS {
        // They are picked at even steps, so that every model and instance has its share.
        results = (0..MAX_RESULTS)
            .map(|step| results[step * total / MAX_RESULTS])
            .collect();
    }
    results.sort_by_key(|(_, sample)| &sample.instance_id);
    results
}

/// Returns one result's values, in the order of `FIELDS` in page.js. An array is much smaller than an object.
fn table_row(entry: &Entry, sample: &Sample, chunk: Option<usize>) -> serde_json::Value {
    json!([
        one_line(&sample.instance_id, 120),
        one_line(&entry.name, 120),
        sample.index,
        sample.label().map(|label| one_line(&label, 60)),
        sample.outcome,
        sample.localised.file,
        sample.localised.function,
        sample.applied,
        sample.compiled,
        sample.size.map(|size| size.lines),
        sample.cost,
        one_line(&sample.reason, 160),
        sample.flag_names(),
        chunk,
    ])
}
