//! CSV, for spreadsheets and data frames.

use anyhow::Result;

use crate::base::text::printable;
use crate::report::analysis::{Analysis, Entry, Estimate, FORMAT, Rate, Row, STAGES, Sample};

/// Returns `text` on one line, quoted if it begins like a formula, which a spreadsheet would run.
fn text_cell(text: &str) -> String {
    let text = printable(text).replace(['\n', '\t'], " ");
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}

/// Returns an empty cell for what is unknown.
fn optional_cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A column's name, and how to make its cell for a candidate.
type Column = (&'static str, fn(&Entry, &Sample) -> String);

/// The columns before those of the funnel's stages.
const LEADING_COLUMNS: [Column; 14] = [
    ("format", |_, _| FORMAT.to_string()),
    ("entry", |entry, _| text_cell(&entry.name)),
    ("run_id", |entry, _| text_cell(&entry.run_id)),
    ("model", |entry, _| text_cell(&entry.model)),
    ("instance_id", |_, sample| text_cell(&sample.instance_id)),
    ("id", |_, sample| text_cell(&sample.label().unwrap_or_default())),
    ("project", |entry, sample| {
        row_text(entry, sample, |row| row.repo.clone())
    }),
    ("version", |entry, sample| {
        row_text(entry, sample, |row| row.version.clone())
    }),
    ("difficulty", |entry, sample| {
        row_text(entry, sample, |row| row.values("difficulty").join("; "))
    }),
    ("issue_type", |entry, sample| {
        row_text(entry, sample, |row| row.values("issue_type").join("; "))
    }),
    ("outcome", |_, sample| sample.outcome.to_string()),
    ("flags", |_, sample| sample.flag_names()),
    ("reason", |_, sample| text_cell(&sample.reason)),
    ("index", |_, sample| sample.index.to_string()),
];

/// The columns after those of the funnel's stages.
const TRAILING_COLUMNS: [Column; 12] = [
    ("statement_words", |entry, sample| {
        optional_cell(entry.row(sample).and_then(|row| row.statement_words))
    }),
    ("gold_lines", |entry, sample| {
        optional_cell(entry.row(sample).and_then(|row| Some(row.gold_size?.lines)))
    }),
    ("gold_files", |entry, sample| {
        optional_cell(entry.row(sample).and_then(|row| Some(row.gold_size?.files)))
    }),
    ("patch_lines", |_, sample| {
        optional_cell(sample.size.map(|size| size.lines))
    }),
    ("patch_files", |_, sample| {
        optional_cell(sample.size.map(|size| size.files))
    }),
    ("failed_count", |_, sample| sample.failed_count.to_string()),
    ("cost", |_, sample| optional_cell(sample.cost)),
    ("seconds", |_, sample| sample.seconds.to_string()),
    ("cpu_spent", |_, sample| sample.cpu.spent.to_string()),
    ("cpu_saved", |_, sample| sample.cpu.saved.to_string()),
    ("suspicions", |_, sample| sample.suspicion_names().join(" ")),
    ("transcript", |_, sample| {
        text_cell(sample.transcript.as_deref().unwrap_or_default())
    }),
];

fn row_text(entry: &Entry, sample: &Sample, text_of: fn(&Row) -> String) -> String {
    text_cell(&entry.row(sample).map(text_of).unwrap_or_default())
}

/// Returns a sheet with a line for each candidate.
pub fn candidates(analysis: &Analysis) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut heading = Vec::from(LEADING_COLUMNS.map(|(name, _)| name));
    heading.extend(STAGES.map(|stage| stage.key));
    heading.extend(TRAILING_COLUMNS.map(|(name, _)| name));
    writer.write_record(heading)?;
    for (entry, sample) in analysis.candidates() {
        let mut cells = Vec::from(LEADING_COLUMNS.map(|(_, cell)| cell(entry, sample)));
        cells.extend(STAGES.map(|stage| optional_cell((stage.is_reached)(sample))));
        cells.extend(TRAILING_COLUMNS.map(|(_, cell)| cell(entry, sample)));
        writer.write_record(cells)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// The numbers on one line of the figures' sheet.
#[derive(Clone, Copy, Default)]
struct Numbers {
    value: f64,
    low: Option<f64>,
    high: Option<f64>,
    instances: Option<usize>,
    candidates: Option<usize>,
}

impl Numbers {
    fn plain(value: f64) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    fn count(count: usize) -> Self {
        Self::plain(count as f64)
    }

    fn estimate(estimate: &Estimate) -> Self {
        Self {
            value: estimate.value,
            low: Some(estimate.low),
            high: Some(estimate.high),
            instances: Some(estimate.instances),
            candidates: None,
        }
    }

    fn rate(rate: &Rate) -> Self {
        Self::estimate(&rate.estimate).with_candidates(rate.candidates)
    }

    fn with_instances(mut self, instances: usize) -> Self {
        self.instances = Some(instances);
        self
    }

    fn with_candidates(mut self, candidates: usize) -> Self {
        self.candidates = Some(candidates);
        self
    }
}

#[derive(Default)]
struct FigureSheet {
    lines: Vec<[String; 9]>,
}

impl FigureSheet {
    const HEADING: [&str; 9] = [
        "format",
        "entry",
        "figure",
        "group",
        "value",
        "low",
        "high",
        "instances",
        "candidates",
    ];

    fn add(&mut self, entry: &str, figure: &str, group: &str, numbers: Numbers) {
        self.lines.push([
            FORMAT.to_string(),
            text_cell(entry),
            text_cell(figure),
            text_cell(group),
            numbers.value.to_string(),
            optional_cell(numbers.low),
            optional_cell(numbers.high),
            optional_cell(numbers.instances),
            optional_cell(numbers.candidates),
        ]);
    }

    fn add_entry(&mut self, entry: &Entry) {
        let figures = &entry.figures;
        let mut add = |figure: &str, group: &str, numbers| self.add(&entry.name, figure, group, numbers);
        if let Some(rate) = &figures.resolved {
            add("resolved", "", Numbers::rate(rate));
        }
        let official = &figures.official;
        let out_of_all = |count| Numbers::count(count).with_instances(official.instances);
        add("official_resolved", "", out_of_all(official.resolved));
        add("not_submitted", "", out_of_all(official.not_submitted));
        add("faults", "", Numbers::count(figures.faults));
        for (outcome, &count) in &figures.outcomes {
            add("outcome", &outcome.to_string(), Numbers::count(count));
        }
        for (k, estimate) in &figures.pass_at {
            add("pass_at", &k.to_string(), Numbers::estimate(estimate));
        }
        for stage in STAGES {
            if let Some(rate) = &figures.funnel[stage.key] {
                add("funnel", stage.key, Numbers::rate(rate));
            }
        }
        add("cpu", "spent", Numbers::plain(figures.cpu.spent));
        add("cpu", "saved", Numbers::plain(figures.cpu.saved));
        if let Some(cost) = &figures.cost {
            let dollars = |amount| Numbers::plain(amount).with_candidates(cost.candidates);
            add("cost", "total", dollars(cost.total));
            add("cost", "per_candidate", dollars(cost.per_candidate));
            if let Some(amount) = cost.per_resolved {
                add("cost", "per_resolved", dollars(amount));
            }
        }
    }
}

/// Returns a sheet with a line for each figure.
pub fn figures(analysis: &Analysis) -> Result<String> {
    let mut sheet = FigureSheet::default();
    for entry in &analysis.entries {
        sheet.add_entry(entry);
    }
    for total in &analysis.totals {
        if let Some(rate) = &total.resolved {
            sheet.add(&total.model, "total_resolved", "", Numbers::rate(rate));
        }
    }
    for breakdown in &analysis.breakdowns {
        let figure = format!("by_{}", breakdown.by);
        for group in &breakdown.groups {
            for (entry, rate) in &group.resolved {
                sheet.add(entry, &figure, &group.name, Numbers::rate(rate));
            }
        }
    }
    for comparison in &analysis.comparisons.made {
        let mut add = |figure, numbers| sheet.add(&comparison.second, figure, &comparison.first, numbers);
        let p_value = |p| Numbers::plain(p).with_instances(comparison.difference.instances);
        add("difference", Numbers::estimate(&comparison.difference));
        add("p", p_value(comparison.p));
        add("p_holm", p_value(comparison.p_holm));
    }

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(FigureSheet::HEADING)?;
    for line in sheet.lines {
        writer.write_record(line)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
