//! Choosing rows from datasets.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::carried::CarriedRecipe;
use super::columns::{number_or_text, whole_number};
use super::dialect::Dialect;
use super::instance::Instance;
use super::table;
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::dataset::{Row, files, source};
use crate::store::Store;

pub struct Query<'a> {
    pub sources: &'a [PathBuf],
    pub split: &'a str,
    pub dialect: Option<Dialect>,
    pub selection: Selection<'a>,
}

/// Which rows are wanted. An empty selection chooses every row.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub ids: &'a [String],
    pub specifics: &'a [String],
    pub skips: &'a [String],
}

#[derive(Default)]
pub struct Dataset {
    pub instances: Vec<Instance>,
    /// The recipe of each chosen row that carries one, by its id.
    recipes: HashMap<String, Arc<CarriedRecipe>>,
    /// Most rows carry the same recipe, which is then in memory once.
    distinct_recipes: HashSet<Arc<CarriedRecipe>>,
    /// Holds every row, chosen or not, by its id.
    rows: HashMap<String, Seen>,
    /// Maps `org__repo-N` to the row's id where the two differ, or to `None` if several rows have that pull request.
    aliases: HashMap<String, Option<String>>,
}

struct Seen {
    place: String,
    position: Option<usize>,
}

impl Dataset {
    /// Returns where a chosen instance is in `instances`. `name` is an id or `org/repo:pr-N`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.rows[self.id_of(name)?].position
    }

    /// Returns the id of the row that `name` means, whether it was chosen or not.
    pub fn id_of(&self, name: &str) -> Option<&str> {
        let own = |name: &str| self.rows.get_key_value(name).map(|(id, _)| id.as_str());
        own(name)
            .or_else(|| own(&plain_id(name)))
            .or_else(|| self.aliases.get(&plain_id(name))?.as_deref())
    }

    pub fn recipe_of(&self, instance: &Instance) -> Option<&CarriedRecipe> {
        self.recipes.get(&instance.id).map(Arc::as_ref)
    }

    fn add_recipe(&mut self, id: &str, recipe: CarriedRecipe) {
        let known = self.distinct_recipes.get(&recipe).cloned();
        let recipe = known.unwrap_or_else(|| Arc::new(recipe));
        self.distinct_recipes.insert(recipe.clone());
        self.recipes.insert(id.to_owned(), recipe);
    }

    fn add(&mut self, row: &Row, query: &Query, wanted: &HashSet<String>) -> Result<()> {
        let id = table::instance_id(row)?;
        if let Some(Seen { place, .. }) = self.rows.get(&id) {
            return Err(row.error(format_args!("{id} is already defined at {place}; remove one of them")));
        }
        let pull_id = pull_request_name(&id, row);
        let alias = pull_id.as_deref().map(plain_id).filter(|alias| *alias != id);
        let is_named = wanted.is_empty()
            || wanted.contains(&plain_id(&id))
            || alias.as_ref().is_some_and(|alias| wanted.contains(alias));
        let is_chosen = is_named && query.selection.admits(&id, pull_id.as_deref());
        let position = is_chosen.then_some(self.instances.len());
        if is_chosen {
            self.instances.push(table::read_row(id.clone(), row, query.dialect)?);
            if let Some(recipe) = CarriedRecipe::of(row)? {
                self.add_recipe(&id, recipe);
            }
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

/// Returns `org/repo:pr-N` for a row of any benchmark. A row that was not chosen is never checked, so this cannot fail.
fn pull_request_name(id: &str, row: &Row) -> Option<String> {
    let text = |key| number_or_text(row, key).ok().filter(|text| !text.is_empty());
    if let (Some(org), Some(number)) = (text("org"), text("number")) {
        return Some(format!("{org}/{}:pr-{}", text("repo")?, whole_number(&number)?));
    }
    let in_column = text("pull_number").and_then(|text| whole_number(&text));
    let in_id = id.rsplit('-').next().and_then(whole_number);
    Some(format!("{}:pr-{}", text("repo")?, in_column.or(in_id)?))
}

/// Turns `org/repo:pr-N` into `org__repo-N`, and leaves any other name as it is.
pub fn plain_id(name: &str) -> String {
    match name.trim().rsplit_once(":pr-") {
        Some((repo, number)) => format!("{}-{number}", repo.replacen('/', "__", 1)),
        None => name.trim().to_owned(),
    }
}

pub fn read(store: &Store, query: &Query) -> Result<Dataset> {
    read_edited(store, query, |_| Ok(()), |_, ()| {})
}

/// Passes each row through `edit` before it is read. `keep` gets each chosen row, with what `edit` returned for it.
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
            let edited = edit(&mut row)?;
            let chosen_before = dataset.instances.len();
            dataset.add(&row, query, &wanted)?;
            if dataset.instances.len() > chosen_before {
                keep(row, edited);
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

    /// Returns all that grading takes from a file's rows.
    fn graded_parts(name: &str) -> Vec<Value> {
        let mut found = Vec::new();
        let path = format!("{}/tests/parquet/{name}", env!("CARGO_MANIFEST_DIR"));
        crate::dataset::rows::read(path.as_ref(), |row| {
            let it = table::read_row(table::instance_id(&row)?, &row, None)?;
            let stages = it
                .stages
                .map(|stages| stages.map(|it| [it.passed_tests, it.failed_tests, it.skipped_tests]));
            let origin = (it.id, it.dialect, it.repo, it.base_commit, it.version, it.pull_number);
            found.push(json!([
                origin,
                it.gold_patch.map(|patch| patch.digest()),
                it.test_patch,
                it.expected,
                stages
            ]));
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
            let expected = graded_parts(&format!("{lines}.jsonl"));
            assert_eq!(expected.len(), count);
            tables
                .iter()
                .for_each(|table| assert_eq!(graded_parts(&format!("{table}.parquet")), expected, "{table}"));
        }
    }
}
