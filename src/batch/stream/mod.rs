//! Grades candidates that keep coming, for `score` and `serve`.
//!
//! A line of input is parsed into a request, takes a permit from the capacity, waits in the backlog, and gets exactly
//! one result.

mod answer;
mod backlog;
mod capacity;
mod images;
mod line;
mod statistics;
mod workers;

pub use answer::{Answer, AnswerSender, RefusalKind};
pub use backlog::Status;
pub use capacity::Unavailable;
pub use line::{Cancellation, Line, Parser};
pub use statistics::{LATENCY_BUCKETS, Statistics};
pub use workers::{Intake, Settings, grade};
