//! `proofbox recipe`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::flags::{BuildFlags, LimitFlags};
use super::validate::summary;
use super::{SOME_NOT_DONE, print};
use crate::author::detect::Detector;
use crate::author::{Project, Trial, best_parser};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::{one_line, replace_file};
use crate::dataset::{Dialect, Instance};
use crate::grade::{Choices, Outcome, regrade};
use crate::recipe::{self, Recipe, parser_name, parser_named};
use crate::store::Store;
use crate::testlog::{self, Parser, TestStatus};

const LARGEST_LOG: u64 = 256 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find how a project is built and tested, and write its recipe
    Init(Init),
    /// Build and test one commit with a recipe
    Check(Check),
    /// Preview the test names in a log, and warn of duplicates
    Parse(Parse),
    /// Print the JSON Schema of recipes
    Schema,
}

#[derive(clap::Args)]
struct TrialFlags {
    /// A folder of <owner>/<name> clones; nothing is then cloned
    #[arg(long, value_name = "DIR")]
    repos: Option<PathBuf>,
    /// The commit to build; uncommitted changes are left out
    #[arg(long, default_value = "HEAD", value_name = "REVISION")]
    commit: String,
    /// Save all that the build and the tests print
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    build: BuildFlags,
}

#[derive(clap::Args)]
pub struct Init {
    /// A clone, a folder of sources, or OWNER/NAME
    #[arg(default_value = ".")]
    project: String,
    #[arg(long, short, default_value = "recipe.toml", value_name = "FILE")]
    out_file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    trial: TrialFlags,
}

#[derive(clap::Args)]
pub struct Check {
    #[arg(default_value = "recipe.toml")]
    recipe: PathBuf,
    /// A clone, a folder of sources, or OWNER/NAME [default: with --repos the recipe's repository, else this folder]
    project: Option<String>,
    /// Whose variant of the recipe to try
    #[arg(long, value_enum, default_value = "swe-bench-c", ignore_case = true)]
    dialect: Dialect,
    #[command(flatten)]
    trial: TrialFlags,
}

