//! Workspaces: a built instance in a sandbox that lives between commands, and what people and agents do with one.

pub mod agent;
mod allowed;
mod command;
mod cost;
mod handle;
pub mod host;
mod local;
mod name;
mod patch;
mod proxy;
mod registry;
mod script;
mod spec;
pub mod transfer;

pub use allowed::Allowed;
pub use command::{Completion, Exec, in_session};
pub use handle::Handle;
pub use local::Workspace;
pub use name::Name;
pub use patch::patch;
pub use registry::{Description, Registry};
pub use spec::{WorkspaceSpec, releasing_image};
