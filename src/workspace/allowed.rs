//! The hosts that a workspace may reach.

pub use crate::sandbox::Allowed;
