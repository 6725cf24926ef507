//! Turns the evidence of a run into a verdict. Everything here is pure: it starts no process and reads no file.
//!
//! [`Judge::by_benchmark`] gives the benchmark's own decision. [`Strict`] then asks whether the patch has earned it.

mod evidence;
mod judge;
mod launches;
pub mod regrade;
mod result;
mod skipped_cases;
mod strict;

#[cfg(test)]
mod tests;

pub use evidence::Evidence;
pub use judge::Judge;
pub use result::{Attempt, Audit, Counts, Fault, Flag, Reused, Verdict};
pub use strict::{Baseline, Strict};
