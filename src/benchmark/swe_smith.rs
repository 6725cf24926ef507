//! SWE-smith. A repository has one image, and a row's `patch` puts a bug into it. Commands and parsers are in its package.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::columns::{self, TEXT};
use super::definition::Benchmark;
use super::dialect::{ApplyMethod, Dialect, Rules, Skipped};
use super::image::{ImageCommands, ImageNaming};
use super::instance::{Expected, Instance, Stage};
use super::own_commands::{OwnCommands, SetUp, with_variable};
use super::reversed::reversed;
use super::swe_bench;
use crate::base::text::last_part;
use crate::dataset::{Columns, Patch, Row, diff};
use crate::testlog::{Convention, Function, Parser};

const APPLY_METHODS: &[ApplyMethod] = &[ApplyMethod::Git, ApplyMethod::Patch];

static RULES: Rules = Rules {
    name: "swe-smith",
    apply_methods: APPLY_METHODS,
    fuzzy_apply_methods: APPLY_METHODS,
    test_patch_options: "",
    tests_after_failed_build: false,
    ignores_image_user: true,
    convention: Convention::SweBench,
    skipped_pass_to_pass: Skipped::IsLeftOut,
    missing_pass_to_pass: Skipped::CountsAsFailure,
    has_truncated_names: false,
    refuses_contradictions: false,
    refuses_unexplained_exit: false,
    refuses_unlisted_passes: false,
    needs_a_new_pass: false,
    rows_can_be_written: false,
    rows_hold_scripts: false,
    rows_go_by_pull_request: false,
    ignores_unknown_instances: false,
    has_version_5_files: false,
};

pub struct SweSmith;

impl Benchmark for SweSmith {
    fn dialect(&self) -> Dialect {
        Dialect(&RULES)
    }

    fn recognises(&self, row: &Row) -> bool {
        let names_it = |key| columns::image(row, key).is_some_and(|name| name.contains("swesmith"));
        !row.has("test_patch") && (names_it("image_name") || names_it("repo"))
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance> {
        let repo = columns::checked_repo(row, row.required("repo", "owner/name")?)?;
        let bug: String = row.required("patch", TEXT)?;
        let Some(fix) = reversed(&bug) else {
            return Err(row.error("its `patch` should be a diff of text files, which makes the bug"));
        };
        let function = Function::SweSmith { repo: repo.clone() };
        Ok(Instance {
            id,
            place: row.place.clone(),
            is_collected: false,
            gold_patch: Some(Patch::new(Some(&fix))),
            expected: Expected {
                fail_to_pass: row.nested("FAIL_TO_PASS", "a list of test names")?,
                pass_to_pass: row.nested("PASS_TO_PASS", "a list of test names")?,
                ..Expected::default()
            },
            image: columns::image(row, "image_name"),
            own_parser: Some(Parser::of_program(function, RULES.convention)),
            own_commands: Some(OwnCommands {
                test: "/bin/bash /proofbox-tests.sh".into(),
                ..OwnCommands::default()
            }),
            ..Instance::unlisted(&repo, "", "", self.dialect())
        })
    }

    fn adopt(&self, _: Instance) -> Result<Instance, &'static str> {
        Err("is not a row of SWE-smith, whose `patch` makes a bug")
    }

    fn write_row(&self, _: &Instance, _: &[Stage; 3], _: &mut Columns) {}

    fn checkout(&self, _: &Instance) -> PathBuf {
        swe_bench::CHECKOUT.into()
    }

    fn needs_its_image(&self, _: &Instance) -> bool {
        true
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String {
        let name = last_part(&instance.repo);
        let usual = format!("swebench/swesmith.x86_64.{}", name.replacen("__", "_1776_", 1)).to_lowercase();
        naming.applied_to(instance.image.as_ref().unwrap_or(&usual))
    }

    fn shares_images(&self) -> bool {
        true
    }

    fn image_commands(&self, _: &Instance) -> ImageCommands {
        ImageCommands::Recipe
    }

    /// The benchmark fetches a branch that has the bug. The row's patch gives the same files with no network.
    fn set_up(&self, instance: &Instance) -> Option<SetUp> {
        let fix = instance.fix()?.text().ok()?;
        let row = json!({
            "instance_id": instance.id,
            "repo": instance.repo,
            "patch": reversed(&fix),
            "FAIL_TO_PASS": instance.expected.fail_to_pass,
            "PASS_TO_PASS": instance.expected.pass_to_pass,
        });
        Some(SetUp {
            script: with_variable("fix", &fix, include_str!("shell/swe_smith_set_up.sh")),
            request: Some(json!({"action": "swe-smith-test-command", "row": row})),
            ..SetUp::default()
        })
    }

    /// A Python test's name begins with its file.
    fn files_of_listed_tests(&self, instance: &Instance) -> BTreeSet<OsString> {
        let files = instance.expected.listed().filter_map(|name| name.split("::").next());
        // A doctest is in the very file that the fix must change.
        let fix = instance.fix().and_then(|fix| fix.text().ok()).unwrap_or_default();
        let tests = files.filter(|file| file.ends_with(".py")).map(OsString::from).collect();
        &tests - &diff::touched_files(&fix)
    }

    fn start_of_unmarked_tests(&self, _: &[u8]) -> Option<usize> {
        None
    }
}
