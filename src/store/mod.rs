//! Blobs, layers and results by digest, and the scratch space in which layers are unpacked. Owns every path.
//!
//! Nothing here relies on a lock. Files are staged, flushed and then published by rename or link; whatever is
//! missing or damaged when read is a cache miss. The layout is described in docs/reference/store.md.
//!
//! `handle` defines [`Store`]. The files that it is built from know nothing of it, and each of the others adds the
//! methods for one kind of content or one task.

mod blobs;
mod bundle;
mod collect;
mod files;
mod fingerprint;
mod handle;
mod holds;
mod inventory;
mod layers;
mod layout;
mod leases;
mod merge;
mod node_lock;
mod pack;
mod pack_set;
mod references;
mod results;
mod room;
mod runs;
mod scratch;
mod turns;
mod unbundle;
mod unpacked;
mod usage;
mod verify;

pub use blobs::Partial;
pub use bundle::Bundle;
pub use collect::{GRACE, Policy};
pub use handle::Store;
pub use holds::{for_good, is_patient};
pub use inventory::Size;
pub use layers::{again_if_vanished, has_vanished};
pub use layout::writer_name;
pub use references::{Kind, is_in_open_store};
pub use room::Hold;
pub use scratch::TemporaryDirectory;
pub use unbundle::Loaded;
pub use usage::{Share, Usage};

#[cfg(test)]
mod tests;
