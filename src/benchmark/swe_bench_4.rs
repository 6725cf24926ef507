//! SWE-bench up to version 4. Its rows hold no commands, so a recipe or the harness's own tables supply them.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::definition::Benchmark;
use super::dialect::{ApplyMethod, Dialect, Rules, Skipped};
use super::image::{ImageCommands, ImageNaming};
use super::instance::{Instance, Stage};
use super::{columns, swe_bench, swe_bench_4_python};
use crate::dataset::{Columns, Row};
use crate::testlog::Convention;

const APPLY_METHODS: &[ApplyMethod] = &[ApplyMethod::Git, ApplyMethod::Patch];

static RULES: Rules = Rules {
    name: "swe-bench-4",
    apply_methods: APPLY_METHODS,
    fuzzy_apply_methods: APPLY_METHODS,
    test_patch_options: "",
    tests_after_failed_build: true,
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

pub struct SweBench4;

impl Benchmark for SweBench4 {
    fn dialect(&self) -> Dialect {
        Dialect(&RULES)
    }

    fn recognises(&self, _: &Row) -> bool {
        true
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance> {
        swe_bench::read_row(self.dialect(), id, row)
    }

    fn adopt(&self, instance: Instance) -> Result<Instance, &'static str> {
        swe_bench::adopt_without_script(self.dialect(), instance)
    }

    fn write_row(&self, _: &Instance, _: &[Stage; 3], row: &mut Columns) {
        columns::replace(row, &swe_bench::SWE_BENCH_C_COLUMNS, json!({}));
    }

    fn checkout(&self, _: &Instance) -> PathBuf {
        swe_bench::CHECKOUT.into()
    }

    fn needs_its_image(&self, instance: &Instance) -> bool {
        swe_bench_4_python::Project::of(instance).is_some()
    }

    fn needs_a_network(&self, instance: &Instance) -> bool {
        swe_bench::ROWS_THAT_NEED_A_NETWORK.contains(&instance.id.as_str())
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String {
        swe_bench::image_name(instance, naming, Some(swe_bench::NAMESPACE))
    }

    fn image_commands(&self, instance: &Instance) -> ImageCommands {
        match swe_bench_4_python::Project::of(instance) {
            Some(project) => ImageCommands::Script {
                script: project.script(instance),
                parser: project.parser(),
            },
            None => ImageCommands::Recipe,
        }
    }

    fn start_of_unmarked_tests(&self, _: &[u8]) -> Option<usize> {
        None
    }
}
