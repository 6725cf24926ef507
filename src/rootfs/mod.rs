//! Root filesystems: from a name, a definition or a Dockerfile to layers in the store.
//!
//! A [`Rootfs`] says what is wanted: an image, a Dockerfile or nothing at the bottom, and levels of Debian packages on top.
//! A [`Builder`] locks each level's packages and installs them, and returns the layers as a [`Built`].

mod as_dockerfile;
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
mod proxies;
mod run_steps;
mod shipped;
mod steps;

pub use builder::Builder;
pub use built::Built;
pub use bundle::{Frozen, FrozenKernel};
pub use compiler::Compiler;
pub use description::Rootfs;
pub use dockerfile::DockerfileRequest;
pub use downloads::{Downloads, WrittenDownload};
pub use fetch::Missing;
pub use locking::Locking;
pub use shipped::{DEFAULT, shipped_names};
pub use steps::{CommandStep, SCRIPT_PATH};

// These appear in the signatures of this module.
pub use crate::debian::{Contents, LockFile, PackageName, Pinned};
pub use crate::oci::{ImageMetadata, Reference, Settings, Source as ImageSource};
