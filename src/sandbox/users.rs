//! The kinds of users that a sandbox can have.

use serde::{Deserialize, Serialize};

/// Which kind of users a sandbox is asked to have.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Users {
    /// One uid, and a command cannot change its user. This is the same on every host, traced or not, as grading needs.
    #[default]
    #[value(skip)]
    Fixed,
    /// Subordinate ids if the host grants them and no host folder is writable, and otherwise one uid
    Auto,
    /// Every user is your own uid on the host, and owns every file
    One,
    /// Each user has a subordinate id of its own; fails if the host grants none
    Subordinate,
}

/// Which kind of users a sandbox has.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UserIds {
    #[default]
    OneUid,
    SubordinateIds,
}

/// Returns whether `user`, written `NAME|UID[:GROUP]`, is root. So is no user at all.
pub fn is_root(user: Option<&str>) -> bool {
    let name = user.and_then(|user| user.split(':').next());
    matches!(name, None | Some("" | "root" | "0"))
}
