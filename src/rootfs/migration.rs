//! Keeps the locks and stores of release 0.1.0 usable. Its shipped toolchains were today's, less the package netbase.

use super::built::Built;
use crate::base::{notice, offline};
use crate::debian::Locked;
use crate::store::{Kind, Store};

/// Returns a shipped toolchain's lock as 0.1.0 had it.
pub fn without_netbase(locked: &Locked) -> Locked {
    let mut earlier = locked.clone();
    earlier.packages.retain(|package| package.name.as_str() != "netbase");
    earlier
}

/// Returns the toolchain of 0.1.0 in place of `locked`, if the store has only that one and may not download.
pub fn lock_for_offline_store(store: &Store, name: &str, locked: Locked) -> Locked {
    let is_built = |locked: &Locked| {
        let key = Built::default().key_for_installing(locked);
        store.find_layer(Kind::Rootfs, key).is_some()
    };
    if !offline::is_on() || is_built(&locked) {
        return locked;
    }
    let earlier = without_netbase(&locked);
    if !is_built(&earlier) {
        return locked;
    }
    notice::say_once(format!(
        "using {name} as release 0.1.0 built it, with no /etc/services; `proofbox fetch` brings it up to date"
    ));
    earlier
}
