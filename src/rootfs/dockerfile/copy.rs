//! `COPY` and `ADD`.

use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::build::Build;
use super::destination::{Destination, Target};
use super::file::mistake;
use super::files::{Files, Selected, shown};
use super::remote;
use super::stage::Stage;
use super::syntax::{CopyFiles, ModeChange, Source};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::rootfs::steps::Keys;
use crate::tree::{self, Allowance, Stack};

/// One source of a step, told so exactly that it can be part of a key.
#[derive(Serialize)]
pub(super) enum Input {
    InContext { pattern: String, digest: Digest },
    InLayers { pattern: String, layers: Vec<Digest> },
    Text { name: String, content: String },
}

impl Build<'_> {
    pub(super) fn copy(&self, copy: &CopyFiles, stage: &Stage) -> Result<Digest> {
        let mut inputs = Vec::new();
        for source in &copy.sources {
            inputs.push(self.input(source, copy, stage)?);
        }
        let written = stage.expand(&copy.destination)?;
        let target = Target {
            path: stage.absolute(&written),
            must_be_folder: matches!(written.rsplit('/').next(), Some("" | "." | "..")),
        };
        let chmod = copy.chmod.as_ref().map(|word| stage.expand(word)).transpose()?;
        let keys = Keys::of(&("copy", &stage.layers, &inputs, &target, &chmod, copy.is_add));
        self.builder.step(self.mode, &self.title, &keys, |out| {
            let chmod = chmod.as_deref().map(ModeChange::parse).transpose().map_err(mistake)?;
            let mut destination = Destination::new(&self.unpack(&stage.layers)?, chmod.unwrap_or_default(), out)?;
            let mut files_copied = 0;
            for input in &inputs {
                let unpacks = copy.is_add && matches!(input, Input::InContext { .. });
                files_copied += self.copy_input(input, unpacks, &target, &mut destination)?;
            }
            if files_copied > 1 && !destination.is_folder(&target)? {
                return Err(bad_input!(
                    "several files need a folder to go into; end the destination with /"
                ));
            }
            destination.finish()
        })
    }

    fn input(&self, source: &Source, copy: &CopyFiles, stage: &Stage) -> Result<Input> {
        let pattern = match source {
            Source::Path(word) => stage.expand(word)?,
            Source::Inline { name, content, expands } => {
                return Ok(Input::Text {
                    name: name.rsplit('/').next().unwrap_or(name).to_owned(),
                    content: if *expands {
                        stage.expand_heredoc(content)?
                    } else {
                        content.clone()
                    },
                });
            }
        };
        let checksum = copy.checksum.as_ref().map(|word| stage.expand(word)).transpose()?;
        match (remote::is_address(&pattern), copy.is_add) {
            (true, true) => {
                let (name, layer) = remote::download(self.builder, self.mode, &pattern, checksum.as_deref())?;
                Ok(Input::InLayers {
                    pattern: name,
                    layers: vec![layer],
                })
            }
            (true, false) => Err(bad_input!("COPY cannot download; use ADD")),
            (false, _) if checksum.is_some() => Err(bad_input!("--checksum is only for an address")),
            (false, _) => self.files_input(pattern, copy.from.as_deref()),
        }
    }

    /// Opens the build context, less the store and scratch. They hold other builds, and instances' fixes.
    fn context(&self) -> Result<Files<'_>> {
        let store = self.builder.store;
        let folder = fs_err::canonicalize(&self.dockerfile.request.context)?;
        let ours = [fs_err::canonicalize(store.root())?, store.scratch_root()?.to_owned()];
        let hidden = ours.iter().filter_map(|path| path.strip_prefix(&folder).ok());
        Ok(self.dockerfile.context()?.without(hidden.map(Path::to_owned).collect()))
    }

    /// Describes files of the stage or image `from`, or else of the build context.
    pub(super) fn files_input(&self, pattern: String, from: Option<&str>) -> Result<Input> {
        if let Some(from) = from {
            let layers = self.stage_of(from)?.layers;
            return Ok(Input::InLayers { pattern, layers });
        }
        let context = self.context()?;
        let selected = context.select(&pattern)?;
        context.check_size(&selected)?;
        let digest = context.digest(&selected)?;
        Ok(Input::InContext { pattern, digest })
    }

    /// Copies one input, and returns how many single files it named. With `unpacks`, a tar archive counts as a folder.
    pub(super) fn copy_input(
        &self,
        input: &Input,
        unpacks: bool,
        target: &Target,
        to: &mut Destination,
    ) -> Result<usize> {
        let (files, pattern) = match input {
            Input::Text { name, content } => return to.add_text(name.as_ref(), content, target).map(|()| 1),
            Input::InContext { pattern, .. } => (self.context()?, pattern),
            Input::InLayers { pattern, layers } => (Files::of_layers(&self.unpack(layers)?)?, pattern),
        };
        let mut single_files = 0;
        for selected in files.select(pattern)? {
            let name = || shown(&selected.path);
            if unpacks && is_archive(&selected).with_context(name)? {
                let whole = Input::InLayers {
                    pattern: ".".into(),
                    layers: vec![self.archive_as_layer(&selected).with_context(name)?],
                };
                self.copy_input(&whole, false, target, to)?;
            } else {
                to.copy(&files, &selected, target)?;
                single_files += usize::from(!selected.node.is_folder());
            }
        }
        // A layer must not be cached under the digest of other contents.
        if let Input::InContext { digest, .. } = input
            && files.digest(&files.select(pattern)?)? != *digest
        {
            return Err(bad_input!(
                "{} changed while it was copied; list what is being written in .dockerignore, or build again",
                shown(Path::new(pattern))
            ));
        }
        Ok(single_files)
    }

    /// Stores a tar archive as a layer, with the checks that an image's layer gets.
    fn archive_as_layer(&self, archive: &Selected) -> Result<Digest> {
        let store = self.builder.store;
        let stream = BufReader::with_capacity(1 << 17, tree::decompressed(archive.node.open()?)?);
        let mut stack = Stack::new(store.spool()?);
        let allowance = Allowance::for_packed(archive.node.stat.st_size as u64)?;
        stack
            .play(stream, allowance)
            .map_err(|error| match error.raw_os_error() {
                Some(_) => error.into(),
                None => mistake(error.to_string()),
            })?;
        store.add_layer(|out| Ok(stack.finish_layer(&|_, _| Ok(()), out)?))
    }
}

/// Returns whether a file holds a tar archive, compressed or not. As in Docker, its name does not matter.
fn is_archive(selected: &Selected) -> Result<bool> {
    if selected.node.is_folder() {
        return Ok(false);
    }
    let mut stream = tree::decompressed(selected.node.open()?)
        .map_err(|error| bad_input!("{error}; or COPY it, and unpack it with RUN"))?;
    let mut header = tar::Header::new_old();
    if stream.read_exact(header.as_mut_bytes()).is_err() {
        return Ok(false);
    }
    let stated = header.cksum().ok();
    header.set_cksum();
    Ok(stated == header.cksum().ok())
}
