//! A root filesystem whose layers are in the store.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::shipped::shipped_names;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::debian::{self, BaseKind, Locked};
use crate::oci::{self, Export, ImageMetadata, MAX_SEPARATE_LAYERS, Reference, Settings};
use crate::sandbox::{Command, Users};
use crate::store::{Kind, Store};
use crate::tree;

/// As many layers as an imported image can have.
pub(super) const MAX_LAYERS: usize = MAX_SEPARATE_LAYERS + 1;

#[derive(Clone, Default)]
pub struct Built {
    /// The layers, lowest first.
    pub layers: Vec<Digest>,
    /// The settings of the image at the bottom, if there is one.
    settings: Option<Arc<Settings>>,
    /// Whether a definition's own commands have made one of the layers.
    pub(super) has_run_commands: bool,
}

impl From<&ImageMetadata> for Built {
    fn from(image: &ImageMetadata) -> Self {
        Self::image(image.layers.clone(), image.settings.clone())
    }
}

impl Built {
    pub fn image(layers: Vec<Digest>, settings: Settings) -> Self {
        Self {
            layers,
            settings: Some(Arc::new(settings)),
            has_run_commands: false,
        }
    }

    /// Returns the digest that users see. It covers the layers, and those of an image's settings that every command gets.
    pub fn digest(&self) -> Digest {
        match (&self.layers[..], self.settings.as_deref()) {
            ([only], None) => *only,
            (layers, None) => Digest::of_json(&layers),
            (layers, Some(settings)) => {
                let applied = Settings {
                    environment: settings.environment.clone(),
                    directory: settings.directory.clone(),
                    user: self.user().map(str::to_owned),
                    ..Settings::default()
                };
                Digest::of_json(&(layers, applied))
            }
        }
    }

    pub fn is_image(&self) -> bool {
        self.settings.is_some()
    }

    /// Returns the variables that the image sets, in order. Without an image there are none.
    pub fn environment(&self) -> &[(String, String)] {
        self.settings.as_ref().map_or(&[], |settings| &settings.environment)
    }

    /// Returns the image's working directory, which exists in its layers.
    pub fn directory(&self) -> Option<&Path> {
        self.settings.as_ref()?.directory.as_deref()
    }

    /// Returns the image's user, unless that is root.
    pub fn user(&self) -> Option<&str> {
        self.settings.as_ref()?.other_user()
    }

    /// Returns what `--users auto` asks for here.
    ///
    /// An image or a command may have given files to a user, and layers record no owners. With subordinate ids those
    /// files would be root's, and closed to that user. With one uid they are everyone's.
    pub fn default_users(&self) -> Users {
        if self.is_image() || self.has_run_commands {
            Users::One
        } else {
            Users::Auto
        }
    }

    /// Creates a command. On an image it gets the variables that Docker would give it, and not our `LANG` or `TZ`.
    ///
    /// It runs as root, unless the caller gives it [`Self::user`] or another.
    pub fn command(
        &self,
        argv: impl IntoIterator<Item = impl Into<OsString>>,
        directory: impl Into<PathBuf>,
    ) -> Command {
        let mut command = Command::new(argv, directory);
        if self.is_image() {
            let image_sets = |name: &OsString| self.environment().iter().any(|(own, _)| name == own.as_str());
            let docker_adds = |name: &OsString| name == "PATH" && !image_sets(name);
            command.environment.retain(|(name, _)| docker_adds(name));
        }
        for (name, value) in self.environment() {
            command = command.env(name, value);
        }
        command
    }

    /// Unpacks the layers in scratch unless they are there, and returns their folders.
    pub fn unpack(&self, store: &Store) -> Result<Vec<PathBuf>> {
        unpack(store, &self.layers)
    }

    /// Returns the image's settings. Those of a toolchain give commands the variables that our sandboxes do.
    pub fn settings(&self) -> Settings {
        if let Some(settings) = &self.settings {
            return Settings::clone(settings);
        }
        let shell = "/bin/bash";
        let variables = Command::new([shell], "/").environment.into_iter();
        Settings {
            environment: variables
                .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
                .collect(),
            cmd: vec![shell.to_owned()],
            ..Settings::default()
        }
    }

    /// Prepares an OCI archive. An instance's `checkout` adds its layers on top, and commands start in its folder.
    pub fn export(&self, store: &Store, checkout: Option<(&[Digest], &Path)>, name: &Reference) -> Result<Export> {
        let mut layers = self.layers.clone();
        let mut settings = self.settings();
        if let Some((checkout_layers, directory)) = checkout {
            layers.extend(checkout_layers);
            settings.directory = Some(directory.to_owned());
        }
        Export::new(store, &layers, settings, name)
    }

    /// Stores this as an image under `name`, in place of any other. Garbage collection keeps it.
    pub fn save_as(&self, store: &Store, name: &Reference) -> Result<ImageMetadata> {
        if shipped_names().any(|shipped| shipped == name.to_string()) {
            return Err(bad_input!("{name} is a shipped root filesystem; choose another name"));
        }
        let mut layers = oci::without_repeats(self.layers.clone());
        if layers.len() > MAX_LAYERS {
            let (lower, upper) = layers.split_at(MAX_LAYERS - 1);
            layers = [lower, &[merge(store, lower, upper)?]].concat();
        }
        let image = ImageMetadata::new(name.clone(), None, layers, self.settings()).into_kept();
        image.save(store)?;
        Ok(image)
    }

    pub(super) fn base_kind(&self) -> BaseKind {
        if self.is_image() {
            BaseKind::Image
        } else {
            BaseKind::Packages
        }
    }

    /// Returns the store's key for the layer that installing `locked` on top of this makes.
    pub(super) fn key_for_installing(&self, locked: &Locked) -> Digest {
        debian::layer_key(locked, self.base_kind(), &self.layers)
    }
}

pub(super) fn unpack(store: &Store, layers: &[Digest]) -> Result<Vec<PathBuf>> {
    layers.iter().map(|&layer| store.unpacked(layer)).collect()
}

/// Returns the store's key for the layer that [`merge`] makes.
pub(super) fn merge_key(lower: &[Digest], upper: &[Digest]) -> Digest {
    Digest::of_json(&("merged layers", lower, upper))
}

/// Returns one layer that does to `lower` what all of `upper` do.
pub(super) fn merge(store: &Store, lower: &[Digest], upper: &[Digest]) -> Result<Digest> {
    store.layer(Kind::Rootfs, merge_key(lower, upper), |out| {
        Ok(tree::merge_layers(&unpack(store, lower)?, &unpack(store, upper)?, out)?)
    })
}
