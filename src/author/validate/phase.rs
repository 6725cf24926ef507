//! The three states of the checkout in which a row's tests are run.

/// Cast to `usize`, a phase is its position in [`Phase::ALL`].
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The base commit as it is.
    Base,
    /// The base commit with the test patch.
    Tests,
    /// The base commit with the test patch and the fix.
    Fix,
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::Base, Self::Tests, Self::Fix];

    pub fn name(self) -> &'static str {
        match self {
            Self::Base => "base",
            Self::Tests => "tests",
            Self::Fix => "fix",
        }
    }
}
