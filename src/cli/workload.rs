//! The flags that every command on a dataset shares, and the steps from those flags to planned tasks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Serialize};

use super::flags::{BuildFlags, LimitFlags, at_least, check_not_among};
use super::help::headings;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::benchmark::{self, Dataset, Dialect, ImageNaming, Instance, LogParsers, Query, Selection};
use crate::dataset::source::local_files;
use crate::environment::{EnvironmentOptions, SpeedOptions};
use crate::grade::{Choices, GradeOptions, Plan, Task};
use crate::recipe::Recipe;
use crate::rootfs::Rootfs;
use crate::sandbox::Network;
use crate::sandbox::host;
use crate::source::Repos;
use crate::store::Store;

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetFlags {
    /// Read the rows from this file, folder or Hugging Face dataset
    ///
    /// A file is JSON, JSON Lines or Parquet. A Hugging Face dataset is written `OWNER/NAME[@REVISION]`.
    #[arg(required = true, value_name = "DATASET")]
    pub datasets: Vec<PathBuf>,
    /// Read this split of a folder or a Hugging Face dataset [default: test]
    #[arg(long, short, value_name = "NAME", help_heading = headings::DATASET)]
    pub split: Option<String>,
    /// Follow the rules of this benchmark [default: detected from each row]
    #[arg(long, value_enum, ignore_case = true, help_heading = headings::DATASET)]
    pub dialect: Option<Dialect>,
    /// Take only this instance
    ///
    /// `jqlang__jq-3238` and `jqlang/jq:pr-3238` name the same one. The flag may be repeated.
    #[arg(long = "instance", short, value_name = "ID")]
    #[arg(help_heading = headings::DATASET, display_order = 0)]
    pub instances: Vec<String>,
    /// Take only the instances whose id contains TEXT, or is contained in it
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "TEXT", help_heading = headings::DATASET)]
    pub specifics: Vec<String>,
    /// Leave out the instances whose id contains TEXT, or is contained in it
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "TEXT", help_heading = headings::DATASET)]
    pub skips: Vec<String>,
    /// Take the clones from this folder, at OWNER/NAME, and clone nothing
    ///
    /// The clones may be bare. Submodules must be there too.
    #[arg(long, value_name = "DIR")]
    #[arg(help_heading = headings::DATASET, display_order = 0)]
    pub repos: Option<PathBuf>,
    /// Use this root filesystem instead of each recipe's own
    ///
    /// Name a shipped one, a definition's file, a Dockerfile or its folder, or a stored image.
    #[arg(long, value_name = "NAME|FILE", help_heading = headings::ENVIRONMENT)]
    pub rootfs: Option<String>,
    /// Prefer this recipe to the shipped ones
    ///
    /// Rows written by `proofbox validate` carry their own.
    #[arg(long, value_name = "FILE", help_heading = headings::ENVIRONMENT)]
    pub recipe: Option<PathBuf>,
    /// Parse test logs with this Python file
    ///
    /// The function that a row's log_parser names is called, or else `parse_log(log)`.
    #[arg(long, value_name = "FILE", help_heading = headings::ENVIRONMENT)]
    pub log_parsers: Option<PathBuf>,
    /// Use the benchmark's own image for every row
    ///
    /// Without it, images serve most rows that have no recipe and are not in C or C++.
    #[arg(long, conflicts_with = "rootfs", help_heading = headings::ENVIRONMENT)]
    pub images: bool,
    /// Look for the images under this OWNER or REGISTRY/OWNER
    ///
    /// It replaces all before the last / of an image's name. With `none`, images have the names that the official
    /// harness gives to local builds, and must have been imported.
    #[arg(long, value_name = "NAME", help_heading = headings::ENVIRONMENT)]
    pub namespace: Option<String>,
    /// Use this tag of the images [default: the row's, or latest]
    ///
    /// Multi-SWE-bench's images keep their tags.
    #[arg(long, value_name = "TAG", help_heading = headings::ENVIRONMENT)]
    pub image_tag: Option<String>,
}

impl DatasetFlags {
    pub fn split(&self) -> &str {
        self.split.as_deref().unwrap_or("test")
    }

    /// Refuses an output file that is one of the files which these flags name.
    pub fn check_output(&self, output: &Path) -> Result<()> {
        let mut inputs = Vec::from_iter(self.rootfs.as_ref().map(PathBuf::from));
        inputs.extend(self.recipe.clone());
        inputs.extend(self.log_parsers.clone());
        for dataset in &self.datasets {
            inputs.extend(local_files(dataset, self.split()));
        }
        check_not_among(output, &inputs)
    }

