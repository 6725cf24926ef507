//! Docker's command line, served without a daemon.
//!
//! An image is a root filesystem in the store. A container is a workspace, whose labels hold what Docker keeps about
//! it, and whose session `main` is its command.

pub mod build;
pub mod command_line;
mod container;
pub mod copy;
mod create;
pub mod describe;
mod error;
pub mod filter;
pub mod format;
mod image;
mod instances;
mod isolation;
mod launcher;
mod record;
mod template;

pub use container::{Container, End};
pub use create::Creation;
pub use error::DockerError;
pub(crate) use error::daemon_error;
pub use image::Image;
pub use instances::find_instance;
pub use isolation::default_limits;
pub use launcher::{check_replaceable, write_launcher};
