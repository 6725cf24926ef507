//! Finding a recipe by trial: each build system, on each compiler, with the packages that its errors ask for.

mod frameworks;
mod guess;
mod needs;
mod systems;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use anyhow::Result;
pub use guess::Guess;

use super::project::count_passes;
use super::{Project, Trial, best_parser};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::benchmark::Dialect;
use crate::benchmark::Outcome;
use crate::grade::Choices;
use crate::recipe::Recipe;
use crate::rootfs::{self, Builder, Contents, Rootfs};
use crate::sandbox::ChosenLimits;
use crate::testlog::{self, Parser, TestStatus};

/// Packages are added at most this many times for one build system and compiler.
const MAX_ROUNDS: usize = 12;
/// Each look-up goes through every file of a Debian release, so one failure gets only so many.
const MAX_NEEDS_PER_ROUND: usize = 50;

pub struct Detector<'a> {
    builder: &'a Builder<'a>,
    project: &'a Project,
    limits: ChosenLimits,
    /// Each guess is written to this file, and its lock beside it.
    draft: &'a Path,
    /// The index of files to packages, for each Debian suite that was needed so far.
    contents: BTreeMap<String, Contents>,
}

/// How far a guess got, from worst to best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    DoesNotBuild,
    PassesNoTest,
    PassesByExitStatus,
    PassesNamedTests,
}

impl Progress {
    fn of(trial: &Trial) -> Self {
        if trial.verdict.outcome == Outcome::BuildFailed {
            Self::DoesNotBuild
        } else if trial.passes() == 0 {
            Self::PassesNoTest
        } else if trial.parser.is_exit_status() {
            Self::PassesByExitStatus
        } else {
            Self::PassesNamedTests
        }
    }
}

impl<'a> Detector<'a> {
    pub fn new(builder: &'a Builder<'a>, project: &'a Project, limits: ChosenLimits, draft: &'a Path) -> Self {
        Self {
            builder,
            project,
            limits,
            draft,
            contents: BTreeMap::new(),
        }
    }

    /// Returns the first guess under which named tests pass, or else the one that got furthest.
    pub fn detect(mut self) -> Result<(Guess, Trial)> {
        let mut toolchains = vec![rootfs::DEFAULT];
        toolchains.extend(rootfs::shipped_names().filter(|name| *name != rootfs::DEFAULT));
        let mut best: Option<(Guess, Trial)> = None;
        let framework = frameworks::used_in(&self.project.files)?;
        let paths = Vec::from_iter(self.project.files.list()?.into_iter().map(|file| file.path));
        for system in systems::of(self.project, &paths) {
            notice::say(format!("trying {}", system.name));
            for &rootfs in &toolchains {
                let mut guess = Guess {
                    system: system.clone(),
                    rootfs,
                    framework,
                    has_cases: framework.is_some(),
                    added_packages: BTreeMap::new(),
                };
                let trial = self.try_with_missing_packages(&mut guess)?;
                let mut trial = self.choose_parser(&mut guess, trial)?;
                choose_cases(&mut guess, &mut trial);
                let progress = Progress::of(&trial);
                if progress == Progress::PassesNamedTests {
                    return Ok((guess, trial));
                }
                let has_succeeded = trial.verdict.test_step.is_some_and(|step| step.exit_status == 0);
                if best.as_ref().is_none_or(|(_, best)| Progress::of(best) < progress) {
                    best = Some((guess, trial));
                }
                // Another compiler can help only where a command failed.
                if has_succeeded {
                    break;
                }
            }
        }
        best.ok_or_else(|| {
            bad_input!(
                "the commit has no meson.build, configure.ac, CMakeLists.txt or Makefile at its top; \
                 write a recipe by hand"
            )
        })
    }

    /// Tries `guess`, and tries it again for as long as its failures name packages to add.
    fn try_with_missing_packages(&mut self, guess: &mut Guess) -> Result<Trial> {
        let mut trial = self.try_out(guess)?;
        for _ in 0..MAX_ROUNDS {
            if !self.add_missing_packages(guess, &trial)? {
                break;
            }
            trial = self.try_out(guess)?;
        }
        Ok(trial)
    }

