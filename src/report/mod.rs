//! Results as files, tables and pages.

pub mod analysis;
mod files;
mod json_file;
mod layout;
mod localise;
mod log_pack;
pub mod render;
mod roster;
mod saved_logs;
mod soundness;
mod table;
mod tally;

pub use files::Files;
pub use layout::{Layout, LogPolicy};
pub use localise::{Tokenizer, declared_name, is_c, is_word};
pub use roster::Roster;
pub use saved_logs::SavedLogs;
pub use soundness::{Soundness, candidates_for_check};
pub use table::{aligned, closing_table};
pub use tally::Tally;
