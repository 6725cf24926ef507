//! What one connection holds of the server's resources.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::budget::{Budget, Claim};

pub struct Client {
    /// Notifying this closes the connection.
    pub hang_up: Arc<Notify>,
    connections: Arc<Budget>,
    /// The connection's claim on `connections`. There is none while the client waits for grading.
    idle_claim: Mutex<Option<Claim>>,
}

/// While this lives, the connection is not closed to make room for others. `--queue` bounds how many there can be.
pub struct AwaitingResults(Arc<Client>);

impl Client {
    pub fn new(connections: &Arc<Budget>) -> Arc<Self> {
        let client = Self {
            hang_up: Arc::default(),
            connections: connections.clone(),
            idle_claim: Mutex::default(),
        };
        client.renew_claim();
        Arc::new(client)
    }

    /// Makes this the last of the present connections to be closed for want of room.
    pub fn renew_claim(&self) {
        let mut claim = self.idle_claim.lock().unwrap();
        // The old claim goes first, or the new one might push out another client.
        *claim = None;
        *claim = Some(self.connections.claim(1, &self.hang_up));
    }

    pub fn await_results(self: &Arc<Self>) -> AwaitingResults {
        *self.idle_claim.lock().unwrap() = None;
        AwaitingResults(self.clone())
    }
}

impl Drop for AwaitingResults {
    fn drop(&mut self) {
        self.0.renew_claim();
    }
}
