//! `proofbox bundle load`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::description::{ChosenRootfs, Description, ROWS};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::{printable, shell_quote};
use crate::cli::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use crate::cli::print;
use crate::dataset::Instance;
use crate::grade::Plan;
use crate::rootfs::Builder;
use crate::sandbox::Options;
use crate::store::{Loaded, Store};
use crate::{source, tree};

pub fn main(store: &Store, file: &Path) -> Result<u8> {
    let input: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(std::io::stdin().lock()),
        false => Box::new(std::fs::File::open(file).map_err(|error| bad_input!("{}: {error}", file.display()))?),
    };
    let loaded: Loaded<Description> =
        store.load_bundle(&file.display().to_string(), BufReader::with_capacity(1 << 17, input))?;
    let builder = Builder::new(store, Options::default(), false);
    // First, since flags and definitions may name them.
    let mut images = loaded
        .description
        .root_filesystems
        .values()
        .flat_map(|frozen| &frozen.image);
    images.try_for_each(|image| builder.adopt_image(image))?;

    let mut commands = String::new();
    for flags in ways_to_grade(store, &loaded)? {
        adopt(&builder, &flags, &loaded.description)?;
        commands += &command(&flags, loaded.description.kernel.is_some());
    }
    loaded
        .description
        .kernel
        .iter()
        .try_for_each(|kernel| builder.adopt_kernel(kernel))?;
    notice::say(format!(
        "loaded {} with {} instances; grade them with:",
        loaded.digest,
        loaded.description.instances.len()
    ));
    print(&commands).map(|()| 0)
}

fn file_of(loaded: &Loaded<Description>, name: &str) -> Result<PathBuf> {
    let parts = tree::confined(Path::new(name)).map_err(|error| bad_input!("in the bundle's description: {error}"))?;
    Ok(loaded.folder.join(parts.iter().collect::<PathBuf>()))
}

/// The flags that the bundle was made with, but with the bundle's own files.
fn flags(loaded: &Loaded<Description>) -> Result<DatasetFlags> {
    let Description {
        dialect,
        recipe,
        rootfs,
        images,
        ..
    } = &loaded.description;
    let chosen = |rootfs: &ChosenRootfs| match rootfs {
        ChosenRootfs::Shipped(name) | ChosenRootfs::Image(name) => Ok(name.clone()),
        ChosenRootfs::File(name) => file_of(loaded, name).map(|path| path.display().to_string()),
    };
    Ok(DatasetFlags {
        datasets: vec![loaded.folder.join(ROWS)],
        dialect: *dialect,
        recipe: recipe.as_ref().map(|name| file_of(loaded, name)).transpose()?,
        rootfs: rootfs.as_ref().map(chosen).transpose()?,
        images: images.always,
        namespace: images.namespace.clone(),
        image_tag: images.tag.clone(),
        ..DatasetFlags::default()
    })
}

/// Usually one. The instances of each shipped recipe that has changed since are graded with the bundle's copy of it.
fn ways_to_grade(store: &Store, loaded: &Loaded<Description>) -> Result<Vec<DatasetFlags>> {
    let benchmark = Benchmark::load(store, &flags(loaded)?, &GradingFlags::default())?;
    let mut groups: BTreeMap<Option<&str>, Vec<String>> = BTreeMap::new();
    for task in benchmark.tasks()? {
        let Some(kept) = loaded.description.instances.get(&task.instance.id) else {
            continue;
        };
        let has_changed = !task.plan.as_ref().is_ok_and(|plan| plan.recipe == kept.recipe);
        groups
            .entry(kept.shipped_recipe.as_deref().filter(|_| has_changed))
            .or_default()
            .push(task.instance.id.clone());
    }
    let is_split = groups.len() > 1;
    let way = |(old_recipe, ids): (Option<&str>, Vec<String>)| {
        let mut flags = DatasetFlags {
            instances: if is_split { ids } else { Vec::new() },
            ..flags(loaded)?
        };
        if let Some(name) = old_recipe {
            notice::say(format!(
                "this release's recipe is not the bundle's {name}; only that one gives the same digests"
            ));
            flags.recipe = Some(file_of(loaded, name)?);
        }
        Ok(flags)
    };
    groups.into_iter().map(way).collect()
}

/// This release may work out other keys than the one that made the bundle, so the layers are named again.
fn adopt(builder: &Builder, flags: &DatasetFlags, description: &Description) -> Result<()> {
    let benchmark = Benchmark::load(builder.store, flags, &GradingFlags::default())?;
    let mut adopted = BTreeSet::new();
    for task in benchmark.tasks()? {
        let Instance { id, .. } = task.instance;
        let Some(kept) = description.instances.get(id) else {
            continue;
        };
        let plan = task.plan.as_ref().ok().filter(|plan| plan.recipe == kept.recipe);
        let plan @ Plan { rootfs, .. } = plan.with_context(|| {
            format!("this release would grade {id} in another way; use the one that made the bundle")
        })?;
        if adopted.insert((kept.rootfs, kept.recipe, rootfs.name.clone())) {
            builder.adopt(
                rootfs,
                description
                    .root_filesystems
                    .get(&kept.rootfs)
                    .context("the bundle lacks a root filesystem")?,
            )?;
        }
        let sources = kept
            .sources
            .map(|layer| source::adopt(builder.store, plan.sources(), layer))
            .transpose()?;
        ensure!(
            sources == kept.sources,
            bad_input!(
                "this store has other sources for {id} than the bundle; load it into a store of its own, with --store"
            )
        );
    }
    Ok(())
}

fn command(flags: &DatasetFlags, has_kernel: bool) -> String {
    let mut words = vec![
        "proofbox".to_owned(),
        "eval".to_owned(),
        flags.datasets[0].display().to_string(),
    ];
    let options = [
        ("--recipe", flags.recipe.as_ref().map(|path| path.display().to_string())),
        ("--rootfs", flags.rootfs.clone()),
        ("--namespace", flags.namespace.clone()),
        ("--image-tag", flags.image_tag.clone()),
        (
            "--dialect",
            flags
                .dialect
                .and_then(|dialect| Some(dialect.to_possible_value()?.get_name().to_owned())),
        ),
        ("--backend", has_kernel.then(|| "vm".to_owned())),
    ];
    let ids = flags.instances.iter().map(|id| ("-i", Some(id.clone())));
    words.extend(
        options
            .into_iter()
            .chain(ids)
            .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
            .flatten(),
    );
    words.extend(flags.images.then(|| "--images".to_owned()));
    let words: Vec<String> = words.iter().map(|word| shell_quote(word)).collect();
    printable(&format!("{} --offline --gold\n", words.join(" ")))
}
