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
    /// Use subordinate ids where they are granted, except on an image, with --bind, or for a `run` as root
    Auto,
    /// Make every user your own uid on the host, so that each owns every file
    One,
    /// Give each user a subordinate id of its own, and fail if the host grants none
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
