//! `proofbox rootfs`.

mod build;
mod export;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::deferred::Deferred;
use super::stdout::print;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::units::counted;
use crate::recipe::Recipe;
use crate::rootfs::{self, Builder, Built, ImageMetadata, ImageSource, LockFile, Reference, Rootfs};
use crate::sandbox::Options;
use crate::store::{Store, again_if_vanished};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a root filesystem unless the store has it, and print its digest
    Build(Deferred<build::Arguments>),
    /// Print a root filesystem's layers, variables, directory, user and command as JSON
    ///
    /// It is built first, unless the store has it.
    Show(Deferred<build::Arguments>),
    /// Lock a definition's packages at the versions that Debian has today
    Lock {
        #[command(flatten)]
        which: Which,
        /// Lock the packages that this recipe adds, instead of the root filesystem's own
        #[arg(long, value_name = "FILE")]
        recipe: Option<PathBuf>,
        /// For maintainers: lock the VM's kernel into this file instead
        #[arg(long, value_name = "FILE", hide = true)]
        vm_kernel: Option<PathBuf>,
    },
    /// Store a container image as a root filesystem, and print its digest
    Import {
        /// Import the image from this registry, archive or folder
        ///
        /// Give a plain path, or one of `docker://IMAGE`, `oci:FOLDER[:TAG]`, `oci-archive:FILE[:TAG]`,
        /// `docker-archive:FILE[:IMAGE]`, `dir:FOLDER` and `tarball:FILE`.
        source: String,
        /// Store the image under this name [default: its name in the registry]
        ///
        /// --rootfs, a definition's `base` and a row's `image` can then name it.
        #[arg(long)]
        name: Option<String>,
    },
    /// Write a root filesystem or a built instance as an OCI image
    ///
    /// It prints the digest of the image's manifest.
    Export(Deferred<export::Arguments>),
    /// Forget an image, so that `store gc` can free its layers
    Remove {
        /// Forget the image of this name, as `rootfs list` shows it
        name: String,
    },
    /// List the shipped root filesystems and the stored images
    ///
    /// Those that are built are shown with their digests.
    List,
    /// Check a built root filesystem's layers against their digests, and print its digest
    Verify {
        #[command(flatten)]
        which: Which,
    },
}

#[derive(clap::Args)]
pub struct Which {
    /// Use this shipped root filesystem, definition, Dockerfile or image
    #[arg(value_name = "NAME|FILE", default_value = rootfs::DEFAULT)]
    name: String,
}

impl Which {
    fn load(&self) -> Result<Rootfs> {
        Rootfs::load(&self.name, Path::new(""))
    }
}

pub fn main(store: &Store, command: Command) -> Result<u8> {
    let builder = Builder::new(store, Options::default());
    match command {
        Command::Build(arguments) => print_digest(&arguments.build(store)?)?,
        Command::Show(arguments) => print(&format!("{}\n", build::as_json(&arguments.build(store)?)))?,
        Command::Lock {
            vm_kernel: Some(path), ..
        } => {
            builder.lock_kernel(&LockFile::Path(path))?;
        }
        Command::Lock { which, recipe, .. } => lock(&builder, &which, recipe.as_deref())?,
        Command::Import { source, name } => import(&builder, &source, name.as_deref())?,
        Command::Export(arguments) => export::main(store, &arguments)?,
        Command::Remove { name } => remove(store, &name)?,
        Command::List => list(&builder)?,
        Command::Verify { which } => verify(&builder, &which)?,
    }
    Ok(0)
}

fn lock(builder: &Builder, which: &Which, recipe: Option<&Path>) -> Result<()> {
    let rootfs = which.load()?;
    let wanted = match recipe {
        Some(recipe) => Recipe::load(recipe)?.additions_to(&rootfs)?,
        None => vec![rootfs],
    };
    for rootfs in &wanted {
        let packages = counted(builder.lock(rootfs)?, "package");
        notice::say(format!("locked {packages} for {}", rootfs.name));
    }
    Ok(())
}

fn import(builder: &Builder, source: &str, name: Option<&str>) -> Result<()> {
    let source = ImageSource::parse(source)?;
    let name = match (name, &source) {
        (Some(name), _) => build::parse_image_name(name)?,
        (None, ImageSource::Registry(name)) => build::parse_image_name(&name.in_full())?,
        (None, _) => return Err(bad_input!("an image from a file needs a name; give it one with --name")),
    };
    let image = again_if_vanished(|| builder.import(&source, &name))?;
    print_digest(&Built::from(&image))
}

fn remove(store: &Store, name: &str) -> Result<()> {
    let Some(image) = ImageMetadata::named(store, &Reference::parse(name)?)? else {
        return Err(bad_input!("the store has no image {name}; see `proofbox rootfs list`"));
    };
    image.forget(store);
    Ok(())
}

fn list(builder: &Builder) -> Result<()> {
    for name in rootfs::shipped_names() {
        let rootfs = Rootfs::load(name, Path::new(""))?;
        let state = match builder.find(&rootfs)? {
            Some(built) => built.digest().to_string(),
            None => "not built".to_owned(),
        };
        print(&format!("{name:16}{:24}{state}\n", rootfs.description))?;
    }
    for image in ImageMetadata::all(builder.store)? {
        let description = match image.origin {
            Some(_) => "image from a registry",
            None => "local image",
        };
        let state = if image.is_whole(builder.store) {
            Built::from(&image).digest().to_string()
        } else {
            "not stored".to_owned()
        };
        print(&format!("{:15} {description:24}{state}\n", image.name))?;
    }
    Ok(())
}

fn verify(builder: &Builder, which: &Which) -> Result<()> {
    let name = &which.name;
    let cure = format!("run `proofbox rootfs build {name}`");
    let Some(built) = builder.find(&which.load()?)? else {
        bail!("{name} is not built; {cure}");
    };
    for &layer in &built.layers {
        builder
            .store
            .verify(layer)
            .with_context(|| format!("{name} is damaged; {cure}"))?;
    }
    print_digest(&built)
}

fn print_digest(built: &Built) -> Result<()> {
    print(&format!("{}\n", built.digest()))
}
