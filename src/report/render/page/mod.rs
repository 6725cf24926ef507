//! One self-contained HTML page. The figures are plain markup, and a script draws the results from data in the page.

mod cards;
mod charts;
mod data;
mod details;
mod excerpt;
mod links;
mod logs;
mod trouble;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use data::MAX_RESULTS;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::base::text::one_line;
use crate::report::analysis::{Analysis, FORMAT};

/// Each file uses only those before it.
const SCRIPT: &str = concat!(
    include_str!("script/elements.js"),
    include_str!("script/data.js"),
    include_str!("script/address.js"),
    include_str!("script/list.js"),
    include_str!("script/filters.js"),
    include_str!("script/results.js"),
    include_str!("script/instances.js"),
    include_str!("script/listing.js"),
    include_str!("script/sections.js"),
    include_str!("script/dialog.js"),
    include_str!("script/main.js"),
);
const STYLE: &str = concat!(
    include_str!("style/colours.css"),
    include_str!("style/layout.css"),
    include_str!("style/charts.css"),
    include_str!("style/tables.css"),
    include_str!("style/dialog.css"),
    include_str!("style/narrow.css"),
);

/// `file` is where the page will be, if it is known.
pub fn render(analysis: &Analysis, file: Option<&Path>) -> Result<String> {
    let mut notes = analysis.notes.clone();
    let total = analysis.candidates().count();
    let results = data::listed_results(analysis);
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

    let run_ids = BTreeSet::from_iter(analysis.entries.iter().map(|entry| entry.run_id.as_str()));
    let context = json!({
        "kind": Analysis::KIND,
        "format": FORMAT,
        "title": one_line(&Vec::from_iter(run_ids).join(", "), 100),
        "total": total,
        "instances": analysis.instances.len(),
        "entries": analysis.entries.len(),
        "suspicious": analysis.suspicious().len(),
        "notes": notes,
        "tables": cards::all(analysis, &results),
        "charts": charts::all(analysis),
        "data": data::render(analysis, &results, &details.chunk_of, file),
        "chunks": details.chunks,
        "style": STYLE,
        "script": SCRIPT,
        "script_hash": BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
    });
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The `.html` in a name turns automatic escaping on.
    templates.add_template("macros.html", include_str!("macros.html"))?;
    Ok(templates.render_named_str("page.html", include_str!("page.html"), Serde(context))? + "\n")
}
