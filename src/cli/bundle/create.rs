//! `proofbox bundle create`.

use std::collections::BTreeMap;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::description::{ChosenImages, ChosenRootfs, Description, Environment, ROWS};
use super::users_files::UsersFiles;
use crate::base::digest::Digest;
use crate::base::units::show_size;
use crate::base::{notice, parallel};
use crate::benchmark::{self, Query, Selection};
use crate::cli::exit_status::success_if;
use crate::cli::out_file::OutFile;
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::grade::{Grader, Plan};
use crate::rootfs::{self, Builder};
use crate::store::{Bundle, Store, again_if_vanished};
use crate::{harness, recipe};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Write the bundle to this file, or to standard output for -
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    grading: GradingFlags,
}

/// A bundle that is ready to be written.
struct Gathered {
    bundle: Bundle,
    /// How many of its instances have a prepared build.
    builds: usize,
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    arguments.dataset.check_output(&arguments.out)?;
    let workload = Workload::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = workload.tasks()?;
    workload.check(store, &tasks)?;
    let out = OutFile::open(&arguments.out)?;
    let staging = store.temporary_directory()?;
    write_rows(store, &arguments.dataset, &workload, &staging.path().join(ROWS))?;
    let plans: Vec<&Plan> = tasks.iter().filter_map(|task| task.plan.as_ref().ok()).collect();
    let builder = arguments.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &workload.repos, arguments.grading.options());
    let Gathered { bundle, builds } =
        again_if_vanished(|| gather(&builder, &grader, &plans, arguments, staging.path()))?;
    notice::say(format!(
        "writing {}: {} instances, {builds} of them with a prepared build",
        show_size(bundle.bytes()),
        plans.len()
    ));
    out.write(bundle.digest(), |out| bundle.write(out))?;
    Ok(success_if(plans.len() == tasks.len()))
}

/// Copies the rows of `workload` from their dataset files to `path`.
fn write_rows(store: &Store, flags: &DatasetFlags, workload: &Workload, path: &Path) -> Result<()> {
    let all_rows = Query {
        selection: Selection {
            ids: &[],
            specifics: &[],
            skips: &[],
        },
        ..flags.query()
    };
    let file = BufWriter::new(fs_err::File::create(path)?);
    benchmark::write_rows(store, &all_rows, &workload.dataset, file)
}

/// Makes the root filesystems and sources that are missing, and lists all that goes into the bundle.
///
/// Instances are not built: their builds are included only if the store has them. New files go into `staging`.
fn gather(
    builder: &Builder,
    grader: &Grader,
    plans: &[&Plan],
    arguments: &Arguments,
    staging: &Path,
) -> Result<Gathered> {
    let found = parallel::try_map(plans, arguments.grading.workers(), |plan| {
        grader.make_layers(plan).with_context(|| plan.instance.id.clone())
    })?;
    let flags = &arguments.dataset;
    let definitions = plans.iter().flat_map(|plan| plan.rootfs.users_files());
    let users_files = UsersFiles::new(
        flags
            .recipe
            .iter()
            .chain(&flags.log_parsers)
            .cloned()
            .chain(definitions),
    )?;
    let mut files = BTreeMap::from([(ROWS.to_owned(), staging.join(ROWS))]);
    for path in &users_files.paths {
        files.insert(users_files.name(path)?, path.clone());
    }

    let mut description = describe_flags(builder, flags, &users_files)?;
    if let Some(rootfs) = harness::rootfs_for(plans.iter().map(|plan| &plan.procedure.parser))? {
        description.rootfs_of_parsers = Some(builder.freeze(&rootfs)?);
    }
    for (plan, found) in plans.iter().zip(&found) {
        let frozen = builder.freeze(&plan.rootfs)?;
        let rootfs = Digest::of_json(&frozen);
        description.root_filesystems.insert(rootfs, frozen);
        let shipped_recipe = copy_shipped_recipe(plan, staging)?;
        if let Some(name) = &shipped_recipe {
            files.insert(name.clone(), staging.join(name));
        }
        let environment = Environment {
            rootfs,
            sources: found.sources,
            recipe: plan.recipe,
            shipped_recipe,
        };
        description.instances.insert(plan.instance.id.clone(), environment);
    }

    let images = description.root_filesystems.values().flat_map(|frozen| &frozen.image);
    let image_layers: Vec<Digest> = images.flat_map(|image| image.layers.clone()).collect();
    Ok(Gathered {
        bundle: builder
            .store
            .bundle(description, &Vec::from_iter(files), &image_layers)?,
        builds: found.iter().filter(|found| found.has_build).count(),
    })
}

/// Returns a description that holds the command line's choices, and no instances yet.
fn describe_flags(builder: &Builder, flags: &DatasetFlags, users_files: &UsersFiles) -> Result<Description> {
    Ok(Description {
        dialect: flags.dialect,
        recipe: flags.recipe.as_deref().map(|path| users_files.name(path)).transpose()?,
        log_parsers: flags
            .log_parsers
            .as_deref()
            .map(|path| users_files.name(path))
            .transpose()?,
        rootfs_of_parsers: None,
        rootfs: flags
            .rootfs
            .as_deref()
            .map(|name| chosen_rootfs(name, users_files))
            .transpose()?,
        images: ChosenImages {
            always: flags.images,
            namespace: flags.namespace.clone(),
            tag: flags.image_tag.clone(),
        },
        kernel: builder.freeze_kernel()?,
        root_filesystems: BTreeMap::new(),
        instances: BTreeMap::new(),
    })
}

fn chosen_rootfs(name: &str, users_files: &UsersFiles) -> Result<ChosenRootfs> {
    if rootfs::shipped_names().any(|shipped| shipped == name) {
        Ok(ChosenRootfs::Shipped(name.to_owned()))
    } else if Path::new(name).is_file() {
        Ok(ChosenRootfs::File(users_files.name(Path::new(name))?))
    } else {
        Ok(ChosenRootfs::Image(name.to_owned()))
    }
}

/// If `plan` follows a shipped recipe, copies that into `staging` and returns its name in the bundle.
fn copy_shipped_recipe(plan: &Plan, staging: &Path) -> Result<Option<String>> {
    let Some((file, text)) = recipe::SHIPPED.iter().find(|(_, text)| Digest::of(text) == plan.recipe) else {
        return Ok(None);
    };
    let name = format!("shipped/{file}");
    fs_err::create_dir_all(staging.join("shipped"))?;
    fs_err::write(staging.join(&name), text)?;
    Ok(Some(name))
}
