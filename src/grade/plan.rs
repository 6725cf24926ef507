//! How one instance will be graded, settled from its row, its recipe and the user's choices before any work starts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::image::{self, Images, OnImage};
use super::script;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::dataset::{Dialect, Instance, diff};
use crate::recipe::{Cases, Compilers, Recipe, Settings, parser_named};
use crate::rootfs::{self, Rootfs};
use crate::sandbox::{ChosenLimits, Limits};
use crate::source::{self, Repos};
use crate::store::Store;
use crate::testlog::Parser;

/// Enough for the benchmarks' own `make -j8`. With every core of a large node, `make -j$(nproc)` would exhaust its memory.
const MOST_CORES: usize = 8;

/// Departures from the benchmark's own way that the user has chosen, for speed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Trades {
    pub fail_fast: bool,
    pub no_lto: bool,
}

pub struct Choices {
    /// In order of preference.
    pub recipes: Vec<Recipe>,
    pub rootfs: Option<Rootfs>,
    pub images: Images,
    pub limits: ChosenLimits,
    pub trades: Trades,
    pub is_strict: bool,
    pub is_fuzzy: bool,
}

impl Choices {
    pub fn only(recipe: Recipe, limits: ChosenLimits) -> Self {
        Self {
            recipes: vec![recipe],
            rootfs: None,
            images: Images::default(),
            limits,
            trades: Trades::default(),
            is_strict: false,
            is_fuzzy: false,
        }
    }
}

#[derive(Clone, Serialize)]
pub enum Steps {
    /// The row's own script, which applies the test patch, builds and tests.
    Script(String),
    Commands {
        build: Vec<String>,
        test: String,
    },
}

#[derive(Clone)]
pub struct Plan<'a> {
    pub instance: &'a Instance,
    /// The instance's image, if it is graded on one.
    pub rootfs: Rootfs,
    pub(super) image: Option<OnImage>,
    /// Where the benchmark keeps the checkout. Some logs are parsed by this path.
    pub directory: PathBuf,
    pub(super) submodules: Option<Vec<glob::Pattern>>,
    pub steps: Steps,
    /// Commands that compile what the test step would, without running it.
    pub test_build: Vec<String>,
    /// With `--fail-fast`, a command that runs only the test patch's tests, before all of them.
    pub test_first: Option<String>,
    pub trades: Trades,
    pub is_strict: bool,
    /// `patch` gets a turn even where the dialect gives it none.
    pub is_fuzzy: bool,
    /// The steps go on after a failed build command, as in a script of SWE-bench's.
    pub runs_on: bool,
    /// Files that run and judge the tests.
    pub test_runner: Vec<glob::Pattern>,
    pub compiler: Compilers,
    pub recipe_origin: Option<String>,
    pub parser: Parser,
    pub cases: Option<Cases>,
    pub suite: String,
    pub limits: Limits,
    pub uses_ports: bool,
    pub is_timing_sensitive: bool,
    pub test_files: Vec<OsString>,
    /// Of the recipe, or of the row's script if there is none.
    pub recipe: Digest,
    /// Of everything else in the row and the recipe that a verdict depends on.
    pub identity: Digest,
}

