//! `proofbox rootfs`.

mod export;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::flags::BuildFlags;
use super::print;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::recipe::Recipe;
use crate::rootfs::{self, Builder, Built, ImageMetadata, ImageSource, LockFile, Reference, Rootfs};
use crate::sandbox::Options;
use crate::store::{Store, again_if_vanished};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a root filesystem unless it is in the store, and print its digest
    Build {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        build: BuildFlags,
    },
    /// Lock a definition's packages at the versions that the archive has today
    Lock {
        #[command(flatten)]
        which: Which,
        /// Lock the packages that this recipe adds to the root filesystem, instead of the root filesystem's own
        #[arg(long, value_name = "FILE")]
        recipe: Option<PathBuf>,
        /// For maintainers: lock the VM's kernel into this file instead
        #[arg(long, value_name = "FILE", hide = true)]
        vm_kernel: Option<PathBuf>,
    },
    /// Store a container image as a root filesystem, and print its digest
    Import {
        /// docker://IMAGE, oci:FOLDER[:TAG], oci-archive:FILE[:TAG], docker-archive:FILE[:IMAGE], dir:FOLDER, tarball:FILE,
        /// or just a path
        source: String,
        /// What --rootfs, a definition's `base` or a row's `image` will call it [default: a registry's own name for it]
        #[arg(long)]
        name: Option<String>,
    },
    /// Write a root filesystem, or an instance's built base, as an OCI image, and print its manifest's digest
    Export(Box<export::Arguments>),
    /// Forget an image; `store gc` then frees the layers that no other has
    Remove {
        /// As `rootfs list` shows it
        name: String,
    },
    /// List the shipped root filesystems and the store's images, with the digests of those that are built
    List,
    /// Check a built root filesystem's layers against their digests, and print its own
    Verify {
        #[command(flatten)]
        which: Which,
    },
}

#[derive(clap::Args)]
pub struct Which {
    /// A shipped root filesystem, a definition's path, or an image
    #[arg(value_name = "NAME|FILE", default_value = rootfs::DEFAULT)]
    name: String,
}

impl Which {
    fn load(&self) -> Result<Rootfs> {
        Rootfs::load(&self.name, Path::new(""))
    }
}

pub fn main(store: &Store, command: Command) -> Result<u8> {
    let builder = Builder::new(store, Options::default(), false);
    match command {
        Command::Build { which, build } => {
            let (rootfs, builder) = (which.load()?, build.builder(store, &[])?);
            print(&format!("{}\n", again_if_vanished(|| builder.build(&rootfs))?.digest()))?;
        }
        Command::Lock {
            vm_kernel: Some(path), ..
        } => drop(builder.lock_kernel(&LockFile::Path(path))?),
        Command::Lock { which, recipe, .. } => lock(&builder, &which.load()?, recipe.as_deref())?,
        Command::Import { source, name } => {
            let source = ImageSource::parse(&source)?;
            let name = name_for(&source, name.as_deref())?;
            print(&format!(
                "{}\n",
                Built::from(&again_if_vanished(|| builder.import(&source, &name))?).digest()
            ))?;
        }
        Command::Export(arguments) => export::main(store, &arguments)?,
        Command::Remove { name } => ImageMetadata::named(store, &Reference::parse(&name)?)?
            .ok_or_else(|| bad_input!("the store has no image {name}; see `proofbox rootfs list`"))?
            .forget(store),
        Command::List => {
            for name in rootfs::shipped_names() {
                let rootfs = Rootfs::load(name, Path::new(""))?;
                let state = builder
                    .find(&rootfs)?
                    .map_or("not built".to_owned(), |built| built.digest().to_string());
                print(&format!("{name:16}{:24}{state}\n", rootfs.description))?;
            }
            for image in ImageMetadata::all(store)? {
                let how = if image.origin.is_some() {
                    "image from a registry"
                } else {
                    "image from a file"
                };
                let state = if image.is_whole(store) {
                    Built::from(&image).digest().to_string()
                } else {
                    "not stored".into()
                };
                print(&format!("{:15} {how:24}{state}\n", image.name))?;
            }
        }
        Command::Verify { which } => {
            let cure = format!("run `proofbox rootfs build {}`", which.name);
            let built = builder
                .find(&which.load()?)?
                .with_context(|| format!("{} is not built; {cure}", which.name))?;
            built
                .0
                .iter()
                .try_for_each(|&layer| store.verify(layer))
                .with_context(|| format!("{} is damaged; {cure}", which.name))?;
            print(&format!("{}\n", built.digest()))?;
        }
    }
    Ok(0)
}

fn name_for(source: &ImageSource, given: Option<&str>) -> Result<Reference> {
    let name = match (given, source) {
        (Some(name), _) => Reference::parse(name).context("--name")?,
        (None, ImageSource::Registry(name)) => name.clone(),
        (None, _) => return Err(bad_input!("an image from a file needs a name; give it one with --name")),
    };
    match rootfs::shipped_names().find(|shipped| *shipped == name.to_string()) {
        Some(shipped) => Err(bad_input!(
            "{shipped} is a shipped root filesystem; choose another --name"
        )),
        None => Ok(name),
    }
}

fn lock(builder: &Builder, rootfs: &Rootfs, recipe: Option<&Path>) -> Result<()> {
    let wanted = match recipe {
        Some(recipe) => Recipe::load(recipe)?.additions_to(rootfs)?,
        None => vec![rootfs.clone()],
    };
    for rootfs in &wanted {
        notice::say(format!("locked {} packages for {}", builder.lock(rootfs)?, rootfs.name));
    }
    Ok(())
}
