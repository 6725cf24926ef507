//! What every command that works on a dataset shares: its flags, and the way from them to planned tasks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use serde::{Deserialize, Serialize};

use super::flags::{BuildFlags, LimitFlags, at_least};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::benchmark::{self, Dataset, Dialect, ImageNaming, Instance, Query, Selection};
use crate::environment::{SpeedOptions, Wishes};
use crate::grade::{Choices, GradeOptions, Plan, Task};
use crate::recipe::Recipe;
use crate::rootfs::Rootfs;
use crate::sandbox::host;
use crate::source::Repos;
use crate::store::Store;

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetFlags {
    /// Rows of SWE-bench, SWE-bench-C or Multi-SWE-bench: JSON, JSON Lines, Parquet, a folder or a Hugging Face id
    #[arg(required = true, value_name = "DATASET")]
    pub datasets: Vec<PathBuf>,
    /// Of a folder or a Hugging Face dataset [default: test]
    #[arg(long, short, value_name = "NAME")]
    pub split: Option<String>,
    /// Whose rules to grade by [default: told from each row]
    #[arg(long, value_enum, ignore_case = true)]
    pub dialect: Option<Dialect>,
    /// Only this instance; may be repeated
    #[arg(long = "instance", short, value_name = "ID")]
    pub instances: Vec<String>,
    /// Only instances that match TEXT as in Multi-SWE-bench: either it or the id holds the other; may be repeated
    #[arg(long, value_name = "TEXT")]
    pub specifics: Vec<String>,
    /// No instances that match TEXT in that way; may be repeated
    #[arg(long, value_name = "TEXT")]
    pub skips: Vec<String>,
    /// A folder of <owner>/<name> clones, submodules included; nothing is then cloned
    #[arg(long, value_name = "DIR")]
    pub repos: Option<PathBuf>,
    /// A shipped root filesystem, a definition's path or an imported image, instead of each recipe's own
    #[arg(long, value_name = "NAME|FILE")]
    pub rootfs: Option<String>,
    /// A recipe to prefer to the shipped ones
    #[arg(long, value_name = "FILE")]
    pub recipe: Option<PathBuf>,
    /// Grade each row on the benchmark's own image [default: only Python rows that have no recipe]
    #[arg(long, conflicts_with = "rootfs")]
    pub images: bool,
    /// Where the images are instead: an owner, REGISTRY/OWNER, or `none` for imported ones that were built locally
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The tag of SWE-bench's images instead of the row's, or of latest
    #[arg(long, value_name = "TAG")]
    pub image_tag: Option<String>,
}