impl<'a> Plan<'a> {
    /// The outer error is a fault in the user's files; the inner says why this one row cannot be graded.
    pub fn new(instance: &'a Instance, choices: &Choices) -> Result<Result<Self, String>> {
        let recipe = choices.recipes.iter().find(|recipe| recipe.covers(&instance.repo));
        let settings = recipe.map(|recipe| recipe.settings_for(instance)).unwrap_or_default();
        let is_undescribed = recipe.is_none() && choices.rootfs.is_none();
        let wants_an_image = choices.images.always || (is_undescribed && Images::are_the_default_for(instance));
        let (steps, parser) = match steps_and_parser(instance, recipe, &settings, wants_an_image) {
            Ok(found) => found,
            Err(why) => return Ok(Err(why)),
        };
        if instance.expected.is_by_case && settings.cases.is_none() {
            return Ok(Err(
                "its unit is the case, and its recipe has no `cases`; give a --recipe that has".into(),
            ));
        }
        let (rootfs, image) = match (recipe, &choices.rootfs) {
            _ if wants_an_image => match choices.images.of(instance, &settings) {
                Ok((rootfs, image)) => (rootfs, Some(image)),
                Err(why) => return Ok(Err(why)),
            },
            (Some(recipe), chosen) => (recipe.rootfs(&settings, chosen.as_ref())?, None),
            (None, Some(chosen)) => (chosen.clone(), None),
            (None, None) => (Rootfs::load(rootfs::DEFAULT, Path::new(""))?, None),
        };
        let directory = match instance.dialect {
            Dialect::MultiSweBench => Path::new("/home").join(instance.repo.rsplit('/').next().unwrap_or_default()),
            _ => "/testbed".into(),
        };
        let defaults = image.map_or_else(Limits::default, image::usual_limits);
        let limits = choices.limits.over(Limits {
            timeout: settings
                .timeout
                .map_or(defaults.timeout, |seconds| seconds.get().into()),
            memory: settings.memory.map_or(defaults.memory, |size| size.0),
            cpus: defaults.cpus.min(MOST_CORES),
            ..defaults
        });
        let compiler = if image.is_some() {
            Compilers::default()
        } else {
            settings.compilers(&rootfs)
        };
        // The wrappers would take the place of an image's own compiler.
        let trades = Trades {
            no_lto: choices.trades.no_lto && image.is_none(),
            ..choices.trades
        };
        let mut test_runner = settings.test_runner.unwrap_or_default();
        test_runner.extend(parser.is_for_python().then(image::python_runners).into_iter().flatten());
        let runs_on = instance.dialect == Dialect::SweBench4 && recipe.is_some_and(|recipe| !recipe.is_the_users());
        let suite = settings.test_name.unwrap_or_else(|| instance.version.clone());
        let identity = Digest::of_json(&(
            instance.dialect,
            &instance.test_patch,
            &instance.expected,
            &steps,
            &parser,
            &suite,
            trades,
            choices.is_strict,
            choices.is_fuzzy,
            runs_on,
        ));
        Ok(Ok(Self {
            // With no sources to tell it, the place of the checkout counts too.
            identity: if image.is_some() {
                Digest::of_json(&("image", identity, &directory))
            } else {
                identity
            },
            is_strict: choices.is_strict,
            is_fuzzy: choices.is_fuzzy,
            cases: settings.cases,
            submodules: settings.submodules,
            recipe_origin: recipe.map(|recipe| recipe.origin.clone()),
            recipe: recipe.map_or_else(|| Digest::of_json(&steps), |recipe| recipe.digest),
            test_build: settings.test_build.unwrap_or_default(),
            test_first: settings.test_first.filter(|_| choices.trades.fail_fast),
            is_timing_sensitive: settings.timing_sensitive.unwrap_or(false),
            uses_ports: settings.uses_ports.unwrap_or(true),
            test_files: diff::touched_files(&instance.test_patch).into_iter().collect(),
            instance,
            rootfs,
            image,
            trades,
            test_runner,
            directory,
            steps,
            parser,
            suite,
            limits,
            runs_on,
            compiler,
        }))
    }

    /// Then `rootfs` is the image, which has the checkout at `directory`. There are no sources to fetch or to store.
    pub fn is_on_an_image(&self) -> bool {
        self.image.is_some()
    }

    /// Whether the image's own script is run, which applies the patches itself.
    pub fn carries_scripts(&self) -> bool {
        self.image.is_some_and(|image| image.carries_scripts)
    }

    pub(super) fn script_applies_the_tests(&self) -> bool {
        matches!(&self.steps, Steps::Script(script) if script::applies_a_patch(script))
    }

