//! What a backend hands back when it has started a sandbox.

use std::os::unix::net::UnixStream;

use super::gateway::GatewayControl;
use crate::sandbox::Isolation;

/// The fields are dropped in order. Closing the sockets ends the sandbox, and the resources then wait for that.
pub struct Connection {
    pub keeper: UnixStream,
    /// The keeper of a virtual machine has none on the host.
    pub keeper_pid: Option<i32>,
    pub init: UnixStream,
    pub isolation: Isolation,
    pub gateway: Option<GatewayControl>,
    /// Dropping this waits for the sandbox's processes and removes its files.
    pub resources: Box<dyn Send>,
}
