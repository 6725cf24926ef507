//! Where a checkout and its commands come from, and how those commands are run in a sandbox.
//!
//! There are three kinds: a toolchain with the instance's sources, a benchmark's image, and an image that holds its own
//! scripts. Each implements [`Environment`], and no other module tells them apart.

pub mod apply;
mod choice;
pub mod commands;
mod fail_fast;
mod file_changes;
mod image;
mod image_with_scripts;
mod installation;
mod job;
mod kind;
mod languages;
mod outline;
mod pip;
mod procedure;
mod progress;
mod saved_checkout;
mod script;
mod stray_tests;
mod test_layout;
mod test_logs;
mod toolchain;
mod transcript;

pub use choice::{Choice, EnvironmentOptions, choose};
pub use fail_fast::deciding_tests_first;
pub use file_changes::{EditedFile, FileChanges};
pub use job::Job;
pub use kind::Environment;
pub use outline::Outline;
pub use pip::is_install;
pub use procedure::{Procedure, SpeedOptions, Steps};
pub use progress::{Logs, Progress, Rejection, Step};
pub use test_layout::Role;
pub use test_logs::{TestOutlines, outline_tests};