    /// Not for a plan that is on an image.
    pub fn sources(&self) -> source::Wanted<'_> {
        let Instance {
            repo,
            base_commit: commit,
            ..
        } = self.instance;
        source::Wanted {
            repo,
            commit,
            directory: &self.directory,
            submodules: self.submodules.as_deref(),
        }
    }

    pub fn check_sources(&self, store: &Store, repos: &Repos) -> Result<()> {
        if self.is_on_an_image() {
            return Ok(());
        }
        source::check(store, repos, self.sources()).map_err(|error| bad_input!("{}: {error:#}", self.instance.place))
    }

    /// The same with make told to run `jobs` at once, unless the build is parallel already or has no make in sight.
    pub fn in_parallel(&self, jobs: usize) -> Option<Self> {
        let hurried = |text: &String| format!("export MAKEFLAGS=-j{jobs}; {}", text.replace(" -j1 ", " "));
        let (text, steps) = match &self.steps {
            Steps::Script(script) => (script.clone(), Steps::Script(hurried(script))),
            Steps::Commands { build, test } => (
                build.join("\n"),
                Steps::Commands {
                    build: build.iter().map(hurried).collect(),
                    test: test.clone(),
                },
            ),
        };
        let is_serial = text
            .split_whitespace()
            .all(|word| word == "-j1" || !word.starts_with("-j"));
        (is_serial && text.contains("make")).then(|| Self { steps, ..self.clone() })
    }

    pub(super) fn without_cases(&self) -> Self {
        Self {
            cases: None,
            ..self.clone()
        }
    }

    /// The commands as one script, for the logs.
    pub fn as_script(&self) -> String {
        match &self.steps {
            Steps::Script(script) => script.clone(),
            Steps::Commands { build, test } => {
                let files: Vec<String> = self
                    .test_files
                    .iter()
                    .map(|file| crate::base::text::shell_quote(&file.to_string_lossy()))
                    .collect();
                let or_else = if self.runs_on { "" } else { " || exit" };
                let steps: String = build
                    .iter()
                    .chain([test])
                    .map(|step| format!("(\n{step}\n){or_else}\n"))
                    .collect();
                format!(
                    "#!/bin/bash\nset -o pipefail\ncd {}\nset -- {}\n{steps}",
                    self.directory.display(),
                    files.join(" ")
                )
            }
        }
    }
}

fn steps_and_parser(
    instance: &Instance,
    recipe: Option<&Recipe>,
    settings: &Settings,
    is_on_an_image: bool,
) -> Result<(Steps, Parser), String> {
    if let Some(script) = &instance.eval_script {
        let parser = match instance.log_parser.as_deref() {
            Some(name) => parser_named(name).or(settings
                .parser
                .clone()
                .filter(|_| recipe.is_some_and(Recipe::is_the_users))),
            None => settings.parser.clone(),
        };
        let name = instance.log_parser.as_deref().unwrap_or_default();
        let parser =
            parser.ok_or_else(|| format!("its log_parser {name:?} is unknown; name a `parser` in a --recipe"))?;
        return script::checked(script).map(|script| (Steps::Script(script), parser));
    }
    if let Some(found) = is_on_an_image
        .then(|| image::steps_and_parser(instance, recipe, settings))
        .flatten()
    {
        return found;
    }
    let recipe = recipe.ok_or_else(|| {
        let or_else = if image::would_do_for(instance) {
            ", or grade it on its image with --images"
        } else {
            ""
        };
        let repo = &instance.repo;
        format!("there is no recipe for {repo} and the row has no eval_script; give one with --recipe{or_else}")
    })?;
    let lacks = |what| {
        let pull = instance
            .pull_number
            .map(|number| format!(", pull request {number}"))
            .unwrap_or_default();
        format!(
            "{} has no `{what}` for version {:?}{pull}; give a --recipe that has",
            recipe.origin, instance.version
        )
    };
    let test = settings.test.clone().ok_or_else(|| lacks("test"))?;
    Ok((
        Steps::Commands {
            build: settings.build.clone().unwrap_or_default(),
            test,
        },
        settings.parser.clone().ok_or_else(|| lacks("parser"))?,
    ))
}
