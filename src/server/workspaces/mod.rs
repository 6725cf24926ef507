//! The routes below `/workspaces`. See docs/reference/workspaces.md.
//!
//! A client sees only the workspaces that this server has started, and can give them nothing of the host. Work on a
//! workspace blocks, so each request gets a thread.

mod bodies;
mod dispatcher;
mod fleet;
mod operations;

pub use dispatcher::Dispatcher;
pub use fleet::Fleet;
pub use operations::Call;
