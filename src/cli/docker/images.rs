//! The commands of `docker` that make, name and remove images.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use super::engine::{Engine, for_each};
use crate::base::notice;
use crate::base::text::replace_file;
use crate::cli::flags::variables;
use crate::cli::out_file::OutFile;
use crate::cli::stdout::print;
use crate::docker::command_line::images::{Build, Commit, Load, Pull, Remove, Save, Tag};
use crate::docker::{Container, Image, build, daemon_error};
use crate::rootfs::{Builder, Built, Reference};
use crate::sandbox::Network;
use crate::store::again_if_vanished;

fn parse_names<'n>(names: impl IntoIterator<Item = &'n String>) -> Result<Vec<Reference>> {
    let parse = |name: &String| Reference::parse(name).context("invalid reference format");
    names.into_iter().map(parse).collect()
}

pub fn pull(engine: &Engine, flags: &Pull) -> Result<u8> {
    if flags.quiet {
        notice::silence();
    }
    let (known, image) = match engine.instance_image(&flags.image)? {
        Some(image) => (Some(image.id), image),
        None => {
            let known = Image::find(&engine.builder, &flags.image)?;
            (known.map(|image| image.id), engine.pull(&flags.image)?)
        }
    };
    if !flags.quiet {
        if let Some(digest) = image.origin().and_then(Reference::digest) {
            print(&format!("Digest: {digest}\n"))?;
        }
        let status = if known == Some(image.id) {
            "Image is up to date"
        } else {
            "Downloaded newer image"
        };
        print(&format!("Status: {status} for {}\n", image.name.familiar()))?;
    }
    print(&format!("{}\n", image.name.in_full())).map(|()| 0)
}

pub fn build(engine: &Engine, flags: &Build) -> Result<u8> {
    if flags.quiet {
        notice::silence();
    }
    let names = parse_names(&flags.tag)?;
    let arguments = variables(&flags.build_arg).into_iter();
    let arguments = arguments.map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    let mut options = engine.builder.options;
    if flags.network.as_deref() == Some("host") {
        options.network = Network::Host;
    }
    let builder = Builder::new(engine.store, options);
    let built = build::build(&builder, flags, arguments.collect(), io::stdin().lock())?;
    let id = Image::save(engine.store, &built, &names)?[0].id;
    if let Some(path) = &flags.iidfile {
        replace_file(path, id.to_string().as_bytes())?;
    }
    if flags.quiet {
        return print(&format!("{id}\n")).map(|()| 0);
    }
    print(&format!("Successfully built {}\n", &id.hex()[..12]))?;
    for name in names {
        print(&format!("Successfully tagged {}\n", name.familiar()))?;
    }
    Ok(0)
}

pub fn commit(engine: &Engine, flags: &Commit) -> Result<u8> {
    let names = parse_names(&flags.name)?;
    build::check_changes(&flags.change)?;
    let files = engine
        .container(&flags.container)?
        .commit(flags.pause.unwrap_or(true))?;
    let mut settings = files.settings();
    for (key, text) in [("authors", &flags.author), ("description", &flags.message)] {
        let label = text
            .clone()
            .map(|text| (format!("org.opencontainers.image.{key}"), text));
        settings.labels.extend(label);
    }
    let mut built = Built::image(files.layers, settings);
    if !flags.change.is_empty() {
        let unchanged = Image::save(engine.store, &built, &[])?.remove(0);
        let changed = build::with_changes(&engine.builder, &unchanged.name, &flags.change);
        unchanged.forget(engine.store)?;
        built = changed?;
    }
    print(&format!("{}\n", Image::save(engine.store, &built, &names)?[0].id)).map(|()| 0)
}

pub fn tag(engine: &Engine, flags: &Tag) -> Result<u8> {
    let names = parse_names([&flags.target])?;
    let built = Image::get(&engine.builder, &flags.source)?.whole(&engine.builder)?;
    Image::save(engine.store, &built, &names).map(|_| 0)
}

pub fn remove(engine: &Engine, flags: &Remove) -> Result<u8> {
    for_each(&flags.names, |word| {
        let image = Image::get(&engine.builder, word)?;
        let aliases = image.aliases(&engine.builder)?;
        let chosen = if image.is_named(word) {
            &[image.clone()][..]
        } else {
            &aliases
        };
        let removes_last_name = chosen.len() == aliases.len();
        if !flags.force && chosen.len() > 1 {
            return Err(daemon_error!(
                "conflict: unable to delete {word} (must be forced) - image is referenced in multiple repositories"
            ));
        }
        if !flags.force && removes_last_name {
            let containers = Container::all(engine.registry)?;
            if let Some(user) = containers.iter().find(|it| it.record.image_id == image.id) {
                return Err(daemon_error!(
                    "conflict: unable to remove repository reference {word:?} (must force) - container {} is using it",
                    user.record.name
                ));
            }
        }
        for image in chosen {
            image.forget(engine.store)?;
            if let Some(name) = image.tag() {
                print(&format!("Untagged: {name}\n"))?;
            }
        }
        if removes_last_name {
            print(&format!("Deleted: {}\n", image.id))?;
        }
        Ok(())
    })
}

pub fn load(engine: &Engine, flags: &Load) -> Result<u8> {
    if flags.quiet {
        notice::silence();
    }
    let is_input = flags.input == Path::new("-");
    let archive = if is_input {
        Path::new("/dev/stdin")
    } else {
        &flags.input
    };
    for image in Image::load(engine.store, archive)? {
        match image.tag() {
            Some(name) => print(&format!("Loaded image: {name}\n"))?,
            None => print(&format!("Loaded image ID: {}\n", image.id))?,
        }
    }
    Ok(0)
}

pub fn save(engine: &Engine, flags: &Save) -> Result<u8> {
    let out = OutFile::open(&flags.output)?;
    let image = Image::get(&engine.builder, &flags.image)?;
    let export = again_if_vanished(|| image.whole(&engine.builder)?.export(engine.store, None, &image.name))?;
    out.write_quietly(|out| export.write(out)).map(|()| 0)
}
