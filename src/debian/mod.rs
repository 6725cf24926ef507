//! Debian packages: reading signed archives, choosing and locking packages, and installing them without root.
//!
//! An [`Index`] lists what some [`Source`]s offer. [`resolve()`] chooses from it, a [`LockFile`] pins the choice by
//! hash, and an [`Installation`] turns the pinned packages into a layer.

mod apt_config;
mod archive;
mod contents;
mod control;
mod deb;
mod index;
mod install;
pub mod installed;
pub mod kernel;
mod keyring;
mod lock;
mod package;
mod release;
mod resolve;
mod source;

pub use archive::{Archive, DOWNLOADS_AT_ONCE, Locations, Pinned};
pub use contents::Contents;
pub use index::Index;
pub use install::{BaseKind, Installation, layer_key};
pub use lock::{EmbeddedFile, LockFile, Locked, Request};
pub use package::{Package, PackageName, is_debian_name};
pub use resolve::{InstalledPackage, resolve};
pub use source::{CustomArchive, Source};
