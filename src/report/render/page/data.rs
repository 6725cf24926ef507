//! What the page's script draws its lists of results and instances from. data.js reads it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde_json::{Value, json};

use super::links;
use crate::base::text::one_line;
use crate::report::analysis::{Analysis, Entry, Origin, STAGES, Sample};

pub const MAX_RESULTS: usize = 50_000;
/// This many entries get a column in the list of instances.
pub const MAX_ENTRIES_BY_INSTANCE: usize = 50;
/// The names of failed tests that can be searched for take at most this many bytes.
const MAX_TEST_NAMES_SIZE: usize = 2 << 20;
/// The results share this many references to those names equally.
const MAX_FAILURES: usize = 1_500_000;

/// A result in the page's list.
pub struct Listed<'a> {
    pub entry: &'a Entry,
    entry_position: usize,
    pub sample: &'a Sample,
}

/// Returns the results for the page's list, sorted by instance.
pub fn listed_results(analysis: &Analysis) -> Vec<Listed<'_>> {
    let mut all = Vec::new();
    for (position, entry) in analysis.entries.iter().enumerate() {
        all.extend(entry.candidates.iter().map(|sample| (position, sample)));
    }
    // If there are too many, they are picked at even steps, so that every model and instance has its share.
    let count = all.len().min(MAX_RESULTS);
    let picked = (0..count).map(|step| all[step * all.len() / count]);
    let mut results = Vec::from_iter(picked.map(|(entry_position, sample)| Listed {
        entry: &analysis.entries[entry_position],
        entry_position,
        sample,
    }));
    results.sort_by_key(|listed| &listed.sample.instance_id);
    results
}

/// Returns the data as JSON that can stand in a script element. `chunk_of` says where each result's details are.
pub fn render(analysis: &Analysis, results: &[Listed], chunk_of: &[Option<usize>], page: Option<&Path>) -> String {
    let tests = searchable_tests(results);
    let mut rows = RowMaker {
        page,
        test_numbers: tests.iter().copied().zip(0..).collect(),
        max_failures: MAX_FAILURES / results.len().max(1),
        command_numbers: BTreeMap::new(),
        logs_commands: Vec::new(),
    };
    let results = Vec::from_iter(
        results
            .iter()
            .zip(chunk_of)
            .map(|(listed, &chunk)| rows.result_row(listed, chunk)),
    );
    let data = json!({
        "entries": Vec::from_iter(analysis.entries.iter().map(|entry| one_line(&entry.name, 120))),
        "entriesByInstance": MAX_ENTRIES_BY_INSTANCE,
        "stages": STAGES.map(|stage| json!({"key": stage.key, "title": stage.title})),
        "tests": tests,
        "logsCommands": rows.logs_commands,
        "results": results,
        "instances": instance_rows(analysis),
    });
    // Without a `<`, text in a script element can neither end the element nor begin a comment.
    data.to_string().replace('<', "\\u003c")
}

/// Returns as many names of failed tests as there is room for, the most frequent first.
fn searchable_tests<'a>(results: &[Listed<'a>]) -> Vec<&'a str> {
    let mut counts = HashMap::<&str, usize>::new();
    for name in results.iter().flat_map(|listed| &listed.sample.failures) {
        *counts.entry(name).or_default() += 1;
    }
    let mut names = Vec::from_iter(counts.keys().copied());
    names.sort_by_cached_key(|name| (Reverse(counts[name]), *name));
    let mut size = 0;
    names.retain(|name| {
        size += name.len();
        size <= MAX_TEST_NAMES_SIZE
    });
    names
}

/// Makes the rows of results, in which texts that many share are numbers.
struct RowMaker<'a> {
    page: Option<&'a Path>,
    test_numbers: HashMap<&'a str, usize>,
    max_failures: usize,
    command_numbers: BTreeMap<&'a Origin, Option<usize>>,
    logs_commands: Vec<String>,
}

impl<'a> RowMaker<'a> {
    /// Returns one result's values, in the order of `RESULT_FIELDS` in data.js. An array is much smaller than an object.
    fn result_row(&mut self, listed: &Listed<'a>, chunk: Option<usize>) -> Value {
        let sample = listed.sample;
        // The funnel leaves out our faults, and its counts must be those of the list.
        let stages = STAGES.map(|stage| (stage.is_reached)(sample).filter(|_| sample.has_verdict()));
        let has_time = matches!(sample.origin, Origin::Journal { .. });
        let transcript = sample.transcript.as_ref();
        json!([
            one_line(&sample.instance_id, 120),
            listed.entry_position,
            sample.index,
            sample.label().map(|label| one_line(&label, 60)),
            sample.outcome,
            stages,
            sample.size.map(|size| size.lines),
            has_time.then_some(sample.seconds),
            sample.is_from_store,
            sample.cost,
            one_line(&sample.reason, 160),
            sample.suspicion_names(),
            self.failures(sample),
            transcript.and_then(|transcript| links::to_transcript(transcript, &sample.origin, self.page)),
            self.logs_command(&sample.origin),
            chunk,
        ])
    }

    fn failures(&self, sample: &Sample) -> Vec<usize> {
        let numbers = sample.failures.iter().filter_map(|name| self.test_numbers.get(&**name));
        let mut numbers = Vec::from_iter(numbers.copied());
        numbers.sort();
        numbers.truncate(self.max_failures);
        numbers
    }

    fn logs_command(&mut self, origin: &'a Origin) -> Option<usize> {
        *self.command_numbers.entry(origin).or_insert_with(|| {
            self.logs_commands.push(links::logs_command(origin)?);
            Some(self.logs_commands.len() - 1)
        })
    }
}

fn instance_rows(analysis: &Analysis) -> Vec<Value> {
    // For each instance, it maps an entry's position to its resolved candidates and all with a verdict.
    let mut shares = HashMap::<&str, BTreeMap<usize, [usize; 2]>>::new();
    for (position, entry) in analysis.entries.iter().take(MAX_ENTRIES_BY_INSTANCE).enumerate() {
        for (id, share) in entry.resolved_shares() {
            shares
                .entry(id)
                .or_default()
                .insert(position, [share.hits, share.total]);
        }
    }
    let rows = analysis.instances.iter().map(|totals| {
        json!({
            "id": one_line(&totals.instance_id, 120),
            "resolved": totals.resolved,
            "candidates": totals.candidates,
            "shares": shares.remove(totals.instance_id.as_str()).unwrap_or_default(),
            "usualFailure": totals.usual_failure(),
            "cpuSeconds": totals.cpu.spent,
            "cost": totals.cost,
        })
    });
    rows.collect()
}
