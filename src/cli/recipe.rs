//! `proofbox recipe`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::deferred::Deferred;
use super::exit_status::SOME_NOT_DONE;
use super::flags::{BuildFlags, LimitFlags};
use super::stdout::print;
use super::validate::summary;
use crate::author::detect::Detector;
use crate::author::{Project, Trial, best_parser};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::{decoder, one_line, replace_file};
use crate::benchmark::Outcome;
use crate::benchmark::{Dialect, Instance};
use crate::grade::Choices;
use crate::recipe::{self, Recipe, Settings};
use crate::store::Store;
use crate::testlog::{self, Parser, TestStatus};
use crate::verdict::regrade;

const MAX_LOG_SIZE: u64 = 256 << 20;
const MAX_DUPLICATES_SHOWN: usize = 20;
/// This many lines of a failed trial's log are shown.
const TAIL_LINES: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find how a project is built and tested, and write its recipe
    ///
    /// It builds and tests one commit until a guess works. The recipe's lock is written beside it.
    Init(Deferred<Init>),
    /// Build and test one commit with a recipe, and list the tests
    Check(Deferred<Check>),
    /// List the tests that a parser finds in a log, and warn of duplicate names
    Parse(Parse),
    /// Print the JSON Schema of recipes, for an editor
    Schema,
}

#[derive(clap::Args)]
struct TrialFlags {
    /// Take the clone from this folder, at OWNER/NAME, and clone nothing
    #[arg(long, value_name = "DIR")]
    repos: Option<PathBuf>,
    /// Build this commit, without any uncommitted changes
    #[arg(long, default_value = "HEAD", value_name = "REVISION")]
    commit: String,
    /// Save all that the build and the tests print in this file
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
    /// Examine this clone, folder of sources or OWNER/NAME
    #[arg(default_value = ".")]
    project: String,
    /// Write the recipe to this file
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
    /// Try this recipe
    #[arg(default_value = "recipe.toml")]
    recipe: PathBuf,
    /// Build this clone, folder of sources or OWNER/NAME [default: the current directory; with --repos, the recipe's
    /// repository]
    project: Option<String>,
    /// Try the recipe's variant for this benchmark
    #[arg(long, value_enum, default_value = "swe-bench-c", ignore_case = true)]
    dialect: Dialect,
    #[command(flatten)]
    trial: TrialFlags,
}

#[derive(clap::Args)]
pub struct Parse {
    /// Read a test command's output from this file, or from standard input for -
    ///
    /// It may hold up to 256M.
    log: PathBuf,
    /// Use this parser [default: the one that finds the most tests]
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
        Command::Init(arguments) => init(store, arguments.into_inner()),
        Command::Check(arguments) => check(store, arguments.into_inner()),
        Command::Parse(arguments) => parse(arguments),
        Command::Schema => print(&recipe::json_schema()).map(|()| 0),
    }
}

/// Fails if `file` could not be written, so that the user learns of it before a long build.
fn check_writable(file: &Path) -> Result<()> {
    if file.is_dir() || !std::path::absolute(file)?.parent().is_some_and(Path::is_dir) {
        return Err(bad_input!(
            "{}: cannot be written; name a file in a folder that exists",
            file.display()
        ));
    }
    Ok(())
}

impl TrialFlags {
    fn open_project(&self, store: &Store, name: &str) -> Result<Project> {
        if let Some(log) = &self.log {
            check_writable(log)?;
        }
        Project::open(store, name, self.repos.clone(), &self.commit)
    }
}

/// Returns the settings that `recipe` gives a row which none of its variants is for.
fn default_settings(recipe: &Recipe) -> Settings {
    recipe.settings_for(&Instance::unlisted("", "", "", Dialect::of_collected_rows()))
}

fn init(store: &Store, arguments: Init) -> Result<u8> {
    let out_file = &arguments.out_file;
    let flags = &arguments.trial;
    if out_file.exists() && !arguments.force {
        return Err(bad_input!(
            "{}: exists; give another -o, or --force",
            out_file.display()
        ));
    }
    check_writable(out_file)?;
    let project = flags.open_project(store, &arguments.project)?;
    let builder = flags.build.builder(store, &[])?;
    let folder = store.temporary_directory()?;
    let draft = folder.path().join("recipe.toml");
    let (guess, trial) = Detector::new(&builder, &project, flags.limits.chosen(), &draft).detect()?;

    let outcome = if trial.passes() > 0 {
        summary(&trial.verdict)
    } else {
        format!("UNFINISHED: {}", trial.verdict.reason)
    };
    let comment = format!("At {}: {outcome}.", &project.commit[..12]);
    replace_file(out_file, guess.to_toml(&project, &comment).as_bytes())?;
    // Building the recipe's rootfs writes the lock file beside it.
    let recipe = Recipe::load(out_file)?;
    builder.build(&recipe.rootfs(&default_settings(&recipe), None)?)?;
    notice::say(format!(
        "wrote {}, for {} on {}",
        out_file.display(),
        guess.system.name,
        guess.rootfs
    ));
    report_trial(&trial, flags)
}

fn check(store: &Store, arguments: Check) -> Result<u8> {
    let flags = &arguments.trial;
    let recipe = Recipe::load(&arguments.recipe)?;
    let name = match &arguments.project {
        Some(name) => name,
        None if flags.repos.is_some() => recipe.repo().unwrap_or("."),
        None => ".",
    };
    let project = flags.open_project(store, name)?;
    let builder = flags.build.builder(store, &[])?;
    let choices = Choices::only(recipe, flags.limits.chosen());
    let trial = project.try_out(&builder, &choices, arguments.dialect)?;
    report_trial(&trial, flags)
}