    /// Returns the query for the rows that these flags choose.
    pub fn query(&self) -> Query<'_> {
        Query {
            sources: &self.datasets,
            split: self.split(),
            dialect: self.dialect,
            selection: Selection {
                ids: &self.instances,
                specifics: &self.specifics,
                skips: &self.skips,
            },
        }
    }

    /// Returns all that the user has chosen about how `instances` are graded, with the named files loaded.
    pub fn choices<'i>(
        &self,
        grading: &GradingFlags,
        instances: impl Iterator<Item = &'i Instance>,
    ) -> Result<Choices> {
        let mut recipes = Vec::new();
        if let Some(path) = &self.recipe {
            recipes.push(load_users_recipe(path, instances)?);
        }
        recipes.extend(Recipe::shipped()?);
        let rootfs = match &self.rootfs {
            Some(name) => Some(Rootfs::load(name, Path::new(""))?),
            None => None,
        };
        Ok(Choices {
            recipes,
            recipes_of_rows: Default::default(),
            environment: EnvironmentOptions {
                rootfs,
                always_images: self.images,
                has_repos: self.repos.is_some(),
                image_naming: ImageNaming {
                    namespace: self.namespace.clone(),
                    tag: self.image_tag.clone(),
                },
                log_parsers: self.log_parsers.as_deref().map(LogParsers::load).transpose()?,
            },
            limits: grading.limits.chosen(),
            speed: SpeedOptions {
                fail_fast: grading.fail_fast,
                no_lto: grading.no_lto,
            },
            is_strict: grading.is_strict(),
            is_fuzzy: grading.fuzzy,
            no_reference: grading.no_reference,
        })
    }

    /// Returns these flags with absolute paths, so that they mean the same in any directory.
    pub fn with_absolute_paths(&self) -> Self {
        Self {
            datasets: self.datasets.iter().map(|path| absolute_if_exists(path)).collect(),
            repos: self.repos.as_deref().map(absolute_if_exists),
            recipe: self.recipe.as_deref().map(absolute_if_exists),
            log_parsers: self.log_parsers.as_deref().map(absolute_if_exists),
            ..self.clone()
        }
    }
}

/// Makes `path` absolute if it exists. One that does not may be a Hugging Face id.
fn absolute_if_exists(path: &Path) -> PathBuf {
    match std::path::absolute(path) {
        Ok(absolute) if absolute.exists() => absolute,
        _ => path.to_owned(),
    }
}

/// Loads the user's recipe, and refuses one that would apply to none of `instances`.
fn load_users_recipe<'i>(path: &Path, instances: impl Iterator<Item = &'i Instance>) -> Result<Recipe> {
    let recipe = Recipe::load(path)?;
    let repos: Vec<&str> = instances.map(|instance| instance.repo.as_str()).collect();
    if let Some(example) = repos.first()
        && !repos.iter().any(|repo| recipe.covers(repo))
    {
        return Err(bad_input!(
            "{}: its `repos` name none of the dataset's, such as {example}; add it there",
            recipe.origin
        ));
    }
    Ok(recipe)
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = headings::GRADING)]
pub struct GradingFlags {
    /// Run this many jobs at once [default: one for each core]
    ///
    /// The default counts the cores that the affinity mask, the cgroup and the Slurm allocation allow.
    #[arg(long, short, value_name = "N", value_parser = at_least::<usize>(1))]
    pub jobs: Option<usize>,
    /// Build every candidate from scratch, and neither reuse nor store builds and results
    #[arg(long)]
    pub cold: bool,
    /// Give no credit to a patch that passes by changing how it is tested
    ///
    /// This is the default.
    #[arg(long, overrides_with = "no_strict")]
    pub strict: bool,
    /// Give the benchmark's own decision, which a patch can earn by changing how it is tested
    #[arg(long, overrides_with = "strict")]
    pub no_strict: bool,
    /// Skip the reference run, which grades each instance's own fix
    ///
    /// A broken instance is then charged to its candidates, and the strict rules cannot compare with that run.
    #[arg(long)]
    pub no_reference: bool,
    /// For Multi-SWE-bench, try `patch --fuzz=5` where git does not apply a patch
    #[arg(long)]
    pub fuzzy: bool,
    /// Run a candidate whose tests fail or time out up to N more times, at most 100
    ///
    /// This is for flaky suites, and can only raise a score. The last attempt is the result.
    #[arg(long, default_value_t, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(..=100))]
    pub retries: usize,
    /// Stop the tests once a deciding test has failed
    ///
    /// The rest are reported as not_run, and the recipe's test_first runs before the whole suite. A test that would
    /// fail and then pass under the same name counts as failed. It has no effect with a parser in Python.
    #[arg(long)]
    pub fail_fast: bool,
    /// Build without link-time optimisation, so that more of a build can be reused
    ///
    /// Wrappers add -fno-lto and -fno-whole-program to gcc and g++, so a bug that shows only with LTO is missed. It has
    /// no effect on an image, or on a compiler that is called by its full path.
    #[arg(long)]
    pub no_lto: bool,
    /// Say why each command of a build was not replayed
    #[arg(long, short)]
    pub verbose: bool,
    #[command(flatten)]
    pub limits: LimitFlags,
    #[command(flatten)]
    pub build: BuildFlags,
}

