//! `proofbox bundle load`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::description::{ChosenRootfs, Description, ROWS};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::{printable, shell_quote};
use crate::cli::stdout::print;
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::rootfs::Builder;
use crate::sandbox::Options;
use crate::store::{Loaded, Store};
use crate::{harness, source, tree};

const BUFFER_SIZE: usize = 128 << 10;

pub fn main(store: &Store, file: &Path) -> Result<u8> {
    let input = BufReader::with_capacity(BUFFER_SIZE, open(file)?);
    let loaded: Loaded<Description> = store.load_bundle(&file.to_string_lossy(), input)?;
    let description = &loaded.description;
    let builder = Builder::new(store, Options::default());
    // Images come first, since flags and definitions may name them.
    for image in description.root_filesystems.values().flat_map(|frozen| &frozen.image) {
        builder.adopt_image(image)?;
    }
    if let Some(frozen) = &description.rootfs_of_parsers {
        builder.adopt(&harness::rootfs()?, frozen)?;
    }
    let mut commands = String::new();
    for flags in ways_to_grade(store, &loaded)? {
        adopt_layers(&builder, &flags, description)?;
        commands += &eval_command(&flags, description.kernel.is_some());
    }
    if let Some(kernel) = &description.kernel {
        builder.adopt_kernel(kernel)?;
    }
    notice::say(format!(
        "loaded {} with {} instances; grade them with:",
        loaded.digest,
        description.instances.len()
    ));
    print(&commands)?;
    Ok(0)
}

fn open(file: &Path) -> Result<Box<dyn Read>> {
    if file == Path::new("-") {
        return Ok(Box::new(std::io::stdin().lock()));
    }
    match std::fs::File::open(file) {
        Ok(opened) => Ok(Box::new(opened)),
        Err(error) => Err(bad_input!("{}: {error}", file.display())),
    }
}

/// Returns where the bundle's file `name` was unpacked.
fn path_of(loaded: &Loaded<Description>, name: &str) -> Result<PathBuf> {
    let parts = tree::confined(Path::new(name)).map_err(|error| bad_input!("in the bundle's description: {error}"))?;
    Ok(loaded.folder.join(parts.iter().collect::<PathBuf>()))
}

/// Returns the flags that the bundle was made with, but pointing at the bundle's own files.
fn original_flags(loaded: &Loaded<Description>) -> Result<DatasetFlags> {
    let description = &loaded.description;
    let own_file = |name: &Option<String>| name.as_deref().map(|name| path_of(loaded, name)).transpose();
    let rootfs = match &description.rootfs {
        Some(ChosenRootfs::Shipped(name) | ChosenRootfs::Image(name)) => Some(name.clone()),
        Some(ChosenRootfs::File(name)) => Some(path_of(loaded, name)?.display().to_string()),
        None => None,
    };
    Ok(DatasetFlags {
        datasets: vec![loaded.folder.join(ROWS)],
        dialect: description.dialect,
        recipe: own_file(&description.recipe)?,
        log_parsers: own_file(&description.log_parsers)?,
        rootfs,
        images: description.images.always,
        namespace: description.images.namespace.clone(),
        image_tag: description.images.tag.clone(),
        ..DatasetFlags::default()
    })
}

/// Returns the flags of each `eval` that it takes to grade the bundle's instances as they were bundled.
///
/// One is usually enough. A shipped recipe that has changed since needs another, with the bundle's copy of the recipe.
fn ways_to_grade(store: &Store, loaded: &Loaded<Description>) -> Result<Vec<DatasetFlags>> {
    let original = original_flags(loaded)?;
    let workload = Workload::load(store, &original, &GradingFlags::default())?;
    let mut ids_by_old_recipe: BTreeMap<Option<&str>, Vec<String>> = BTreeMap::new();
    for task in workload.tasks()? {
        let id = &task.instance.id;
        let Some(bundled) = loaded.description.instances.get(id) else {
            continue;
        };
        let old_recipe = match &task.plan {
            Ok(plan) if plan.recipe == bundled.recipe => None,
            _ => bundled.shipped_recipe.as_deref(),
        };
        ids_by_old_recipe.entry(old_recipe).or_default().push(id.clone());
    }

    let needs_several = ids_by_old_recipe.len() > 1;
    let mut ways = Vec::new();
    for (old_recipe, ids) in ids_by_old_recipe {
        let mut flags = original.clone();
        if needs_several {
            flags.instances = ids;
        }
        if let Some(name) = old_recipe {
            notice::say(format!(
                "this release's recipe is not the bundle's {name}; only that one gives the same digests"
            ));
            flags.recipe = Some(path_of(loaded, name)?);
        }
        ways.push(flags);
    }
    Ok(ways)
}

/// Files the bundle's layers under this release's cache keys, which may differ from those of the bundle's maker.
fn adopt_layers(builder: &Builder, flags: &DatasetFlags, description: &Description) -> Result<()> {
    let workload = Workload::load(builder.store, flags, &GradingFlags::default())?;
    let mut adopted = BTreeSet::new();
    for task in workload.tasks()? {
        let id = &task.instance.id;
        let Some(bundled) = description.instances.get(id) else {
            continue;
        };
        let plan = match &task.plan {
            Ok(plan) if plan.recipe == bundled.recipe => plan,
            _ => bail!("this release would grade {id} in another way; use the one that made the bundle"),
        };
        if adopted.insert((bundled.rootfs, bundled.recipe, plan.rootfs.name.clone())) {
            let frozen = description.root_filesystems.get(&bundled.rootfs);
            builder.adopt(&plan.rootfs, frozen.context("the bundle lacks a root filesystem")?)?;
        }
        if let Some(layer) = bundled.sources
            && let Some(sources) = plan.sources()
            && source::adopt(builder.store, sources, layer)? != layer
        {
            return Err(bad_input!(
                "this store has other sources for {id} than the bundle; load it into a store of its own, with --store"
            ));
        }
    }
    Ok(())
}

/// Returns the line of shell that grades with `flags`.
fn eval_command(flags: &DatasetFlags, uses_vm: bool) -> String {
    let mut line = format!("proofbox eval {}", shell_quote(&flags.datasets[0].to_string_lossy()));
    let mut add = |flag: &str, value: &str| line += &format!(" {flag} {}", shell_quote(value));
    if let Some(recipe) = &flags.recipe {
        add("--recipe", &recipe.to_string_lossy());
    }
    if let Some(file) = &flags.log_parsers {
        add("--log-parsers", &file.to_string_lossy());
    }
    if let Some(rootfs) = &flags.rootfs {
        add("--rootfs", rootfs);
    }
    if let Some(namespace) = &flags.namespace {
        add("--namespace", namespace);
    }
    if let Some(tag) = &flags.image_tag {
        add("--image-tag", tag);
    }
    if let Some(dialect) = flags.dialect.and_then(|dialect| dialect.to_possible_value()) {
        add("--dialect", dialect.get_name());
    }
    if uses_vm {
        add("--backend", "vm");
    }
    for id in &flags.instances {
        add("-i", id);
    }
    if flags.images {
        line += " --images";
    }
    printable(&format!("{line} --offline --gold\n"))
}
