//! CSV, for spreadsheets and data frames.

use anyhow::Result;

use crate::base::text::printable;
use crate::report::analysis::{Analysis, Entry, Estimate, FORMAT, Rate, STAGES};

/// A spreadsheet would run a cell that begins like a formula.
fn text(text: &str) -> String {
    let text = printable(text).replace(['\n', '\t'], " ");
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}

fn known(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// `columns` are parted by spaces.
fn sheet(columns: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["format"].into_iter().chain(columns.split_whitespace()))?;
    rows.into_iter()
        .try_for_each(|row| writer.write_record([FORMAT.to_string()].into_iter().chain(row)))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub fn candidates(analysis: &Analysis) -> Result<String> {
    let stages = STAGES.map(|stage| stage.key).join(" ");
    let columns = format!(
        "entry run_id model instance_id id project version difficulty issue_type outcome flags reason index {stages} \
         statement_words gold_lines gold_files patch_lines patch_files failed_count cost seconds"
    );
    let rows = analysis.candidates().map(|(entry, sample)| {
        let row = entry.row(sample);
        let [difficulty, kind] =
            ["difficulty", "issue_type"].map(|name| known(row.map(|row| row.values(name).join("; "))));
        let (project, version) = (known(row.map(|row| &row.repo)), known(row.map(|row| &row.version)));
        let (id, outcome, flags) = (known(sample.label()), sample.outcome.to_string(), sample.flag_names());
        let names = [
            &entry.name,
            &entry.run_id,
            &entry.model,
            &sample.instance_id,
            &id,
            &project,
            &version,
        ];
        let texts = names
            .into_iter()
            .chain([&difficulty, &kind, &outcome, &flags, &sample.reason]);
        let mut cells = Vec::from_iter(texts.map(|it| text(it)).chain([sample.index.to_string()]));
        cells.extend(STAGES.map(|stage| known((stage.is_reached)(sample))));
        cells.push(known(row.and_then(|row| row.statement_words)));
        for size in [row.and_then(|row| row.gold_size), sample.size] {
            cells.extend([known(size.map(|size| size.lines)), known(size.map(|size| size.files))]);
        }
        cells.extend([
            sample.failed_count.to_string(),
            known(sample.cost),
            sample.seconds.to_string(),
        ]);
        cells
    });
    sheet(&columns, rows)
}

pub fn figures(analysis: &Analysis) -> Result<String> {
    let mut rows = Vec::new();
    let mut add = |entry: &str, figure: &str, group: &str, numbers: [String; 5]| {
        rows.push([entry, figure, group].map(text).into_iter().chain(numbers).collect());
    };
    let estimate = |it: &Estimate, candidates: Option<usize>| {
        [
            it.value.to_string(),
            it.low.to_string(),
            it.high.to_string(),
            it.instances.to_string(),
            known(candidates),
        ]
    };
    let rate = |rate: &Rate| estimate(&rate.estimate, Some(rate.candidates));
    let plain = |value: f64, instances: Option<usize>, candidates: Option<usize>| {
        [
            value.to_string(),
            String::new(),
            String::new(),
            known(instances),
            known(candidates),
        ]
    };
    for Entry { name, figures, .. } in &analysis.entries {
        figures
            .resolved
            .iter()
            .for_each(|it| add(name, "resolved", "", rate(it)));
        let official = &figures.official;
        add(
            name,
            "official_resolved",
            "",
            plain(official.resolved as f64, Some(official.instances), None),
        );
        add(
            name,
            "not_submitted",
            "",
            plain(official.not_submitted as f64, Some(official.instances), None),
        );
        add(name, "faults", "", plain(figures.faults as f64, None, None));
        for (outcome, &count) in &figures.outcomes {
            add(name, "outcome", &outcome.to_string(), plain(count as f64, None, None));
        }
        figures
            .pass_at
            .iter()
            .for_each(|(k, it)| add(name, "pass_at", &k.to_string(), estimate(it, None)));
        for stage in STAGES {
            figures.funnel[stage.key]
                .iter()
                .for_each(|it| add(name, "funnel", stage.key, rate(it)));
        }
        if let Some(cost) = &figures.cost {
            let costs = [("total", cost.total), ("per_candidate", cost.per_candidate)];
            for (group, dollars) in costs
                .into_iter()
                .chain(cost.per_resolved.map(|it| ("per_resolved", it)))
            {
                add(name, "cost", group, plain(dollars, None, Some(cost.candidates)));
            }
        }
    }
    for breakdown in &analysis.breakdowns {
        for group in &breakdown.groups {
            group
                .resolved
                .iter()
                .for_each(|(name, it)| add(name, &format!("by_{}", breakdown.by), &group.name, rate(it)));
        }
    }
    for it in &analysis.comparisons {
        add(&it.second, "difference", &it.first, estimate(&it.difference, None));
        add(
            &it.second,
            "p",
            &it.first,
            plain(it.p, Some(it.difference.instances), None),
        );
        add(
            &it.second,
            "p_holm",
            &it.first,
            plain(it.p_holm, Some(it.difference.instances), None),
        );
    }
    sheet("entry figure group value low high instances candidates", rows)
}