impl GradingFlags {
    pub fn workers(&self) -> usize {
        self.jobs.unwrap_or_else(host::cores)
    }

    pub fn is_strict(&self) -> bool {
        !self.no_strict
    }

    pub fn options(&self) -> GradeOptions {
        GradeOptions {
            cold: self.cold,
            verbose: self.verbose,
            retries: self.retries,
            no_reference: self.no_reference,
            is_checking: false,
        }
    }
}

/// The chosen rows, with all that is needed to plan their grading.
pub struct Workload {
    pub dataset: Dataset,
    pub repos: Repos,
    choices: Choices,
    network: Network,
}

impl Workload {
    pub fn load(store: &Store, flags: &DatasetFlags, grading: &GradingFlags) -> Result<Self> {
        let dataset = benchmark::read(store, &flags.query())?;
        let mut choices = flags.choices(grading, dataset.instances.iter())?;
        choices.follow_carried_recipes(&dataset)?;
        Ok(Self {
            dataset,
            repos: Repos::new(flags.repos.clone())?,
            choices,
            network: grading.build.options().network,
        })
    }

    /// Returns a task for each instance, in the dataset's order.
    pub fn tasks(&self) -> Result<Vec<Task<'_>>> {
        let mut tasks = Vec::new();
        for instance in &self.dataset.instances {
            tasks.push(Task::new(instance, Plan::new(instance, &self.choices)?));
        }
        self.mention_unused_image_flags(&tasks);
        Ok(tasks)
    }

    fn mention_unused_image_flags(&self, tasks: &[Task]) {
        let options = &self.choices.environment;
        let names_images = options.image_naming.namespace.is_some() || options.image_naming.tag.is_some();
        let mut plans = tasks.iter().filter_map(|task| task.plan.as_ref().ok());
        if names_images && !options.always_images && !plans.any(|plan| plan.own_image().is_some()) {
            notice::say_once("an image's namespace or tag has no effect on these rows without --images");
        }
    }

    /// Reports every fault of `tasks` that can be found before work starts.
    pub fn check<'t>(&self, store: &Store, tasks: impl IntoIterator<Item = &'t Task<'t>>) -> Result<()> {
        let tasks = Vec::from_iter(tasks);
        self.check_sources(store, &tasks)?;
        self.mention_rows_that_need_a_network(&tasks);
        report_ungradable(&tasks)
    }

    fn mention_rows_that_need_a_network(&self, tasks: &[&Task]) {
        let instances = tasks.iter().map(|task| task.instance);
        let needy = instances.filter(|instance| instance.benchmark().needs_a_network(instance));
        let ids: Vec<&str> = needy.map(|instance| instance.id.as_str()).collect();
        if self.network == Network::None && !ids.is_empty() {
            notice::say(format!(
                "these rows are known to need a network, so grade them with --net host: {}",
                ids.join(", ")
            ));
        }
    }

    /// Fails if the sources of one of `tasks` cannot be had.
    pub fn check_sources(&self, store: &Store, tasks: &[&Task]) -> Result<()> {
        for plan in tasks.iter().filter_map(|task| task.plan.as_ref().ok()) {
            plan.check_sources(store, &self.repos)?;
        }
        Ok(())
    }
}

/// Returns the plan of `task`, or an error that names its row and says why it cannot be graded.
pub fn require_plan<'t>(task: &'t Task) -> Result<&'t Plan<'t>> {
    let instance = task.instance;
    task.gradable_plan()
        .map_err(|why| bad_input!("{}: {} cannot be graded: {why}", instance.place, instance.id))
}

/// Says which of `tasks` cannot be graded. It is an error if none can.
pub fn report_ungradable(tasks: &[&Task]) -> Result<()> {
    let errors = tasks.iter().filter_map(|task| require_plan(task).err());
    let obstacles: Vec<String> = errors.map(|error| error.to_string()).collect();
    if obstacles.len() == tasks.len() && !tasks.is_empty() {
        return Err(bad_input!("{}", obstacles.join("\n")));
    }
    obstacles.iter().for_each(notice::say);
    Ok(())
}
