//! Building Dockerfiles.
//!
//! `syntax` reads the text. A [`Dockerfile`] is the stages that one build needs, checked before any work starts.
//! `build` follows their instructions, and each that changes files is a cached step whose result is a layer.

mod build;
mod copy;
mod destination;
mod file;
mod files;
mod ignore;
mod mounts;
mod remote;
mod stage;
mod syntax;
mod toolchain;

pub use file::{Dockerfile, DockerfileRequest};
