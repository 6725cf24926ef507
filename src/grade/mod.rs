//! Grades one candidate: plans and prepares its instance, gathers evidence in a sandbox or from the cache, and judges it.
//!
//! `pipeline.rs` is the place to start reading.

mod admission;
mod built_base;
mod cache;
mod gather;
mod grader;
mod keys;
mod nested_checkout;
mod options;
mod pipeline;
mod plan;
mod prepare;
mod probe;
mod recording;
mod reference;
mod rerun;
mod resources;
mod result;
mod runs;
mod savings;
mod set_up;
mod task;

pub use grader::{Grader, Readiness};
pub use options::{GradeOptions, ScheduleHints};
pub use plan::{Choices, Plan};
pub use probe::early_exit_patch;
pub use result::{CandidateResult, Digests, Graded};
pub use task::Task;
