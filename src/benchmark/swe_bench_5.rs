//! SWE-bench 5, and SWE-bench Multilingual with it. Each row holds its own script and names its parser.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::definition::Benchmark;
use super::dialect::{ApplyMethod, Dialect, Rules, Skipped};
use super::image::{ImageCommands, ImageNaming};
use super::instance::{Instance, Stage};
use super::{columns, swe_bench};
use crate::dataset::{Columns, Row};
use crate::testlog::{Convention, Parser};

/// The harness also tries `git apply --reject`, which on a clean tree succeeds only where plain `git apply` has.
const APPLY_METHODS: &[ApplyMethod] = &[
    ApplyMethod::Git,
    ApplyMethod::ThreeWay,
    ApplyMethod::Patch,
    ApplyMethod::AlreadyApplied,
];

static RULES: Rules = Rules {
    name: "swe-bench-5",
    apply_methods: APPLY_METHODS,
    fuzzy_apply_methods: APPLY_METHODS,
    test_patch_options: "",
    tests_after_failed_build: false,
    ignores_image_user: true,
    convention: Convention::SweBench,
    skipped_pass_to_pass: Skipped::CountsAsPass,
    missing_pass_to_pass: Skipped::CountsAsFailure,
    has_truncated_names: true,
    refuses_contradictions: false,
    refuses_unexplained_exit: true,
    refuses_unlisted_passes: false,
    needs_a_new_pass: false,
    rows_can_be_written: true,
    rows_hold_scripts: true,
    rows_go_by_pull_request: false,
    ignores_unknown_instances: false,
    has_version_5_files: true,
};

/// The parsers of the `swebench` package that are not built in, each without its `parse_log_`.
const PARSERS_OF_THE_PACKAGE: &str = "\
    ant bpmn_js calypso carbon cargo chart_js cucumber eslint gotest gradle_custom grommet highlightjs \
    immutable_js jekyll jest jest_json karma lighthouse marked maven minitest next openlayers p5js phpunit prismjs \
    quarto_cli react_pdf rspec_transformed_json ruby_unit tap vitest";

pub struct SweBench5;

impl Benchmark for SweBench5 {
    fn dialect(&self) -> Dialect {
        Dialect(&RULES)
    }

    fn recognises(&self, row: &Row) -> bool {
        let is_blank = |script: &Value| script.as_str().is_some_and(|text| text.trim().is_empty());
        row.has("eval_script") && !is_blank(&row.fields["eval_script"])
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance> {
        let mut instance = swe_bench::read_row(self.dialect(), id, row)?;
        let name = instance.log_parser.clone().unwrap_or_default();
        let mut of_the_package = PARSERS_OF_THE_PACKAGE.split(' ');
        if of_the_package.any(|known| name.strip_prefix("parse_log_") == Some(known)) {
            let function = swe_bench::function(&instance, &name);
            instance.own_parser = Some(Parser::of_program(function, RULES.convention));
        }
        Ok(instance)
    }

    fn adopt(&self, instance: Instance) -> Result<Instance, &'static str> {
        swe_bench::check_adoptable(&instance)?;
        Err("has no `eval_script` for swe-bench-5 to run")
    }

    fn write_row(&self, instance: &Instance, _: &[Stage; 3], row: &mut Columns) {
        let added = json!({
            "image": self.image_name(instance, &ImageNaming::default()),
            "log_parser": instance.log_parser,
            "eval_type": "pass_and_fail",
            "eval_script": instance.eval_script,
        });
        columns::replace(row, &swe_bench::SWE_BENCH_C_COLUMNS, added);
    }

    fn checkout(&self, _: &Instance) -> PathBuf {
        swe_bench::CHECKOUT.into()
    }

    fn needs_its_image(&self, instance: &Instance) -> bool {
        let built_in = instance.log_parser.as_deref().and_then(Parser::named);
        let is_not_c = instance.own_parser.is_some() || built_in.is_some_and(|parser| parser.is_for_python());
        instance.image.is_some() && is_not_c
    }

    fn needs_a_network(&self, instance: &Instance) -> bool {
        swe_bench::ROWS_THAT_NEED_A_NETWORK.contains(&instance.id.as_str())
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String {
        swe_bench::image_name(instance, naming, Some(swe_bench::NAMESPACE))
    }

    fn image_commands(&self, _: &Instance) -> ImageCommands {
        ImageCommands::Recipe
    }

    fn start_of_unmarked_tests(&self, _: &[u8]) -> Option<usize> {
        None
    }
}
