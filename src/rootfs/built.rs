//! A root filesystem whose layers are in the store.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::base::digest::Digest;
use crate::debian::{self, BaseKind, Locked};
use crate::oci::{Export, ExportConfig, ImageMetadata, Reference, Settings};
use crate::sandbox::Command;
use crate::store::Store;

#[derive(Clone, Default)]
pub struct Built {
    /// The layers, lowest first.
    pub layers: Vec<Digest>,
    /// The settings of the image at the bottom, if there is one.
    settings: Option<Arc<Settings>>,
}

impl From<&ImageMetadata> for Built {
    fn from(image: &ImageMetadata) -> Self {
        Self {
            layers: image.layers.clone(),
            settings: Some(Arc::new(image.settings.clone())),
        }
    }
}

impl Built {
    /// Returns the digest that users see. It covers the layers and an image's settings.
    pub fn digest(&self) -> Digest {
        match (&self.layers[..], self.settings.as_deref()) {
            ([only], None) => *only,
            (layers, None) => Digest::of_json(&layers),
            (layers, Some(settings)) => Digest::of_json(&(layers, settings)),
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

    /// Creates a command. On an image it gets the variables that Docker would give it, and not our `LANG` or `TZ`.
    pub fn command(
        &self,
        argv: impl IntoIterator<Item = impl Into<OsString>>,
        directory: impl Into<PathBuf>,
    ) -> Command {
        let mut command = Command::new(argv, directory);
        if self.is_image() {
            let image_sets = |name: &OsString| self.environment().iter().any(|(own, _)| name == own.as_str());
            let docker_adds = |name: &OsString| (name == "PATH" || name == "HOME") && !image_sets(name);
            command.environment.retain(|(name, _)| docker_adds(name));
        }
        for (name, value) in self.environment() {
            command = command.env(name, value);
        }
        command
    }

    /// Unpacks the layers in scratch unless they are there, and returns their folders.
    pub fn unpack(&self, store: &Store) -> Result<Vec<PathBuf>> {
        self.layers.iter().map(|&layer| store.unpacked(layer)).collect()
    }

    /// Prepares an OCI archive. An instance's `checkout` adds its layers on top, and commands start in its folder.
    pub fn export(&self, store: &Store, checkout: Option<(&[Digest], &Path)>, name: &Reference) -> Result<Export> {
        let mut layers = self.layers.clone();
        let mut config = self.export_config();
        if let Some((checkout_layers, directory)) = checkout {
            layers.extend(checkout_layers);
            config.directory = Some(directory.to_owned());
        }
        Export::new(store, &layers, config, name)
    }

    fn export_config(&self) -> ExportConfig {
        if self.is_image() {
            let variables = self.environment().iter();
            return ExportConfig {
                environment: variables.map(|(name, value)| format!("{name}={value}")).collect(),
                shell: "/bin/sh",
                directory: self.directory().map(Path::to_owned),
            };
        }
        // An engine should give commands the variables that our sandboxes do.
        let shell = "/bin/bash";
        let variables = Command::new([shell], "/").environment.into_iter();
        ExportConfig {
            environment: variables
                .map(|(name, value)| format!("{}={}", name.display(), value.display()))
                .collect(),
            shell,
            directory: None,
        }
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
