//! Choosing rows from datasets.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;

use super::files;
use super::instance::{self, Dialect, Instance, plain_id};
use super::rows::Row;
use super::source;
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::store::Store;

pub struct Query<'a> {
    pub sources: &'a [PathBuf],
    pub split: &'a str,
    pub dialect: Option<Dialect>,
    pub selection: Selection<'a>,
}

/// With nothing in it, every row.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub ids: &'a [String],
    pub specifics: &'a [String],
    pub skips: &'a [String],
}

#[derive(Default)]
pub struct Dataset {
    pub instances: Vec<Instance>,
    /// Every row's id, chosen or not.
    rows: HashMap<String, Seen>,
    /// `org__repo-N` to the id, where they differ. `None` if several rows have that pull request.
    aliases: HashMap<String, Option<String>>,
}

struct Seen {
    place: String,
    position: Option<usize>,
}

impl Dataset {
    /// Where a chosen instance is in `instances`. `name` is an id or `org/repo:pr-N`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.rows[self.id_of(name)?].position
    }

    /// The id of the row that `name` means, whether it was chosen or not.
    pub fn id_of(&self, name: &str) -> Option<&str> {
        let own = |name: &str| self.rows.get_key_value(name).map(|(id, _)| id.as_str());
        own(name)
            .or_else(|| own(&plain_id(name)))
            .or_else(|| self.aliases.get(&plain_id(name))?.as_deref())
    }

    fn add(&mut self, row: &Row, query: &Query, wanted: &HashSet<String>) -> Result<()> {
        let id = instance::instance_id(row)?;
        if let Some(Seen { place, .. }) = self.rows.get(&id) {
            return Err(row.error(format_args!("{id} is already defined at {place}; remove one of them")));
        }
        let pull_id = instance::pull_id(&id, row);
        let alias = pull_id.as_deref().map(plain_id).filter(|alias| *alias != id);
        let is_named = wanted.is_empty()
            || wanted.contains(&plain_id(&id))
            || alias.as_ref().is_some_and(|alias| wanted.contains(alias));
        let is_chosen = is_named && query.selection.admits(&id, pull_id.as_deref());
        let position = is_chosen.then_some(self.instances.len());
        if is_chosen {
            self.instances.push(instance::from_row(id.clone(), row, query.dialect)?);
        }
        if let Some(alias) = alias {
            self.aliases
                .entry(alias)
                .and_modify(|id| *id = None)
                .or_insert_with(|| Some(id.clone()));
        }
        self.rows.insert(
            id,
            Seen {
                place: row.place.clone(),
                position,
            },
        );
        Ok(cancel::check()?)
    }
}

impl Selection<'_> {
    /// As in Multi-SWE-bench, a text matches an id if either holds the other.
    fn admits(&self, id: &str, pull_id: Option<&str>) -> bool {
        let matches = |text: &String| {
            std::iter::once(id)
                .chain(pull_id)
                .any(|name| name.contains(text.as_str()) || text.contains(name))
        };
        (self.specifics.is_empty() || self.specifics.iter().any(matches)) && !self.skips.iter().any(matches)
    }
}

pub fn read(store: &Store, query: &Query) -> Result<Dataset> {
    read_edited(store, query, |_| Ok(()), |_, ()| {})
}

/// Each row goes through `edit` first. `keep` gets the chosen ones, with what `edit` said of them.
pub(super) fn read_edited<T>(
    store: &Store,
    query: &Query,
    edit: impl Fn(&mut Row) -> Result<T>,
    mut keep: impl FnMut(Row, T),
) -> Result<Dataset> {
    let mut dataset = Dataset::default();
    let wanted: HashSet<String> = query.selection.ids.iter().map(|name| plain_id(name)).collect();
    for source in query.sources {
        let each = |mut row| {
            let (said, chosen) = (edit(&mut row)?, dataset.instances.len());
            dataset.add(&row, query, &wanted)?;
            if dataset.instances.len() > chosen {
                keep(row, said);
            }
            Ok(())
        };
        source::read(store, source, query.split, |id| wanted.contains(id), each)?;
    }
    let name = files::names(query.sources);
    if dataset.rows.is_empty() {
        return Err(bad_input!("{name}: has no rows"));
    }
    if let Some(unknown) = query.selection.ids.iter().find(|name| dataset.id_of(name).is_none()) {
        return Err(bad_input!(
            "{name}: has no instance {unknown}; check the id given to -i"
        ));
    }
    if dataset.instances.is_empty() {
        let rows = dataset.rows.len();
        return Err(bad_input!(
            "{name}: --specifics and --skips leave none of its {rows} rows; check them"
        ));
    }
    Ok(dataset)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// All that grading takes from a file's rows.
    fn essence(name: &str) -> Vec<Value> {
        let mut found = Vec::new();
        let path = format!("{}/tests/parquet/{name}", env!("CARGO_MANIFEST_DIR"));
        super::super::rows::read(path.as_ref(), |row| {
            let it = instance::from_row(instance::instance_id(&row)?, &row, None)?;
            let stages = it
                .stages
                .map(|stages| stages.map(|it| [it.passed_tests, it.failed_tests, it.skipped_tests]));
            let origin = (it.id, it.dialect, it.repo, it.base_commit, it.version, it.pull_number);
            found.push(json!([origin, it.gold_patch, it.test_patch, it.expected, stages]));
            Ok(())
        })
        .unwrap();
        found
    }

    #[test]
    fn what_pyarrow_wrote_reads_like_the_lines_that_it_was_given() {
        for (lines, count, tables) in [
            ("swe-bench", 3, ["plain", "typed"]),
            ("multi-swe-bench", 2, ["structs", "maps"]),
        ] {
            let expected = essence(&format!("{lines}.jsonl"));
            assert_eq!(expected.len(), count);
            tables
                .iter()
                .for_each(|table| assert_eq!(essence(&format!("{table}.parquet")), expected, "{table}"));
        }
    }
}
