//! The HTTP API of `proofbox serve`. See docs/reference/scoring.md and docs/reference/workspaces.md.
//!
//! Nothing that waits for one client may be something that another client needs. So a candidate leaves the queue when
//! its result is made, read or not, and all that a slow client can hold is in a [`budget::Budget`].

mod budget;
mod client;
mod connections;
mod listener;
mod metrics;
mod rejection;
mod routes;
mod token;
mod upload;
mod workspaces;

pub use connections::{Settings, serve};
pub use listener::{Address, parse_loopback};
pub use token::Token;
pub use workspaces::Fleet;
