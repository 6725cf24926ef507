//! One HTML page that needs nothing else. The figures are markup; a script draws the results from data in the page.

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
const MOST_RESULTS: usize = 50_000;

pub fn render(analysis: &Analysis) -> Result<String> {
    let (mut results, mut notes) = (Vec::from_iter(analysis.candidates()), analysis.notes.clone());
    let total = results.len();
    if total > MOST_RESULTS {
        // Evenly, so that every model and instance has its share.
        results = (0..MOST_RESULTS).map(|at| results[at * total / MOST_RESULTS]).collect();
        notes.push(format!(
            "The figures are of all {total} results, and the table lists {MOST_RESULTS}; --csv has them all"
        ));
    }
    results.sort_by_key(|(_, sample)| &sample.instance_id);
    let details = details::pack(&results, details::MOST_PACKED)?;
    if let left_out @ 1.. = details.chunk_of.iter().filter(|chunk| chunk.is_none()).count() {
        notes.push(format!(
            "To bound this page, {left_out} results have no diff or log here; `proofbox logs` prints them"
        ));
    }
    let rows = Vec::from_iter(
        results
            .iter()
            .zip(&details.chunk_of)
            .map(|(&(entry, sample), &chunk)| row(entry, sample, chunk)),
    );
    let runs = Vec::from_iter(BTreeSet::from_iter(
        analysis.entries.iter().map(|entry| entry.run_id.as_str()),
    ));
    let context = json!({
        "kind": Analysis::KIND,
        "format": FORMAT,
        "title": one_line(&runs.join(", "), 100),
        "total": total,
        "instances": BTreeSet::from_iter(analysis.candidates().map(|(_, sample)| &sample.instance_id)).len(),
        "notes": notes,
        "tables": {
            "resolved": tables::resolved(analysis),
            "comparisons": tables::comparisons(analysis),
            "costs": tables::costs(analysis),
            "faults": tables::faults(analysis),
        },
        "charts": charts::all(analysis),
        // Nothing in a script element can end it, or begin a comment, without this character.
        "rows": serde_json::to_string(&rows)?.replace('<', "\\u003c"),
        "chunks": details.chunks,
        "style": include_str!("page.css"),
        "script": SCRIPT,
        "script_hash": BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
    });
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name turns escaping on.
    Ok(templates.render_named_str("page.html", include_str!("page.html"), Serde(context))? + "\n")
}

/// In the order of the script's `FIELDS`.
fn row(entry: &Entry, sample: &Sample, chunk: Option<usize>) -> serde_json::Value {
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
