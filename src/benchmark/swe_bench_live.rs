//! SWE-bench-Live. A row holds its commands, and its parser as Python source.

use std::path::PathBuf;

use anyhow::Result;

use super::columns::{self, Commands, TEXT};
use super::definition::Benchmark;
use super::dialect::{ApplyMethod, Dialect, Rules, Skipped};
use super::image::{ImageCommands, ImageNaming};
use super::instance::{Instance, Stage};
use super::own_commands::{OwnCommands, with_variable};
use super::{python_source, swe_bench};
use crate::dataset::{Columns, Row};
use crate::testlog::{Convention, Function, Parser};

const APPLY_METHODS: &[ApplyMethod] = &[ApplyMethod::GitQuietly, ApplyMethod::HunksThatFit];

static RULES: Rules = Rules {
    name: "swe-bench-live",
    apply_methods: APPLY_METHODS,
    fuzzy_apply_methods: APPLY_METHODS,
    test_patch_options: "",
    tests_after_failed_build: true,
    ignores_image_user: true,
    convention: Convention::SweBenchLive,
    skipped_pass_to_pass: Skipped::IsLeftOut,
    missing_pass_to_pass: Skipped::IsLeftOut,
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

pub struct SweBenchLive;

impl Benchmark for SweBenchLive {
    fn dialect(&self) -> Dialect {
        Dialect(&RULES)
    }

    fn recognises(&self, row: &Row) -> bool {
        row.has("test_cmds")
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance> {
        let joined = |key| Commands::of(row, key).map(|commands| commands.0.join(" ; "));
        let rebuild = joined("rebuild_cmds")?;
        let tests = joined("test_cmds")?;
        let print = joined("print_cmds")?;
        if tests.is_empty() {
            return Err(row.error("its `test_cmds` is empty; give it the commands that run the tests"));
        }
        let mut instance = swe_bench::read_row(self.dialect(), id, row)?;
        instance.image = columns::image(row, "docker_image");
        instance.log_parser = None;
        instance.own_parser = parser(&instance, row)?;

        // Only what the last commands print is parsed.
        let test = if print.is_empty() {
            in_session(&tests, "")
        } else {
            let print = with_variable("print", &print, r#"in_session "$print""#);
            in_session(&tests, &format!(" > /dev/null\n{print}"))
        };
        let mut build = Vec::new();
        if !rebuild.is_empty() {
            build.push(in_session(&rebuild, ""));
        }
        instance.own_commands = Some(OwnCommands {
            build,
            test,
            installation: None,
        });
        Ok(instance)
    }

    fn adopt(&self, _: Instance) -> Result<Instance, &'static str> {
        Err("has no `test_cmds` for swe-bench-live to run")
    }

    fn write_row(&self, _: &Instance, _: &[Stage; 3], _: &mut Columns) {}

    fn checkout(&self, _: &Instance) -> PathBuf {
        swe_bench::CHECKOUT.into()
    }

    fn may_nest_its_checkout(&self) -> bool {
        true
    }

    fn needs_its_image(&self, _: &Instance) -> bool {
        true
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String {
        swe_bench::image_name(instance, naming, Some("starryzhang"))
    }

    fn image_commands(&self, _: &Instance) -> ImageCommands {
        ImageCommands::Recipe
    }

    fn start_of_unmarked_tests(&self, _: &[u8]) -> Option<usize> {
        Some(0)
    }
}

/// Returns shell text that runs `commands` in the benchmark's session, and goes on with `rest` on the same line.
fn in_session(commands: &str, rest: &str) -> String {
    let function = include_str!("shell/swe_bench_live_session.sh");
    with_variable(
        "commands",
        commands,
        &format!("{function}in_session \"$commands\"{rest}"),
    )
}

fn parser(instance: &Instance, row: &Row) -> Result<Option<Parser>> {
    let key = if row.has("log_parser") { "log_parser" } else { "parser" };
    let text = row.optional::<String>(key, TEXT)?.unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(None);
    }
    if text.trim().eq_ignore_ascii_case("pytest") {
        let function = swe_bench::function(instance, "parse_log_pytest");
        return Ok(Some(Parser::of_program(function, Convention::SweBenchLivePytest)));
    }
    let function = Function::Source {
        names: vec!["parser".into()],
        source: python_source::of_text(format!("the row's {key}"), &text),
    };
    Ok(Some(Parser::of_program(function, RULES.convention)))
}
