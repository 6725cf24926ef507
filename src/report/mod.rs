//! Results as files, tables and pages.

pub mod analysis;
mod files;
mod localise;
mod log_pack;
mod multi_swe_bench;
pub mod render;
mod soundness;
mod swe_bench;
mod table;
mod tally;

use std::io;
use std::path::Path;

pub use files::{Files, Layout, LogPolicy, Roster, SavedLogs};
pub use soundness::Soundness;
pub use table::{aligned, closing_table};
pub use tally::Tally;

/// Indented as upstream's, and never seen half-written.
fn write_json(path: &Path, value: &serde_json::Value) -> io::Result<()> {
    let mut text = Vec::new();
    let indented = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    serde::Serialize::serialize(value, &mut serde_json::Serializer::with_formatter(&mut text, indented))?;
    text.push(b'\n');
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    crate::base::text::replace_file(path, &text)
}
