//! SWE-bench-C. Its rows are SWE-bench 4's with a few more columns, and its images are not published.

use std::path::PathBuf;

use anyhow::Result;

use super::definition::Benchmark;
use super::dialect::{ApplyMethod, Dialect, Rules, Skipped};
use super::image::{ImageCommands, ImageNaming};
use super::instance::{Instance, Stage};
use super::swe_bench;
use crate::dataset::{Columns, Row};
use crate::testlog::Convention;

const APPLY_METHODS: &[ApplyMethod] = &[ApplyMethod::Git, ApplyMethod::Patch];

static RULES: Rules = Rules {
    name: "swe-bench-c",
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
    rows_can_be_written: true,
    rows_hold_scripts: false,
    rows_go_by_pull_request: false,
    ignores_unknown_instances: false,
    has_version_5_files: false,
};

pub struct SweBenchC;

impl Benchmark for SweBenchC {
    fn dialect(&self) -> Dialect {
        Dialect(&RULES)
    }

    fn recognises(&self, row: &Row) -> bool {
        swe_bench::SWE_BENCH_C_COLUMNS.iter().any(|key| row.has(key))
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance> {
        swe_bench::read_row(self.dialect(), id, row)
    }

    fn adopt(&self, instance: Instance) -> Result<Instance, &'static str> {
        swe_bench::adopt_without_script(self.dialect(), instance)
    }

    fn write_row(&self, _: &Instance, _: &[Stage; 3], _: &mut Columns) {}

    fn checkout(&self, _: &Instance) -> PathBuf {
        swe_bench::CHECKOUT.into()
    }

    fn needs_its_image(&self, _: &Instance) -> bool {
        false
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String {
        swe_bench::image_name(instance, naming, None)
    }

    fn image_commands(&self, _: &Instance) -> ImageCommands {
        ImageCommands::Recipe
    }

    fn start_of_unmarked_tests(&self, log: &[u8]) -> Option<usize> {
        // The harness prints the diff of the candidate before it applies the test patch, and that must not be parsed.
        Some(memchr::memmem::rfind(log, b"\n+ git apply ").unwrap_or(0))
    }
}