impl DatasetFlags {
    pub fn query(&self) -> Query<'_> {
        Query {
            sources: &self.datasets,
            split: self.split.as_deref().unwrap_or("test"),
            dialect: self.dialect,
            selection: Selection {
                ids: &self.instances,
                specifics: &self.specifics,
                skips: &self.skips,
            },
        }
    }

    pub fn choices<'i>(
        &self,
        grading: &GradingFlags,
        instances: impl Iterator<Item = &'i Instance>,
    ) -> Result<Choices> {
        let repos: Vec<&str> = instances.map(|instance| instance.repo.as_str()).collect();
        let own_recipe = self.recipe.as_deref().map(Recipe::load).transpose()?;
        if let Some(recipe) = own_recipe
            .as_ref()
            .filter(|recipe| !repos.iter().any(|repo| recipe.covers(repo)))
        {
            return Err(bad_input!(
                "{}: its `repos` name none of the dataset's, such as {}; add it there",
                recipe.origin,
                repos[0]
            ));
        }
        Ok(Choices {
            recipes: own_recipe.into_iter().chain(Recipe::shipped()?).collect(),
            environment: Wishes {
                rootfs: self
                    .rootfs
                    .as_deref()
                    .map(|name| Rootfs::load(name, Path::new("")))
                    .transpose()?,
                always_images: self.images,
                image_naming: ImageNaming {
                    namespace: self.namespace.clone(),
                    tag: self.image_tag.clone(),
                },
            },
            limits: grading.limits.chosen(),
            speed: SpeedOptions {
                fail_fast: grading.fail_fast,
                no_lto: grading.no_lto,
            },
            is_strict: grading.is_strict(),
            is_fuzzy: grading.fuzzy,
        })
    }

    /// With paths that hold in any directory.
    pub fn anchored(&self) -> Self {
        let anchored = |path: &PathBuf| {
            std::path::absolute(path)
                .ok()
                .filter(|it| it.exists())
                .unwrap_or(path.clone())
        };
        Self {
            datasets: self.datasets.iter().map(anchored).collect(),
            repos: self.repos.as_ref().map(anchored),
            recipe: self.recipe.as_ref().map(anchored),
            ..self.clone()
        }
    }
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Grading")]
pub struct GradingFlags {
    /// How many jobs to run at once [default: one a core]
    #[arg(long, short, value_name = "N", value_parser = at_least::<usize>(1))]
    pub jobs: Option<usize>,
    /// Reuse nothing: build every candidate from scratch
    #[arg(long)]
    pub cold: bool,
    /// Give a patch nothing for changing how it is tested [default]
    #[arg(long, overrides_with = "no_strict")]
    pub strict: bool,
    /// Give the benchmark's own decision, which a patch can get by changing how it is tested
    #[arg(long, overrides_with = "strict")]
    pub no_strict: bool,
    /// Do not run each instance's own fix to judge candidates beside
    #[arg(long)]
    pub no_reference: bool,
    /// For Multi-SWE-bench: where git does not apply a patch, try `patch --fuzz=5`, as the other benchmarks do
    #[arg(long)]
    pub fuzzy: bool,
    /// For flaky suites: run a candidate whose tests fail or time out up to N more times
    #[arg(long, default_value_t, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(..=100))]
    pub retries: usize,
    /// Stop the tests once a deciding one has failed
    #[arg(long)]
    pub fail_fast: bool,
    /// Build without link-time optimisation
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
pub struct Benchmark {
    pub dataset: Dataset,
    pub repos: Repos,
    choices: Choices,
}

impl Benchmark {
    pub fn load(store: &Store, flags: &DatasetFlags, grading: &GradingFlags) -> Result<Self> {
        let dataset = benchmark::read(store, &flags.query())?;
        let choices = flags.choices(grading, dataset.instances.iter())?;
        Ok(Self {
            dataset,
            repos: Repos::new(flags.repos.clone())?,
            choices,
        })
    }

    /// One for each instance, in their order.
    pub fn tasks(&self) -> Result<Vec<Task<'_>>> {
        let task = |instance| Ok(Task::new(instance, Plan::new(instance, &self.choices)?));
        let tasks = self.dataset.instances.iter().map(task).collect::<Result<Vec<_>>>()?;
        let ImageNaming { namespace, tag } = &self.choices.environment.image_naming;
        let has_an_image = tasks
            .iter()
            .flat_map(|task| &task.plan)
            .any(|plan| plan.own_image().is_some());
        let uses_images = self.choices.environment.always_images || has_an_image;
        if !uses_images && (namespace.is_some() || tag.is_some()) {
            notice::say_once("an image's namespace or tag has no effect on these rows without --images");
        }
        Ok(tasks)
    }

    /// Finds every fault of `tasks` that can be found before work starts.
    pub fn check<'t>(&self, store: &Store, tasks: impl IntoIterator<Item = &'t Task<'t>>) -> Result<()> {
        let tasks = Vec::from_iter(tasks);
        self.check_sources(store, &tasks)?;
        name_obstacles(&tasks)
    }

    pub fn check_sources(&self, store: &Store, tasks: &[&Task]) -> Result<()> {
        tasks
            .iter()
            .flat_map(|task| &task.plan)
            .try_for_each(|plan| plan.check_sources(store, &self.repos))
    }
}

/// Says which of `tasks` cannot be graded. It is an error if none can.
pub fn name_obstacles(tasks: &[&Task]) -> Result<()> {
    let obstacle = |task: &&Task| {
        let why = task.gradable_plan().err()?;
        Some(format!(
            "{}: {} cannot be graded: {why}",
            task.instance.place, task.instance.id
        ))
    };
    let obstacles: Vec<String> = tasks.iter().filter_map(obstacle).collect();
    if obstacles.len() == tasks.len() && !tasks.is_empty() {
        return Err(bad_input!("{}", obstacles.join("\n")));
    }
    obstacles.iter().for_each(notice::say);
    Ok(())
}