#[derive(clap::Args)]
pub struct Parse {
    /// What a test command printed; - for standard input
    log: PathBuf,
    /// [default: the one that finds the most]
    #[arg(long, value_name = "NAME", conflicts_with = "recipe")]
    parser: Option<String>,
    /// Use this recipe's parser
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(store: &Store, command: Command) -> Result<u8> {
    match command {
        Command::Init(arguments) => init(store, arguments),
        Command::Check(arguments) => check(store, arguments),
        Command::Parse(arguments) => parse(arguments),
        Command::Schema => print(&recipe::json_schema()).map(|()| 0),
    }
}

fn check_folder_of(file: &Path) -> Result<()> {
    if file.is_dir() || !std::path::absolute(file)?.parent().is_some_and(Path::is_dir) {
        return Err(bad_input!(
            "{}: cannot be written; name a file in a folder that exists",
            file.display()
        ));
    }
    Ok(())
}

fn init(
    store: &Store,
    Init {
        project,
        out_file: output,
        force,
        trial: flags,
    }: Init,
) -> Result<u8> {
    if output.exists() && !force {
        return Err(bad_input!("{}: exists; give another -o, or --force", output.display()));
    }
    flags
        .log
        .iter()
        .chain([&output])
        .try_for_each(|file| check_folder_of(file))?;
    let project = Project::open(store, &project, flags.repos.clone(), &flags.commit)?;
    let (builder, folder) = (flags.build.builder(store, &[])?, store.temporary_directory()?);
    let draft = folder.path().join("recipe.toml");
    let (guess, trial) = Detector::new(&builder, &project, flags.limits.chosen(), &draft).detect()?;
    let outcome = if trial.passes() > 0 {
        summary(&trial.verdict)
    } else {
        format!("UNFINISHED: {}", trial.verdict.reason)
    };
    replace_file(
        &output,
        guess
            .text(&project, &format!("At {}: {outcome}.", &project.commit[..12]))
            .as_bytes(),
    )?;
    // This locks its packages beside it.
    let recipe = Recipe::load(&output)?;
    let settings = recipe.settings_for(&Instance::unlisted("", "", "", Dialect::SweBenchC));
    builder.build(&recipe.rootfs(&settings, None)?)?;
    notice::say(format!(
        "wrote {}, for {} on {}",
        output.display(),
        guess.system.name,
        guess.rootfs
    ));
    conclude(&trial, &flags)
}

fn check(
    store: &Store,
    Check {
        recipe,
        project,
        dialect,
        trial: flags,
    }: Check,
) -> Result<u8> {
    let recipe = Recipe::load(&recipe)?;
    flags.log.iter().try_for_each(|file| check_folder_of(file))?;
    let name = project
        .as_deref()
        .or(recipe.repo().filter(|_| flags.repos.is_some()))
        .unwrap_or(".");
    let project = Project::open(store, name, flags.repos.clone(), &flags.commit)?;
    let choices = Choices::only(recipe, flags.limits.chosen());
    conclude(
        &project.try_out(&flags.build.builder(store, &[])?, &choices, dialect)?,
        &flags,
    )
}

/// Tests that fail are no fault of a recipe's, as long as it builds and some pass.
fn conclude(trial: &Trial, flags: &TrialFlags) -> Result<u8> {
    let (verdict, duplicates) = (&trial.verdict, trial.duplicates());
    let works = trial.passes() > 0 && matches!(verdict.outcome, Outcome::Resolved | Outcome::TestsFailed);
    flags.log.iter().try_for_each(|file| fs_err::write(file, &trial.log))?;
    warn_of(&duplicates);
    if !works {
        let text = testlog::plain_text(&trial.log);
        let last = Vec::from_iter(text.lines().rev().take(20).map(|line| one_line(line, 200)));
        let last: String = last.iter().rev().map(|line| format!("\n  {line}")).collect();
        notice::say(format!(
            "the recipe does not work: {}\nIts log, which --log saves, ends:{last}",
            verdict.reason
        ));
    }
    let result = json!({
        "format": 1,
        "works": works,
        "reason": (verdict.outcome != Outcome::Resolved).then_some(&verdict.reason),
        "parser": trial.parser,
        "tests": verdict.tests,
        "cases": verdict.cases,
        "duplicates": duplicates,
    });
    print(&if flags.json {
        format!("{result}\n")
    } else {
        listing(&verdict.tests) + &summary(verdict) + "\n"
    })?;
    Ok(if works { 0 } else { SOME_NOT_DONE })
}

fn listing(tests: &BTreeMap<String, TestStatus>) -> String {
    let line = |(name, status): (&String, _)| {
        format!(
            "{:8} {}\n",
            json!(status).as_str().unwrap_or_default(),
            one_line(name, 300)
        )
    };
    tests.iter().map(line).collect()
}

fn warn_of(duplicates: &BTreeMap<String, usize>) {
    for (name, count) in duplicates.iter().take(20) {
        notice::say(format!(
            "warning: duplicate name: {count} tests are `{}`, and count as one",
            one_line(name, 200)
        ));
    }
    if duplicates.len() > 20 {
        notice::say(format!(
            "warning: {} more names are duplicates; --json lists them",
            duplicates.len() - 20
        ));
    }
}

fn read_log(path: &Path) -> Result<Vec<u8>> {
    let (name, mut log) = (path.display(), Vec::new());
    let source = if path == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        path
    };
    let read = std::fs::File::open(source).and_then(|file| file.take(LARGEST_LOG + 1).read_to_end(&mut log));
    read.map_err(|error| bad_input!("{name}: {error}; give what a test command printed"))?;
    match &log[..] {
        _ if log.len() as u64 > LARGEST_LOG => Err(bad_input!("{name}: is over 256M, the limit; give a part of it")),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(bad_input!("{name}: is UTF-16; save it as UTF-8")),
        [0xef, 0xbb, 0xbf, rest @ ..] => Ok(rest.to_vec()),
        _ => Ok(log),
    }
}

fn chosen_parser(arguments: &Parse) -> Result<Option<Parser>> {
    if let Some(path) = &arguments.recipe {
        let parser = Recipe::load(path)?
            .settings_for(&Instance::unlisted("", "", "", Dialect::SweBenchC))
            .parser;
        return parser
            .map(Some)
            .ok_or_else(|| bad_input!("{}: its [defaults] have no `parser`; add one", path.display()));
    }
    let Some(name) = &arguments.parser else { return Ok(None) };
    let known = || Vec::from_iter(Parser::all().map(|parser| parser.name())).join(", ");
    let parser = parser_named(&name.trim().to_ascii_lowercase());
    parser
        .map(Some)
        .ok_or_else(|| bad_input!("there is no parser {name:?}; give one of: {}", known()))
}

fn parse(arguments: Parse) -> Result<u8> {
    let (chosen, log) = (chosen_parser(&arguments)?, read_log(&arguments.log)?);
    if chosen.as_ref().is_some_and(Parser::is_exit_status) {
        return Err(bad_input!("exit-status reads no log; choose another parser"));
    }
    let output = regrade::between_markers(&log).map_or(&log[..], |tests| &log[tests]);
    let parser = chosen
        .or_else(|| best_parser(output))
        .unwrap_or(Parser::builtin("automake"));
    let (tests, duplicates) = (parser.parse(output, true, "").tests, parser.duplicates(output));
    warn_of(&duplicates);
    if tests.is_empty() {
        notice::say("found no test; try another --parser, or patterns of your own in a --recipe");
    }
    print(&match arguments.json {
        true => format!(
            "{}\n",
            json!({"format": 1, "parser": parser, "tests": tests, "duplicates": duplicates})
        ),
        false if tests.is_empty() => String::new(),
        false => listing(&tests) + &format!("{} tests, read by the parser {}\n", tests.len(), parser_name(&parser)),
    })?;
    Ok(if tests.is_empty() { SOME_NOT_DONE } else { 0 })
}
