//! The error types that every module shares, and finding an error's typed cause.

use std::error::Error;
use std::sync::Arc;

/// A fault in what the user gave us, which has its own exit status. The message names the file, the line and the cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

macro_rules! bad_input {
    ($($arg:tt)*) => {
        anyhow::Error::new($crate::base::error::BadInput(format!($($arg)*)))
    };
}
pub(crate) use bad_input;

/// The error of shared work that has failed more than once in a row, as each of its callers gets it.
#[derive(Debug)]
pub struct RepeatedFailure(pub(super) Arc<anyhow::Error>);

impl std::fmt::Display for RepeatedFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it keeps failing")
    }
}

impl Error for RepeatedFailure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&**self.0)
    }
}

/// Returns the cause or context of type `T` in `error`.
///
/// Unlike `downcast_ref`, it also looks inside a [`RepeatedFailure`], so use it on errors of shared work.
pub fn find<T: Error + Send + Sync + 'static>(error: &anyhow::Error) -> Option<&T> {
    error.downcast_ref().or_else(|| {
        error.chain().find_map(|cause| match cause.downcast_ref() {
            Some(RepeatedFailure(shared)) => find(shared),
            None => cause.downcast_ref(),
        })
    })
}