/// Prints the tests of `trial`, and returns the exit status.
fn report_trial(trial: &Trial, flags: &TrialFlags) -> Result<u8> {
    let verdict = &trial.verdict;
    if let Some(file) = &flags.log {
        fs_err::write(file, &trial.log)?;
    }
    let duplicates = trial.duplicates();
    warn_of_duplicates(&duplicates);
    // Failing tests are not the recipe's fault, as long as the project builds and some tests pass.
    let works = trial.passes() > 0 && matches!(verdict.outcome, Outcome::Resolved | Outcome::TestsFailed);
    if !works {
        notice::say(format!(
            "the recipe does not work: {}\nIts log, which --log saves, ends:{}",
            verdict.reason,
            indented_tail(&trial.log)
        ));
    }
    if flags.json {
        let result = json!({
            "format": 1,
            "works": works,
            "reason": if verdict.outcome == Outcome::Resolved { None } else { Some(&verdict.reason) },
            "parser": trial.parser,
            "tests": verdict.tests,
            "cases": verdict.cases,
            "duplicates": duplicates,
        });
        print(&format!("{result}\n"))?;
    } else {
        print(&format!("{}{}\n", list_tests(&verdict.tests), summary(verdict)))?;
        if !verdict.cases.is_empty() {
            print(&format!(
                "the tests hold {} cases, which --json lists\n",
                verdict.cases.len()
            ))?;
        }
    }
    Ok(if works { 0 } else { SOME_NOT_DONE })
}

/// Returns the last lines of `log`, each after a newline and an indent.
fn indented_tail(log: &[u8]) -> String {
    let text = testlog::plain_text(log);
    let lines: Vec<&str> = text.lines().collect();
    let tail = &lines[lines.len().saturating_sub(TAIL_LINES)..];
    tail.iter().map(|line| format!("\n  {}", one_line(line, 200))).collect()
}

fn list_tests(tests: &BTreeMap<String, TestStatus>) -> String {
    let mut text = String::new();
    for (name, status) in tests {
        let status = json!(status);
        text += &format!("{:8} {}\n", status.as_str().unwrap_or_default(), one_line(name, 300));
    }
    text
}

fn warn_of_duplicates(duplicates: &BTreeMap<String, usize>) {
    for (name, count) in duplicates.iter().take(MAX_DUPLICATES_SHOWN) {
        notice::say(format!(
            "warning: duplicate name: {count} tests are `{}`, and count as one",
            one_line(name, 200)
        ));
    }
    let more = duplicates.len().saturating_sub(MAX_DUPLICATES_SHOWN);
    if more > 0 {
        notice::say(format!("warning: {more} more names are duplicates; --json lists them"));
    }
}

fn read_log(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let source = if path == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        path
    };
    let mut log = Vec::new();
    std::fs::File::open(source)
        .and_then(|file| decoder(file).take(MAX_LOG_SIZE + 1).read_to_end(&mut log))
        .map_err(|error| bad_input!("{name}: {error}; give what a test command printed"))?;
    if log.len() as u64 > MAX_LOG_SIZE {
        return Err(bad_input!("{name}: is over 256M, the limit; give a part of it"));
    }
    Ok(log)
}

/// Returns the parser that `--recipe` or `--parser` names, if either is given.
fn chosen_parser(arguments: &Parse) -> Result<Option<Parser>> {
    if let Some(path) = &arguments.recipe {
        return match default_settings(&Recipe::load(path)?).parser {
            Some(parser) => Ok(Some(parser)),
            None => Err(bad_input!(
                "{}: its [defaults] have no `parser`; add one",
                path.display()
            )),
        };
    }
    let Some(name) = &arguments.parser else {
        return Ok(None);
    };
    let Some(parser) = Parser::named(&name.trim().to_ascii_lowercase()) else {
        let known = Vec::from_iter(Parser::all().map(|parser| parser.name())).join(", ");
        return Err(bad_input!("there is no parser {name:?}; give one of: {known}"));
    };
    Ok(Some(parser))
}

fn parse(arguments: Parse) -> Result<u8> {
    let chosen = chosen_parser(&arguments)?;
    if chosen.as_ref().is_some_and(Parser::is_exit_status) {
        return Err(bad_input!("exit-status reads no log; choose another parser"));
    }
    let log = read_log(&arguments.log)?;
    let output = regrade::between_markers(&log).map_or(&log[..], |tests| &log[tests]);
    let parser = chosen
        .or_else(|| best_parser(output))
        .unwrap_or(Parser::builtin("automake"));
    let tests = parser.parse(output, true, "").tests;
    let duplicates = parser.duplicates(output);
    warn_of_duplicates(&duplicates);
    if tests.is_empty() {
        notice::say("found no test; try another --parser, or patterns of your own in a --recipe");
    }
    if arguments.json {
        let result = json!({"format": 1, "parser": parser, "tests": tests, "duplicates": duplicates});
        print(&format!("{result}\n"))?;
    } else if !tests.is_empty() {
        let total = format!("{} tests, read by the parser {}", tests.len(), parser.name());
        print(&format!("{}{total}\n", list_tests(&tests)))?;
    }
    Ok(if tests.is_empty() { SOME_NOT_DONE } else { 0 })
}
