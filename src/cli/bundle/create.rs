//! `proofbox bundle create`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::description::{ChosenImages, ChosenRootfs, Description, Environment, ROWS};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::units::show_size;
use crate::base::{notice, parallel};
use crate::cli::SOME_NOT_DONE;
use crate::cli::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use crate::cli::out_file::OutFile;
use crate::dataset::{self, Query, Selection};
use crate::grade::{Grader, Plan};
use crate::recipe;
use crate::rootfs::{self, Builder};
use crate::store::{Bundle, Store, again_if_vanished};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// The file to write, or - for standard output
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    let benchmark = Benchmark::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = benchmark.tasks()?;
    benchmark.check(store, &tasks)?;
    let out = OutFile::open(&arguments.out)?;
    let written = store.temporary_directory()?;
    write_rows(store, &arguments.dataset, &benchmark, &written.path().join(ROWS))?;
    let plans: Vec<&Plan> = tasks.iter().flat_map(|task| &task.plan).collect();
    let builder = arguments.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &benchmark.repos, arguments.grading.manner());
    let (bundle, builds) = again_if_vanished(|| gather(&builder, &grader, &plans, arguments, written.path()))?;
    let size = show_size(bundle.bytes());
    notice::say(format!(
        "writing {size}: {} instances, {builds} of them with a prepared build",
        plans.len()
    ));
    out.write(bundle.digest(), |out| bundle.write(out))?;
    Ok(if plans.len() < tasks.len() { SOME_NOT_DONE } else { 0 })
}

fn write_rows(store: &Store, flags: &DatasetFlags, benchmark: &Benchmark, path: &Path) -> Result<()> {
    let query = Query {
        sources: &flags.datasets,
        split: flags.split.as_deref().unwrap_or("test"),
        dialect: flags.dialect,
        selection: Selection {
            ids: &[],
            specifics: &[],
            skips: &[],
        },
    };
    dataset::write_rows(
        store,
        &query,
        &benchmark.dataset,
        BufWriter::new(fs_err::File::create(path)?),
    )
}

/// Makes what is missing, builds of the instances aside, and says how many of those were found.
fn gather(
    builder: &Builder,
    grader: &Grader,
    plans: &[&Plan],
    arguments: &Arguments,
    written: &Path,
) -> Result<(Bundle, usize)> {
    let found = parallel::try_map(plans, arguments.grading.workers(), |plan| {
        grader.gather(plan).with_context(|| plan.instance.id.clone())
    })?;
    let mut files = BTreeMap::from([(ROWS.to_owned(), written.join(ROWS))]);
    let (mut root_filesystems, mut instances) = (BTreeMap::new(), BTreeMap::new());
    for (plan, found) in plans.iter().zip(&found) {
        let frozen = builder.freeze(&plan.rootfs)?;
        let rootfs = Digest::of_json(&frozen);
        root_filesystems.insert(rootfs, frozen);
        let shipped_recipe = copy_shipped_recipe(plan, written)?;
        files.extend(shipped_recipe.iter().map(|name| (name.clone(), written.join(name))));
        let environment = Environment {
            rootfs,
            sources: found.sources,
            recipe: plan.recipe,
            shipped_recipe,
        };
        instances.insert(plan.instance.id.clone(), environment);
    }
    let flags = &arguments.dataset;
    let settings = Settings::gather(
        flags
            .recipe
            .iter()
            .cloned()
            .chain(plans.iter().flat_map(|plan| plan.rootfs.users_files())),
    )?;
    for path in &settings.paths {
        files.insert(settings.name(path)?, path.clone());
    }
    let chosen = |name: &String| match rootfs::shipped_names().any(|shipped| shipped == name) {
        true => Ok(ChosenRootfs::Shipped(name.clone())),
        false if !Path::new(name).is_file() => Ok(ChosenRootfs::Image(name.clone())),
        false => settings.name(Path::new(name)).map(ChosenRootfs::File),
    };
    let images = root_filesystems.values().flat_map(|frozen| &frozen.image);
    let images: Vec<Digest> = images.flat_map(|image| image.layers.clone()).collect();
    let description = Description {
        dialect: flags.dialect,
        recipe: flags.recipe.as_deref().map(|path| settings.name(path)).transpose()?,
        rootfs: flags.rootfs.as_ref().map(chosen).transpose()?,
        images: ChosenImages {
            always: flags.images,
            namespace: flags.namespace.clone(),
            tag: flags.image_tag.clone(),
        },
        kernel: builder.freeze_kernel()?,
        root_filesystems,
        instances,
    };
    let bundle = builder.store.bundle(description, &Vec::from_iter(files), &images)?;
    Ok((bundle, found.iter().filter(|found| found.has_build).count()))
}

/// Its name among the bundle's files, if `plan` follows a shipped recipe.
fn copy_shipped_recipe(plan: &Plan, written: &Path) -> Result<Option<String>> {
    let Some((file, text)) = recipe::SHIPPED.iter().find(|(_, text)| Digest::of(text) == plan.recipe) else {
        return Ok(None);
    };
    let name = format!("shipped/{file}");
    fs_err::create_dir_all(written.join("shipped"))?;
    fs_err::write(written.join(&name), text)?;
    Ok(Some(name))
}

/// The user's recipe, definitions and locks. They name one another by relative paths, so they keep their places.
struct Settings {
    paths: BTreeSet<PathBuf>,
    /// The deepest folder that holds them all.
    top: PathBuf,
}

impl Settings {
    fn gather(paths: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let paths: BTreeSet<PathBuf> = paths.map(|path| plain(&path)).collect::<Result<_>>()?;
        let mut folders = paths.first().into_iter().flat_map(|first| first.ancestors().skip(1));
        let top = folders
            .find(|folder| paths.iter().all(|path| path.starts_with(folder)))
            .unwrap_or(Path::new("/"))
            .to_owned();
        Ok(Self { paths, top })
    }

    fn name(&self, path: &Path) -> Result<String> {
        let name = plain(path)?.strip_prefix(&self.top)?.to_owned();
        let name = name
            .to_str()
            .ok_or_else(|| bad_input!("{}: a bundle needs names in UTF-8; rename it", path.display()))?;
        Ok(format!("own/{name}"))
    }
}

/// Absolute and without `..`, but under the file's own name even if it is a link.
fn plain(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(fs_err::canonicalize(path.parent().unwrap_or(&path))?.join(path.file_name().unwrap_or_default()))
}
