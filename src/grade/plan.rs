//! How one instance will be graded. It is settled from its row, its recipe and the user's choices before any work starts.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::benchmark::{Dataset, Instance};
use crate::environment::{self, Choice, Environment, EnvironmentOptions, Procedure, SpeedOptions};
use crate::recipe::{Compilers, Recipe};
use crate::rootfs::Rootfs;
use crate::sandbox::{ChosenLimits, Limits};
use crate::source::{self, Repos};
use crate::store::Store;
use crate::verdict::{Judge, Verdict};

/// This is enough for the benchmarks' own `make -j8`. With all cores of a large node, `make -j$(nproc)` would run out of memory.
const MAX_CORES: usize = 8;

#[derive(Default)]
pub struct Choices {
    /// The first recipe that covers a row's repository is used for it.
    pub recipes: Vec<Recipe>,
    /// The recipes of single rows, by their ids. These go before all others.
    pub recipes_of_rows: HashMap<String, Arc<Recipe>>,
    pub environment: EnvironmentOptions,
    pub limits: ChosenLimits,
    pub speed: SpeedOptions,
    pub is_strict: bool,
    pub is_fuzzy: bool,
    pub no_reference: bool,
}

impl Choices {
    pub fn only(recipe: Recipe, limits: ChosenLimits) -> Self {
        Self {
            recipes: vec![recipe],
            limits,
            ..Self::default()
        }
    }

    /// Has each row of `dataset` that carries a recipe graded by that. Another recipe of the user's is refused.
    pub fn follow_carried_recipes(&mut self, dataset: &Dataset) -> Result<()> {
        let mut loaded = HashMap::new();
        for instance in &dataset.instances {
            let Some(carried) = dataset.recipe_of(instance) else {
                continue;
            };
            let recipe = match loaded.entry(carried) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(Arc::new(Recipe::from_carried(carried, &instance.place, &self.recipes)?))
                }
            };
            if let Some(own) = self.recipe_for(instance).filter(|own| own.is_the_users()) {
                recipe.check_same_as(own, instance)?;
            }
            recipe.check_usable(instance, self.environment.rootfs.is_some())?;
            self.recipes_of_rows.insert(instance.id.clone(), recipe.clone());
        }
        Ok(())
    }

    pub fn recipe_for(&self, instance: &Instance) -> Option<&Recipe> {
        if let Some(recipe) = self.recipes_of_rows.get(&instance.id) {
            return Some(recipe);
        }
        // The lists of a row with commands of its own come from those commands, and would not fit a shipped recipe's.
        let may_serve = |recipe: &&Recipe| recipe.is_the_users() || instance.own_commands.is_none();
        self.recipes
            .iter()
            .filter(may_serve)
            .find(|recipe| recipe.covers(&instance.repo))
    }
}

#[derive(Clone)]
pub struct Plan<'a> {
    pub instance: &'a Instance,
    pub procedure: Procedure<'a>,
    pub environment: Arc<dyn Environment>,
    pub rootfs: Rootfs,
    pub(super) must_be_imported: bool,
    submodules: Option<Vec<glob::Pattern>>,
    pub limits: Limits,
    pub is_strict: bool,
    pub uses_ports: bool,
    pub is_timing_sensitive: bool,
    pub compiler: Compilers,
    pub recipe_origin: Option<String>,
    /// The digest of the recipe, or of the row's script if there is no recipe.
    pub recipe: Digest,
}

