//! What all the commands of `docker` work with, and how they report errors.

use anyhow::Result;

use super::dataset::Dataset;
use crate::base::cancel;
use crate::base::text::printable;
use crate::cli::exit_status::success_if;
use crate::cli::progress;
use crate::docker::{Container, DockerError, Image};
use crate::rootfs::Builder;
use crate::sandbox::Options;
use crate::store::Store;
use crate::workspace::{NotRunning, Registry};

pub struct Engine<'a> {
    pub store: &'a Store,
    pub registry: &'a Registry,
    /// How containers are isolated unless their flags say otherwise.
    pub options: Options,
    pub builder: Builder<'a>,
    /// With a dataset, the name of a row's image means its locally built instance, and nothing is pulled.
    pub dataset: Option<Dataset<'a>>,
}

impl<'a> Engine<'a> {
    pub fn new(store: &'a Store, registry: &'a Registry, options: Options, dataset: Option<Dataset<'a>>) -> Self {
        let for_building = Options {
            network: Default::default(),
            ..options
        };
        Self {
            store,
            registry,
            options,
            builder: Builder::new(store, for_building),
            dataset,
        }
    }

    pub fn container(&self, word: &str) -> Result<Container<'a>> {
        Container::get(self.registry, word)
    }

    /// Returns the image of the instance that `word` stands for, if there is one.
    pub fn instance_image(&self, word: &str) -> Result<Option<Image>> {
        match &self.dataset {
            Some(dataset) => dataset.image(self.store, word),
            None => Ok(None),
        }
    }

    /// Downloads an image, unless this `docker` was written for a dataset.
    pub fn pull(&self, word: &str) -> Result<Image> {
        if self.dataset.is_some() {
            // The published image of an instance that was not chosen may hold its fix.
            anyhow::bail!("{word} is the image of no instance that this `docker` was written for");
        }
        Image::pull(&self.builder, word)
    }
}

/// Prints an error. Clients tell a fault of the engine from one of their command by Docker's wording.
pub fn report(error: &anyhow::Error) {
    let message = match error.downcast_ref::<DockerError>() {
        Some(error) => error.to_string(),
        None if error.is::<NotRunning>() => format!("Error response from daemon: container is not running: {error:#}"),
        None => format!("Error response from daemon: {error:#}"),
    };
    progress::say(&printable(&message));
}

/// Does `work` for each of `names`, and goes on after an error as Docker does. Returns the status to exit with.
pub fn for_each(names: &[String], mut work: impl FnMut(&str) -> Result<()>) -> Result<u8> {
    let mut is_all_done = true;
    for name in names {
        if let Err(error) = work(name) {
            cancel::check()?;
            report(&error);
            is_all_done = false;
        }
    }
    Ok(success_if(is_all_done))
}
