//! Finding a recipe by trial: each build system, with the packages that its errors ask for, on each compiler.

mod guess;
mod needs;
mod systems;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use anyhow::Result;
pub use guess::Guess;

use super::{Project, Trial, best_parser};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::dataset::Dialect;
use crate::grade::{Choices, Outcome};
use crate::recipe::Recipe;
use crate::rootfs::{self, Builder, Contents, Rootfs};
use crate::sandbox::ChosenLimits;
use crate::testlog::{self, Parser, TestStatus};

/// Of adding packages, for one build system and compiler.
const MOST_ROUNDS: usize = 12;

pub struct Detector<'a> {
    builder: &'a Builder<'a>,
    project: &'a Project,
    limits: ChosenLimits,
    /// Where each guess is written, and locked.
    file: &'a Path,
    /// By suite.
    contents: BTreeMap<String, Contents>,
}

/// How far a guess got.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Merit {
    DoesNotBuild,
    PassesNoTest,
    HasOneStatus,
    NamesTests,
}

fn merit(trial: &Trial) -> Merit {
    match trial.passes() {
        _ if trial.verdict.outcome == Outcome::BuildFailed => Merit::DoesNotBuild,
        0 => Merit::PassesNoTest,
        _ if trial.parser.is_exit_status() => Merit::HasOneStatus,
        _ => Merit::NamesTests,
    }
}

impl<'a> Detector<'a> {
    pub fn new(builder: &'a Builder<'a>, project: &'a Project, limits: ChosenLimits, file: &'a Path) -> Self {
        Self {
            builder,
            project,
            limits,
            file,
            contents: BTreeMap::new(),
        }
    }

    /// The first guess that names tests, or else the one that got furthest.
    pub fn detect(mut self) -> Result<(Guess, Trial)> {
        let others = rootfs::shipped_names().filter(|name| *name != rootfs::DEFAULT);
        let compilers: Vec<&str> = [rootfs::DEFAULT].into_iter().chain(others).collect();
        let mut best: Option<(Guess, Trial)> = None;
        for system in systems::of(self.project, &self.project.files()?) {
            notice::say(format!("trying {}", system.name));
            for &rootfs in &compilers {
                let (guess, trial) = self.refine(Guess {
                    system: system.clone(),
                    rootfs,
                    added: BTreeMap::new(),
                })?;
                let (reached, is_silent) = (
                    merit(&trial),
                    trial.verdict.test_step.is_some_and(|it| it.exit_status == 0),
                );
                if reached == Merit::NamesTests {
                    return Ok((guess, trial));
                }
                if best.as_ref().is_none_or(|(_, best)| merit(best) < reached) {
                    best = Some((guess, trial));
                }
                // Another compiler can only mend what fails.
                if is_silent {
                    break;
                }
            }
        }
        best.ok_or_else(|| {
            bad_input!("the commit has no meson.build, configure.ac, CMakeLists.txt or Makefile at its top; write a recipe by hand")
        })
    }

    fn refine(&mut self, mut guess: Guess) -> Result<(Guess, Trial)> {
        let mut trial = self.try_out(&guess)?;
        for _ in 0..MOST_ROUNDS {
            if !self.add_packages(&mut guess, &trial)? {
                break;
            }
            trial = self.try_out(&guess)?;
        }
        let output = trial
            .test_output()
            .filter(|_| trial.passes() == 0 || trial.parser.is_exit_status());
        if let Some((parser, output)) = output.and_then(|output| Some((best_parser(output)?, output))) {
            trial.verdict.tests = parser.parse(output, true, "").tests;
            (guess.system.parser, trial.parser) = (parser.clone(), parser);
        } else if trial.verdict.tests.is_empty() && guess.system.parser == Parser::builtin("automake") {
            // Without automake's harness, `make check` is any make target.
            guess.system.parser = Parser::builtin("exit-status");
            trial = if output.is_some() { self.try_out(&guess)? } else { trial };
        }
        Ok((guess, trial))
    }

    fn try_out(&self, guess: &Guess) -> Result<Trial> {
        fs_err::write(self.file, guess.text(self.project, ""))?;
        let choices = Choices::only(Recipe::load(self.file)?, self.limits);
        let trial = self.project.try_out(self.builder, &choices, Dialect::SweBenchC)?;
        if trial.verdict.outcome != Outcome::Resolved {
            notice::say(&trial.verdict.reason);
        }
        Ok(trial)
    }

    /// Whether there were any to add.
    fn add_packages(&mut self, guess: &mut Guess, trial: &Trial) -> Result<bool> {
        let has_failure = trial.verdict.tests.values().any(|status| *status == TestStatus::Failed);
        let log = testlog::plain_text(&trial.log);
        // The build ends with the command that failed.
        let begun = guess
            .system
            .build
            .iter()
            .filter_map(|command| log.rfind(&format!("+ {command}\n")))
            .max();
        let output = match (trial.verdict.outcome, trial.test_output()) {
            (Outcome::BuildFailed, _) => log[begun.unwrap_or(0)..].to_owned(),
            (outcome, Some(tests)) if has_failure || outcome == Outcome::TestsFailed => testlog::plain_text(tests),
            _ => return Ok(false),
        };
        let (before, suite) = (guess.added.len(), Rootfs::load(guess.rootfs, Path::new(""))?.suite);
        for need in needs::in_output(&output).into_iter().take(50) {
            let contents = match self.contents.entry(suite.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(Contents::fetch(&self.builder.archive, self.builder.store, &suite)?)
                }
            };
            if let Some(package) = need.package(contents).filter(|package| !guess.has_package(package)) {
                notice::say(format!("adding {package}, for {}", need.name));
                guess.added.insert(package.to_owned(), need.name);
            }
        }
        Ok(guess.added.len() > before)
    }
}
