//! SWE-rebench V2. A row's `install_config` says how to install and test its project, and names a parser.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::columns::{self, Commands};
use super::definition::Benchmark;
use super::dialect::{ApplyMethod, Dialect, Rules, Skipped};
use super::image::{ImageCommands, ImageNaming};
use super::instance::{Instance, Stage};
use super::own_commands::{Installation, OwnCommands, SetUp, with_variable};
use super::swe_bench;
use crate::base::text::last_part;
use crate::dataset::{Columns, Row};
use crate::testlog::{Convention, Parser};

static RULES: Rules = Rules {
    name: "swe-rebench-2",
    apply_methods: &[ApplyMethod::Recounted],
    fuzzy_apply_methods: &[ApplyMethod::Recounted],
    test_patch_options: "--recount --ignore-space-change",
    tests_after_failed_build: false,
    ignores_image_user: false,
    convention: Convention::SweRebench,
    skipped_pass_to_pass: Skipped::CountsAsFailure,
    missing_pass_to_pass: Skipped::CountsAsFailure,
    has_truncated_names: false,
    refuses_contradictions: false,
    refuses_unexplained_exit: false,
    refuses_unlisted_passes: true,
    needs_a_new_pass: false,
    rows_can_be_written: false,
    rows_hold_scripts: false,
    rows_go_by_pull_request: false,
    ignores_unknown_instances: false,
    has_version_5_files: false,
};

/// The benchmark's parsers are in no package. These find the same passes as the `swebench` package's of that name.
const SHARED_WITH_SWE_BENCH: [&str; 13] = [
    "parse_log_ant",
    "parse_log_cargo",
    "parse_log_cucumber",
    "parse_log_doctest",
    "parse_log_googletest",
    "parse_log_gotest",
    "parse_log_jq",
    "parse_log_micropython_test",
    "parse_log_minitest",
    "parse_log_pytest",
    "parse_log_redis",
    "parse_log_rspec_transformed_json",
    "parse_log_ruby_unit",
];

#[derive(Deserialize)]
struct InstallConfig {
    #[serde(default)]
    install: Commands,
    #[serde(default)]
    test_cmd: Commands,
    log_parser: Option<String>,
}

pub struct SweRebench2;

impl Benchmark for SweRebench2 {
    fn dialect(&self) -> Dialect {
        Dialect(&RULES)
    }

    /// The first SWE-rebench has an `install_config` too, beside all of SWE-bench's columns.
    fn recognises(&self, row: &Row) -> bool {
        row.has("install_config") && !row.has("environment_setup_commit")
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance> {
        let config: InstallConfig = row.nested("install_config", "an object with test_cmd and log_parser")?;
        if config.test_cmd.0.is_empty() {
            return Err(row.error("its `install_config` has no `test_cmd`; give it the commands that run the tests"));
        }
        let mut instance = swe_bench::read_row(self.dialect(), id, row)?;
        let expected = &mut instance.expected;
        for name in expected.fail_to_pass.iter_mut().chain(&mut expected.pass_to_pass) {
            *name = RULES.convention.name(name).into_owned();
        }
        instance.image = columns::image(row, "image_name");
        instance.log_parser = config.log_parser.map(|name| name.trim().to_owned());
        if let Some(name) = &instance.log_parser
            && SHARED_WITH_SWE_BENCH.contains(&name.as_str())
        {
            let function = swe_bench::function(&instance, name);
            instance.own_parser = Some(Parser::of_program(function, RULES.convention));
        }
        let language = columns::keyword(row, "language")?;
        // Each command is on a line of its own, where a search for build tools finds it.
        let test_commands = format!("\n{}\n", config.test_cmd.0.join("\n"));
        instance.own_commands = Some(OwnCommands {
            build: Vec::new(),
            test: with_variable("commands", &test_commands, include_str!("shell/swe_rebench_2_test.sh")),
            installation: Some(Installation {
                suits_our_toolchain: matches!(language.as_deref(), None | Some("c" | "cpp" | "c++")),
                commands: config.install.0,
            }),
        });
        Ok(instance)
    }

    fn adopt(&self, _: Instance) -> Result<Instance, &'static str> {
        Err("has no `install_config` for swe-rebench-2 to follow")
    }

    fn write_row(&self, _: &Instance, _: &[Stage; 3], _: &mut Columns) {}

    fn checkout(&self, instance: &Instance) -> PathBuf {
        Path::new("/").join(last_part(&instance.repo))
    }

    fn needs_its_image(&self, instance: &Instance) -> bool {
        let can_be_installed = instance.installation().is_some_and(|it| it.suits_our_toolchain);
        instance.image.is_some() && !can_be_installed
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String {
        // The benchmark names an image that it builds locally after its instance.
        naming.applied_to(instance.image.as_ref().unwrap_or(&instance.id.to_lowercase()))
    }

    fn image_commands(&self, _: &Instance) -> ImageCommands {
        ImageCommands::Recipe
    }

    /// This also gives each tracked file a new time, as it does in a container, so that the tests rebuild everything.
    fn set_up(&self, _: &Instance) -> Option<SetUp> {
        Some(SetUp {
            script: "git reset --quiet --hard HEAD".into(),
            ..SetUp::default()
        })
    }

    fn start_of_unmarked_tests(&self, _: &[u8]) -> Option<usize> {
        Some(0)
    }
}
