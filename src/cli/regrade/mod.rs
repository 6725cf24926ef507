//! `proofbox report --regrade`: decides again from saved logs, which may be ours or an official harness's.

mod flags;
mod folders;
mod journal;

pub use flags::Flags;
pub use folders::from_folders;
pub use journal::from_journal;
