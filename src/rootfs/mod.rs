//! Root filesystems: from a name or a definition to layers in the store.
//!
//! A [`Rootfs`] says what is wanted: an image or nothing at the bottom, and levels of Debian packages on top.
//! A [`Builder`] locks each level's packages and installs them, and returns the layers as a [`Built`].

mod builder;
mod built;
mod bundle;
mod compiler;
mod definition;
mod description;
mod dockerfile;
mod downloads;
mod fetch;
mod kernel;
mod locking;
mod migration;
mod shipped;

pub use builder::Builder;
pub use built::Built;
pub use bundle::{Frozen, FrozenKernel};
pub use compiler::Compiler;
pub use description::Rootfs;
pub use downloads::{Downloads, WrittenDownload};
pub use fetch::Missing;
pub use shipped::{DEFAULT, shipped_names};

// These appear in the signatures of this module.
pub use crate::debian::{Contents, LockFile, PackageName, Pinned};
pub use crate::oci::{ImageMetadata, Reference, Settings, Source as ImageSource};
