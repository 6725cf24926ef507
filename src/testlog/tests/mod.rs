//! The table of parsers, and what the other tests share.

mod formats;
mod glued;
mod properties;
mod results;

use std::collections::{BTreeMap, BTreeSet};

use super::TestStatus::*;
use super::*;

fn collect<N: Into<String>>(tests: impl IntoIterator<Item = (N, TestStatus)>) -> Results {
    Results {
        tests: tests.into_iter().map(|(name, status)| (name.into(), status)).collect(),
        ..Results::default()
    }
}

fn case_parser(name: &str) -> CaseParser {
    CaseParser::all().find(|parser| parser.name() == name).unwrap()
}

#[test]
fn every_name_and_alias_leads_to_its_own_row() {
    for parser in Parser::all() {
        for name in parser.swe_bench_names().iter().chain([&parser.name()]) {
            assert_eq!(Parser::named(name).as_ref(), Some(&parser));
        }
    }
    let names: BTreeSet<&str> = CaseParser::all().map(|parser| parser.name()).collect();
    assert_eq!(names.len(), CaseParser::all().count());
}

#[test]
fn a_parser_is_written_as_its_name_or_its_rule() {
    assert_eq!(serde_json::json!(Parser::builtin("pytest-v2")), "pytest-v2");
    assert_eq!(serde_json::json!(case_parser("jq")), "jq");
    assert_eq!(
        serde_json::json!(Parser::printed_once("done")),
        serde_json::json!({"printed-once": "done"})
    );
}
