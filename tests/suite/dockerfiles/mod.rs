//! Building Dockerfiles.

mod bad_input;
mod cache;
mod isolation;
mod peers;
mod tasks;
mod uses;

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::Suite;
use crate::support::{HOME, Place, Ran};

pub fn register(suite: &mut Suite) {
    bad_input::register(suite);
    cache::register(suite);
    isolation::register(suite);
    peers::register(suite);
    tasks::register(suite);
    uses::register(suite);
}

/// Returns the tarball of a small tree with a shell.
fn base_tarball() -> &'static str {
    static TARBALL: LazyLock<PathBuf> = LazyLock::new(|| {
        let place = Place::new();
        let script = include_str!("make-base.sh");
        place
            .run(&["run", "--copy-out", "base.tar", "--", "sh", "-ec", script])
            .expect(0);
        std::fs::rename(place.path("base.tar"), HOME.join("dockerfile-base.tar")).unwrap();
        HOME.join("dockerfile-base.tar")
    });
    TARBALL.to_str().unwrap()
}

/// Returns a place whose store has only the image `base`.
fn place_with_base() -> Place {
    let place = Place::apart(&[]);
    place
        .run(&["rootfs", "import", base_tarball(), "--name", "base"])
        .expect(0);
    place
}

/// Writes a Dockerfile, and builds it under the name `built`.
fn build(place: &Place, dockerfile: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    place.write("Dockerfile", dockerfile);
    place.run(&[&["rootfs", "build", ".", "--name", "built"], flags].concat())
}

/// Returns what a shell command prints in the root filesystem `rootfs`.
#[track_caller]
fn output_in(place: &Place, rootfs: &str, script: &str) -> String {
    let ran = place.run(&["run", "--rootfs", rootfs, "--no-checkout", "--", "sh", "-ec", script]);
    ran.expect(0).stdout
}
