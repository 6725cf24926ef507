//! The tables of the page, with links from their rows to the lists of results and instances.

use std::collections::HashMap;

use serde::Serialize;

use super::data::{Listed, MAX_ENTRIES_BY_INSTANCE};
use super::links;
use crate::report::analysis::Analysis;
use crate::report::render::table::{MAX_ROWS, Table};
use crate::report::render::{findings, pairs, tables};

#[derive(Serialize)]
pub struct Cards {
    resolved: Option<Card>,
    totals: Option<Card>,
    faults: Option<Card>,
    suspicious: Option<Card>,
    comparisons: Option<Card>,
    not_compared: Option<Card>,
    failing_tests: Option<Card>,
    cpu: Option<Card>,
    costs: Option<Card>,
}

#[derive(Serialize)]
struct Card {
    #[serde(flatten)]
    table: Table,
    linked_column: usize,
    /// The address for each row below the heading.
    links: Vec<Option<String>>,
}

impl Card {
    fn plain(table: Table) -> Self {
        Self {
            table,
            linked_column: 0,
            links: Vec::new(),
        }
    }

    /// Makes the cells of `column` into links, which must be in the order of the rows.
    fn linked(table: Table, column: usize, links: impl Iterator<Item = Option<String>>) -> Self {
        Self {
            links: links.take(table.rows.len() - 1).collect(),
            linked_column: column,
            table,
        }
    }
}

pub fn all(analysis: &Analysis, results: &[Listed]) -> Cards {
    Cards {
        resolved: tables::resolved(analysis).map(Card::plain),
        totals: tables::totals(analysis).map(Card::plain),
        faults: findings::faults(analysis).map(Card::plain),
        suspicious: suspicious(analysis, results),
        comparisons: comparisons(analysis),
        not_compared: pairs::left_out(analysis).map(Card::plain),
        failing_tests: failing_tests(analysis),
        cpu: tables::cpu(analysis).map(Card::plain),
        costs: tables::costs(analysis).map(Card::plain),
    }
}

/// A link opens its result, from which Next leads to the other suspicious ones.
fn suspicious(analysis: &Analysis, results: &[Listed]) -> Option<Card> {
    let table = findings::suspicious(analysis, MAX_ROWS)?;
    let links = analysis.suspicious().into_iter().map(|(_, sample)| {
        let position = results.iter().position(|listed| std::ptr::eq(listed.sample, sample))?;
        Some(links::to_view(&[
            ("suspicion", "any"),
            ("result", &position.to_string()),
        ]))
    });
    Some(Card::linked(table, 0, links))
}

/// A further column leads to the instances on which the two differ.
fn comparisons(analysis: &Analysis) -> Option<Card> {
    let mut table = pairs::tests(analysis)?;
    let comparisons = &analysis.comparisons.made;
    let column = 2;
    table.rows[0].insert(column, "differ on".into());
    for (row, comparison) in table.rows[1..].iter_mut().zip(comparisons) {
        row.insert(column, comparison.differences.len().to_string());
    }

    let entries = analysis.entries.iter().take(MAX_ENTRIES_BY_INSTANCE).enumerate();
    let positions: HashMap<_, _> = entries.map(|(at, entry)| (&entry.name, at.to_string())).collect();
    let links = comparisons.iter().map(|comparison| {
        Some(links::to_view(&[
            ("at", "instances"),
            ("kind", "differing"),
            ("first", positions.get(&comparison.first)?),
            ("second", positions.get(&comparison.second)?),
        ]))
    });
    Some(Card::linked(table, column, links))
}

fn failing_tests(analysis: &Analysis) -> Option<Card> {
    let table = findings::failing_tests(analysis, MAX_ROWS)?;
    let links = analysis.failing_tests.iter().map(|test| {
        let keys = [("at", "results"), ("outcome", "failure"), ("test", &test.name)];
        Some(links::to_view(&keys))
    });
    let last_column = table.rows[0].len() - 1;
    Some(Card::linked(table, last_column, links))
}
