//! The text of a Dockerfile, read as BuildKit reads it. Nothing here touches a file or uses another module.

mod flags;
mod instruction;
mod lines;
mod mode;
mod wildcard;
mod words;

pub use flags::{Mount, MountKind, RunNetwork};
pub use instruction::{Action, CommandLine, CopyFiles, Instruction, Run, Source, parse};
pub use mode::ModeChange;
pub use wildcard::{has_wildcard, path_regex};
pub use words::Variables;

#[cfg(test)]
mod tests;
