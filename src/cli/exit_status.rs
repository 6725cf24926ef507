//! The exit statuses that commands share.

pub use crate::sandbox::{OUR_FAULT, TIMED_OUT};

/// Part of the work could not be done. A patch that merely fails its tests does not cause this.
pub const SOME_NOT_DONE: u8 = 1;
/// The command line or an input file is wrong.
pub const BAD_INPUT: u8 = 2;

/// Returns 0 if all the work was done, and [`SOME_NOT_DONE`] otherwise.
pub fn success_if(is_all_done: bool) -> u8 {
    if is_all_done { 0 } else { SOME_NOT_DONE }
}

/// Returns the status that a shell reports for a process that `signal` ended.
pub fn after_signal(signal: i32) -> u8 {
    128 + signal as u8
}
