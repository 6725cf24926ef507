//! Directory trees that may be hostile: packing, unpacking, copying, comparing and removing them.
//!
//! Nothing here follows a symbolic link below the directory that it was given.

mod copy;
mod directory;
mod entry;
mod expansion;
mod inventory;
mod layer_writer;
mod limits;
mod matching;
mod overlay;
mod pack;
mod provenance;
mod remove;
mod restore;
mod shared_folder;
mod stack;
mod subtract;
mod unpack;

pub use copy::copy_layer;
pub use directory::{confined, descend, names, open_child, open_root, with_path};
pub use entry::{FIXED_MTIME, append_symlink, header, is_whiteout_name, whiteout_of};
pub use expansion::{Allowance, decompressed, is_compressed};
pub use inventory::Inventory;
pub use layer_writer::{LayerWriter, merge_layers};
pub use limits::{MAX_BYTES, MAX_DEPTH, MAX_ENTRIES};
pub use matching::matching;
pub use overlay::{Node, Resolved};
pub use pack::{Times, one_file, pack, pack_live, whiteouts};
pub use provenance::{note_source, source_of};
pub use remove::remove;
pub use restore::{UsedCopy, copy_layers};
pub use shared_folder::{refresh, rename_unless_taken};
pub use stack::Stack;
pub use subtract::subtract;
pub use unpack::{Unpack, unpack};

#[cfg(test)]
mod tests;
