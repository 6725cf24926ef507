//! Workspaces: sandboxes that live between commands, on a root filesystem or a built instance, and what people and
//! agents do with one.

pub mod agent;
mod command;
mod cost;
mod fork_layer;
mod forks;
mod handle;
pub mod host;
pub mod json;
mod local;
mod name;
mod owner;
mod patch;
mod protocol;
mod proxy;
mod registry;
mod remote;
mod requests;
mod script;
mod session;
mod session_log;
mod sessions;
mod spec;
pub mod transfer;

pub use command::{Completion, Exec, default_shell, in_session, signal_all};
pub use handle::Handle;
pub use local::Workspace;
pub use name::Name;
pub use owner::Owner;
pub use patch::patch;
pub use protocol::{Description, Labels};
pub use registry::{NotRunning, Registry};
pub use remote::{ForkRequest, RemoteWorkspace};
pub use session::*;
pub use spec::{StartRequest, WorkspaceSpec, releasing_image};