    /// Replaces the build system's usual parser if it named no passing test, and returns the trial with the new one.
    fn choose_parser(&self, guess: &mut Guess, mut trial: Trial) -> Result<Trial> {
        if trial.passes() > 0 && !trial.parser.is_exit_status() {
            return Ok(trial);
        }
        if let Some(output) = trial.test_output()
            && let Some(parser) = best_parser(output)
        {
            trial.verdict.tests = parser.parse(output, true, "").tests;
            guess.system.parser = parser.clone();
            trial.parser = parser;
        } else if trial.verdict.tests.is_empty() && guess.system.parser == Parser::builtin("automake") {
            // The project does not use automake's test harness, so `make check` has only its exit status.
            guess.system.parser = Parser::builtin("exit-status");
            if trial.test_output().is_some() {
                return self.try_out(guess);
            }
        }
        Ok(trial)
    }

    fn try_out(&self, guess: &Guess) -> Result<Trial> {
        fs_err::write(self.draft, guess.to_toml(self.project, ""))?;
        let choices = Choices::only(Recipe::load(self.draft)?, self.limits);
        let trial = self
            .project
            .try_out(self.builder, &choices, Dialect::of_collected_rows())?;
        if trial.verdict.outcome != Outcome::Resolved {
            notice::say(&trial.verdict.reason);
        }
        Ok(trial)
    }

    /// Adds the packages that provide what `trial` lacked, and returns whether there were any.
    fn add_missing_packages(&mut self, guess: &mut Guess, trial: &Trial) -> Result<bool> {
        let Some(output) = output_of_failed_command(guess, trial) else {
            return Ok(false);
        };
        let suite = Rootfs::load(guess.rootfs, Path::new(""))?.suite;
        let mut has_added = false;
        for need in needs::in_output(&output).into_iter().take(MAX_NEEDS_PER_ROUND) {
            let contents = match self.contents.entry(suite.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(Contents::fetch(&self.builder.archive, self.builder.store, &suite)?)
                }
            };
            let package = need.package(contents);
            tracing::debug!("the output asks for {need:?}, which {suite} has in {package:?}");
            if let Some(package) = package
                && !guess.has_package(package)
            {
                notice::say(format!("adding {package}, for {}", need.name));
                guess.added_packages.insert(package.to_owned(), need.name);
                has_added = true;
            }
        }
        Ok(has_added)
    }
}

/// Keeps the guess's cases only if they name passing tests that its parser does not.
fn choose_cases(guess: &mut Guess, trial: &mut Trial) {
    let Some(framework) = guess.framework else {
        return;
    };
    let parser = Parser::builtin(framework.parser);
    // Some harnesses keep no logs, and let the programs print for themselves.
    if count_passes(&trial.verdict.cases) == 0 {
        guess.system.print_logs = None;
        trial.verdict.cases = parser.parse(trial.test_output().unwrap_or_default(), true, "").tests;
    }
    guess.has_cases = count_passes(&trial.verdict.cases) > 0 && parser != guess.system.parser;
    if !guess.has_cases {
        trial.verdict.cases.clear();
    }
}

/// Returns what the build command or the test command printed, if it failed.
fn output_of_failed_command(guess: &Guess, trial: &Trial) -> Option<String> {
    let verdict = &trial.verdict;
    if verdict.outcome == Outcome::BuildFailed {
        // The log echoes each command, and the last one that was started is the one that failed.
        let log = testlog::plain_text(&trial.log);
        let echo_of = |command| log.rfind(&format!("+ {command}\n"));
        let start = guess.system.build.iter().filter_map(echo_of).max();
        return Some(log[start.unwrap_or(0)..].to_owned());
    }
    let has_failed_test = verdict.tests.values().any(|status| *status == TestStatus::Failed);
    if has_failed_test || verdict.outcome == Outcome::TestsFailed {
        return trial.test_output().map(testlog::plain_text);
    }
    None
}
