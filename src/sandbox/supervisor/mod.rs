//! The code that runs in the supervisor, which is the process that asked for the sandbox.

pub mod channel;
pub mod connection;
mod cpus;
pub mod gateway;
pub mod handle;
pub mod job_dir;
mod keeper_link;
pub mod keeper_process;
pub mod namespaces;
mod root_copy;
pub mod shared;
pub mod subordinate;
