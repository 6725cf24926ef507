//! `proofbox rootfs build` and `proofbox rootfs show`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::base::error::bad_input;
use crate::cli::flags::BuildFlags;
use crate::cli::help::headings;
use crate::rootfs::{self, Built, DockerfileRequest, Reference, Rootfs};
use crate::store::{Store, again_if_vanished};

const JSON_FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// Build this Dockerfile or its folder, definition, shipped root filesystem or image
    #[arg(value_name = "NAME|FILE|DIR", default_value = rootfs::DEFAULT)]
    source: String,
    /// Store the result as an image of this name, which `store gc` keeps
    ///
    /// --rootfs, a Dockerfile's FROM and a row's `image` can then name it.
    #[arg(long)]
    name: Option<String>,
    /// Show only the steps that are run, and their output only if they fail
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    dockerfile: DockerfileFlags,
    #[command(flatten)]
    build: BuildFlags,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = headings::DOCKERFILE)]
struct DockerfileFlags {
    /// Give an ARG this value, or without one the value of the host's variable
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// Build this stage [default: the last]
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Let COPY read from this folder [default: the Dockerfile's]
    #[arg(long, value_name = "DIR")]
    context: Option<PathBuf>,
    /// Run every step again, even if its result is cached
    #[arg(long)]
    no_cache: bool,
}

impl Arguments {
    /// Loads what is to be built. A folder goes before an image of its name, which may well have been built from it.
    fn load(&self) -> Result<Rootfs> {
        let flags = &self.dockerfile;
        let Some(request) = DockerfileRequest::at(Path::new(&self.source)) else {
            let rootfs = Rootfs::load(&self.source, Path::new(""))?;
            if *flags != DockerfileFlags::default() {
                return Err(bad_input!(
                    "{} is no Dockerfile, so it takes no --build-arg, --target, --context or --no-cache",
                    self.source
                ));
            }
            return Ok(rootfs);
        };
        let argument = |setting: &String| match setting.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => Some((setting.clone(), std::env::var(setting).ok()?)),
        };
        Rootfs::of_dockerfile(&DockerfileRequest {
            context: flags.context.clone().unwrap_or(request.context),
            arguments: flags.build_arg.iter().filter_map(argument).collect(),
            target: flags.target.clone(),
            no_cache: flags.no_cache,
            ..request
        })
    }

    /// Builds the root filesystem unless it is in the store, and gives it its name.
    pub fn build(&self, store: &Store) -> Result<Built> {
        let name = self.name.as_deref().map(parse_image_name).transpose()?;
        let rootfs = self.load()?;
        let mut builder = self.build.builder(store, &[])?;
        builder.is_verbose = !self.quiet;
        again_if_vanished(|| {
            let built = builder.build(&rootfs)?;
            match &name {
                Some(name) => Ok(Built::from(&built.save_as(store, name)?)),
                None => Ok(built),
            }
        })
    }
}

/// Parses a name to store an image under, and refuses that of a shipped root filesystem.
pub fn parse_image_name(text: &str) -> Result<Reference> {
    let name = Reference::parse(text).context("--name")?;
    if rootfs::shipped_names().any(|shipped| shipped == name.to_string()) {
        return Err(bad_input!("{name} is a shipped root filesystem; choose another --name"));
    }
    Ok(name)
}

pub fn as_json(built: &Built) -> Value {
    let settings = built.settings();
    let variables = settings.environment.into_iter();
    json!({
        "format": JSON_FORMAT,
        "digest": built.digest(),
        "layers": built.layers,
        "environment": Map::from_iter(variables.map(|(name, value)| (name, value.into()))),
        "directory": settings.directory,
        "user": settings.user,
        "entrypoint": settings.entrypoint,
        "cmd": settings.cmd,
        "labels": settings.labels,
        "exposed_ports": settings.exposed_ports,
    })
}
