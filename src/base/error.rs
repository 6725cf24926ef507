//! The one distinction among errors that changes the exit status: the user's input, or anything else.

use std::fmt;

/// A fault in what the user gave us. The message names the file, the line and the cure.
#[derive(Debug)]
pub struct BadInput(pub String);

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

macro_rules! bad_input {
    ($($arg:tt)*) => {
        anyhow::Error::new($crate::base::error::BadInput(format!($($arg)*)))
    };
}
pub(crate) use bad_input;
