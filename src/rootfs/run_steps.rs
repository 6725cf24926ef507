//! The `run` commands of a definition. Each is a cached step, and together they make one layer.

use anyhow::{Context, Result};

use super::builder::Builder;
use super::built::Built;
use super::description::Rootfs;
use super::steps::{CommandStep, Keys, Mode};
use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::oci;
use crate::store::Kind;

impl Builder<'_> {
    /// Returns the keys of the layer that the commands of `level` add to `base`.
    pub(super) fn keys_for_commands(&self, level: &Rootfs, base: &Built) -> Keys {
        self.keys_for_network(&("commands", base.digest(), &level.commands))
    }

    /// Returns the layer that the commands of `level` add to `base`, after running those that are not cached.
    pub(super) fn command_layer(&self, level: &Rootfs, base: &Built) -> Result<Digest> {
        let keys = self.keys_for_commands(level, base);
        if let Some(layer) = keys.find(self.store) {
            return Ok(layer);
        }
        let mut built = base.clone();
        for (text, number) in level.commands.iter().zip(1..) {
            let place = format!("{}: command {number} of `run`", level.name);
            let layer = self.run_command(text, &built, &place).context(place)?;
            built.layers.push(layer);
            built.layers = oci::without_repeats(built.layers);
        }
        let mut added = built.layers;
        added.retain(|layer| !base.layers.contains(layer));
        let layer = match added[..] {
            [] => self.empty_layer(Mode::Build)?,
            [only] => only,
            _ => self.merged(Mode::Build, &base.layers, &added)?,
        };
        self.store.name_layer(Kind::Rootfs, keys.own(), layer)
    }

    fn run_command(&self, text: &str, base: &Built, place: &str) -> Result<Digest> {
        let keys = self.keys_for_network(&("command", base.digest(), text));
        self.step(
            Mode::Build,
            &format!("{place}: {}", one_line(text, 100)),
            &keys,
            |out| {
                let step = CommandStep {
                    base,
                    command: base.command(["/bin/sh", "-ec", text], base.directory().unwrap_or("/".as_ref())),
                    script: None,
                    mounts: Vec::new(),
                    network: self.network_for_steps(),
                };
                self.run_step(step, out, |_| ())
            },
        )
    }
}
