//! Builds an image from what `docker build` and `docker commit --change` are given.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::command_line::images::Build;
use super::command_line::values;
use crate::base::error::bad_input;
use crate::rootfs::{Builder, Built, DockerfileRequest, Reference, Rootfs};
use crate::store::again_if_vanished;
use crate::tree::{self, Unpack};

/// Of a Dockerfile on standard input, this much is read. That is more than a Dockerfile may have.
const MAX_READ: u64 = 16 << 20;
/// Where a tar archive says that it is one.
const TAR_MAGIC: std::ops::Range<usize> = 257..262;
/// The instructions that `commit --change` takes. They change no files.
const CHANGES: [&str; 7] = ["CMD", "ENTRYPOINT", "ENV", "EXPOSE", "LABEL", "USER", "WORKDIR"];

/// `arguments` are the values of `--build-arg`, and `input` is standard input.
pub fn build(builder: &Builder, flags: &Build, arguments: Vec<(String, String)>, input: impl Read) -> Result<Built> {
    let temporary = builder.store.temporary_directory()?;
    let (file, context) = locate(flags, input, temporary.path())?;
    let request = DockerfileRequest {
        file,
        context,
        arguments,
        target: flags.target.clone(),
        no_cache: flags.no_cache,
    };
    let rootfs = Rootfs::of_dockerfile(&request)?;
    let built = again_if_vanished(|| builder.build(&rootfs))?;
    let mut settings = built.settings();
    settings
        .labels
        .extend(flags.label.iter().map(|label| values::label(label)));
    Ok(Built::image(built.layers, settings))
}

/// Returns the paths of the Dockerfile and the context. What comes from `input` is written to the folder `temporary`.
fn locate(flags: &Build, input: impl Read, temporary: &Path) -> Result<(PathBuf, PathBuf)> {
    let is_input = |path: &Path| path == Path::new("-");
    let save_dockerfile = |text: &mut dyn Read| {
        let path = temporary.join("Dockerfile");
        std::io::copy(&mut text.take(MAX_READ), &mut fs_err::File::create(&path)?)?;
        anyhow::Ok(path)
    };
    let mut input = BufReader::new(input);
    if !is_input(&flags.context) {
        if !flags.context.is_dir() {
            return Err(bad_input!("{}: the context must be a folder", flags.context.display()));
        }
        let file = match &flags.file {
            Some(file) if is_input(file) => save_dockerfile(&mut input)?,
            Some(file) => file.clone(),
            None => usual_dockerfile(&flags.context),
        };
        return Ok((file, flags.context.clone()));
    }

    let context = temporary.join("context");
    fs_err::create_dir(&context)?;
    let mut start = Vec::new();
    (&mut input).take(TAR_MAGIC.end as u64).read_to_end(&mut start)?;
    let is_archive = tree::is_compressed(&start) || start.get(TAR_MAGIC) == Some(b"ustar");
    let mut input = start.as_slice().chain(input);
    if !is_archive {
        if flags.file.is_some() || input.fill_buf()?.is_empty() {
            return Err(bad_input!(
                "with the context -, give a Dockerfile on standard input, and no --file"
            ));
        }
        return Ok((save_dockerfile(&mut input)?, context));
    }
    tree::unpack(
        tree::decompressed(input)?,
        tree::open_root(&context)?,
        &Unpack::default(),
    )?;
    let file = match &flags.file {
        Some(file) => context.join(file),
        None => usual_dockerfile(&context),
    };
    if !fs_err::canonicalize(&file)?.starts_with(&context) {
        return Err(bad_input!("the Dockerfile must be inside the archive"));
    }
    Ok((file, context))
}

fn usual_dockerfile(context: &Path) -> PathBuf {
    DockerfileRequest::at(context).map_or(context.join("Dockerfile"), |request| request.file)
}

pub fn check_changes(changes: &[String]) -> Result<()> {
    for change in changes {
        let keyword = change.split_whitespace().next().unwrap_or_default().to_uppercase();
        if !CHANGES.contains(&keyword.as_str()) || change.contains('\n') {
            return Err(bad_input!(
                "--change {change:?}: give one line of {}",
                CHANGES.join(", ")
            ));
        }
    }
    Ok(())
}

/// Returns the stored image `base` with the instructions `changes` applied.
pub fn with_changes(builder: &Builder, base: &Reference, changes: &[String]) -> Result<Built> {
    let folder = builder.store.temporary_directory()?;
    let path = folder.path().join("Dockerfile");
    fs_err::write(&path, format!("FROM {base}\n{}\n", changes.join("\n")))?;
    let rootfs = Rootfs::load("Dockerfile", folder.path())?;
    again_if_vanished(|| builder.build(&rootfs))
}