impl<'a> Plan<'a> {
    /// The outer error is a fault in the user's files. The inner one says why this one row cannot be graded.
    pub fn new(instance: &'a Instance, choices: &Choices) -> Result<Result<Self, String>> {
        let recipe = choices.recipe_for(instance);
        let settings = recipe.map(|recipe| recipe.settings_for(instance)).unwrap_or_default();
        let Choice {
            environment,
            rootfs,
            must_be_imported,
            steps,
            parser,
        } = match environment::choose(instance, recipe, &settings, &choices.environment)? {
            Ok(choice) => choice,
            Err(why) => return Ok(Err(why)),
        };
        if instance.expected.is_by_case && settings.cases.is_none() {
            let why =
                "it lists single test cases, and its recipe has no `cases` to report them; give a --recipe that has";
            return Ok(Err(why.into()));
        }

        let mut limits = environment.default_limits();
        limits.cpus = limits.cpus.min(MAX_CORES);
        if let Some(seconds) = settings.timeout {
            limits.timeout = seconds.get().into();
        }
        if let Some(size) = settings.memory {
            limits.memory = size.0;
        }

        let mut compiler = Compilers::default();
        let mut procedure = Procedure::new(instance, steps, parser);
        procedure.speed.fail_fast = choices.speed.fail_fast;
        if environment.properties().is_plain_toolchain {
            compiler = settings.compilers(&rootfs);
            procedure.speed.no_lto = choices.speed.no_lto;
            let unwanted = settings.without_programs.iter().flatten();
            procedure.without_programs = unwanted.map(glob::Pattern::to_string).collect();
        }
        let is_always_root = instance.rules().ignores_image_user && !environment.properties().is_plain_toolchain;
        procedure.user = settings.user.or(is_always_root.then(|| "root".into()));
        if choices.is_fuzzy {
            procedure.apply_methods = instance.rules().fuzzy_apply_methods;
        }
        // Only a reference run can show that some tests pass by themselves, and that the suite still does afterwards.
        if choices.speed.fail_fast && !choices.no_reference && instance.fix().is_some() {
            procedure.test_first = settings
                .test_first
                .or_else(|| environment::deciding_tests_first(&procedure));
        }
        if let Some(name) = settings.test_name {
            procedure.suite = name;
        }
        // A shipped recipe stands for the benchmark's own script. The user's recipe means what it says.
        let follows_the_benchmark = recipe.map_or(instance.own_commands.is_some(), |recipe| !recipe.is_the_users());
        procedure.keep_going = instance.rules().tests_after_failed_build && follows_the_benchmark;
        if let Some(recipe) = recipe {
            procedure.test_layout.paths = recipe.test_paths.clone();
        }
        procedure.test_layout.runners = settings.test_runner.unwrap_or_default();
        procedure.test_build = settings.test_build.unwrap_or_default();
        procedure.cases = settings.cases;

        Ok(Ok(Self {
            instance,
            recipe: recipe.map_or_else(|| Digest::of_json(&procedure.steps), |recipe| recipe.digest),
            recipe_origin: recipe.map(|recipe| recipe.origin.clone()),
            procedure,
            environment,
            rootfs,
            must_be_imported,
            submodules: settings.submodules,
            limits: choices.limits.over(limits),
            is_strict: choices.is_strict,
            uses_ports: settings.uses_ports.unwrap_or(true),
            is_timing_sensitive: settings.timing_sensitive.unwrap_or(false),
            compiler,
        }))
    }

    /// Returns the sources that the checkout is made from, unless the root filesystem brings the checkout.
    pub fn sources(&self) -> Option<source::Wanted<'_>> {
        let wanted = source::Wanted {
            repo: &self.instance.repo,
            commit: &self.instance.base_commit,
            directory: &self.procedure.directory,
            submodules: self.submodules.as_deref(),
        };
        self.environment.properties().needs_sources.then_some(wanted)
    }

    /// Returns the image that brings the checkout, if one does. A toolchain that rests on an image does not count.
    pub fn own_image(&self) -> Option<&Rootfs> {
        match self.sources() {
            Some(_) => None,
            None => Some(&self.rootfs),
        }
    }

    pub fn check_sources(&self, store: &Store, repos: &Repos) -> Result<()> {
        let Some(sources) = self.sources() else {
            return Ok(());
        };
        source::check(store, repos, sources).map_err(|error| bad_input!("{}: {error:#}", self.instance.place))
    }

    pub fn judge(&self) -> Judge<'_> {
        Judge {
            procedure: &self.procedure,
            limits: &self.limits,
        }
    }

    /// Notes in `verdict` the choices that it was reached under.
    pub fn label(&self, verdict: &mut Verdict) {
        verdict.speed = self.procedure.speed;
        verdict.is_strict = self.is_strict;
        verdict.compiler = self.compiler.clone();
    }

    /// Returns the limits for work on the base alone. A tight limit that is meant for candidates must not cut that short.
    pub(super) fn limits_for_the_base(&self) -> Limits {
        /// Tracing slows a build down.
        const TIME_ALLOWANCE: f64 = 3.0;

        let usual = Limits::default();
        Limits {
            timeout: self.limits.timeout.max(usual.timeout) * TIME_ALLOWANCE,
            memory: self.limits.memory,
            cpus: self.limits.cpus,
            disk: self.limits.disk.max(usual.disk),
            ..usual
        }
    }
}
