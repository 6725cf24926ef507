//! Building and locking root filesystems.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::server::Server;
use crate::support::{Place, Ran, has_program, slow};
use crate::{Suite, tests};

/// Every user on every machine must get these digests. `scripts/relock` rewrites the file.
const DIGESTS: &str = include_str!("../rootfs-digests.txt");
const WITH_ONIGURUMA: &str = "format = 1\nbase = 'bookworm-gcc12'\npackages = ['libonig-dev']\n";

static MIRROR: LazyLock<Option<String>> = LazyLock::new(|| {
    let listed = std::process::Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
        .output();
    let from_apt = || {
        String::from_utf8(listed.ok()?.stdout)
            .ok()?
            .lines()
            .find(|uri| uri.ends_with("/debian/"))
            .map(String::from)
    };
    std::env::var("PROOFBOX_DEBIAN_MIRROR").ok().or_else(from_apt)
});

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        the_oldest_rootfs_builds_and_runs,
        the_default_one_builds_and_runs,
        packages_come_from_the_first_source_that_has_them_whole,
        a_package_that_is_gone_is_named_with_the_flag_that_cures_it,
    );
    tests!(suite, slow(); a_package_that_sets_an_acl_installs, the_newest_one_builds_and_runs, another_store_zone_and_umask_give_the_same_digest, a_store_and_a_lock_of_the_first_release_still_serve);
    let mirror = has_program("curl", "no curl").and(MIRROR.as_ref().map(drop).ok_or("no Debian mirror is configured"));
    tests!(suite, mirror; locking_trusts_only_what_debian_signed);
}

/// Returns the line that `rootfs build` prints for a shipped root filesystem.
pub fn digest_of(name: &str) -> String {
    let digest = DIGESTS.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    format!("{}\n", digest.trim())
}

fn another_store_zone_and_umask_give_the_same_digest() {
    let mut place = Place::apart(&["blobs"]);
    place.wrapper = ["sh", "-c", "umask 077; TZ=Asia/Kathmandu LANG=de_DE exec \"$@\"", "sh"]
        .map(String::from)
        .into();
    place.run(&["rootfs", "verify"]).expect(1).saying("is not built");
    let built = place
        .run(&["rootfs", "build", "bookworm-gcc12"])
        .expect(0)
        .saying("installing");
    assert_eq!(built.stdout, digest_of("bookworm-gcc12"));
    assert_eq!(built.stdout, Place::new().run(&["rootfs", "build"]).stdout);
    let again = place.run(&["rootfs", "build", "bookworm-gcc12"]).expect(0);
    assert_eq!(again.stdout, built.stdout);
    assert_eq!(again.stderr, "");
    place.run(&["rootfs", "list"]).expect(0).saying(built.stdout.trim());
    place.run(&["rootfs", "verify"]).expect(0);
    place.host("truncate -s -1000 ../store/layers/*");
    place.run(&["rootfs", "verify"]).expect(1).saying("is damaged");
}

fn the_oldest_rootfs_builds_and_runs() {
    builds_and_runs("bullseye-gcc10", "tcl10");
}

fn the_default_one_builds_and_runs() {
    builds_and_runs("bookworm-gcc12", "tcl12");
}

fn the_newest_one_builds_and_runs() {
    builds_and_runs("trixie-gcc14", "tcl14");
}

fn builds_and_runs(name: &str, version: &str) {
    let place = Place::new();
    place.write("a.cc", "#include <iostream>\nint main() { std::cout << __GNUC__; }");
    let script = include_str!("rootfs/use-toolchain.sh");
    assert_eq!(place.run(&["rootfs", "build", name]).expect(0).stdout, digest_of(name));
    assert_eq!(
        place
            .run(&["run", "--rootfs", name, "--", "sh", "-c", script])
            .expect(0)
            .stdout,
        version
    );
}

fn a_store_and_a_lock_of_the_first_release_still_serve() {
    const FIRST_DIGEST: &str = "sha256:6f7dcd1bca60b3561faedca798db17a0c83d5e20476657fa05ca8223569309ef\n";
    let place = Place::apart(&["blobs"]);
    let definition = include_str!("../../rootfs/bookworm-gcc12.toml");
    place.write("first.toml", definition.replace(" \"netbase\",", ""));
    let lines = include_str!("../../rootfs/bookworm-gcc12.lock").split_inclusive('\n');
    let lock: String = lines.filter(|line| !line.contains("name = \"netbase\"")).collect();
    place.write("first.lock", lock.replace(" \"netbase\",", ""));
    assert_eq!(
        place.run(&["rootfs", "build", "first.toml"]).expect(0).stdout,
        FIRST_DIGEST
    );
    let offline = place.run(&["rootfs", "build", "--offline"]).expect(0);
    assert_eq!(offline.saying("as release 0.1.0 built it").stdout, FIRST_DIGEST);

    // This lock names the base as that release had it. Locking again would rewrite the file.
    let own_lock = "format = 1\n[[lock]]\nsuite = 'bookworm'\nbase = 'bookworm-gcc12'\nrequested = ['make']\n\
        base_packages = 'sha256:98de8f9b659c3bc743a27cd31eef7accb5e21cf3e129422ab8515c1a45448dad'\n\
        date = '2026-07-11'\npackages = []\n";
    let up_to_date = Place::new();
    up_to_date.write("own.toml", "format = 1\nbase = 'bookworm-gcc12'\npackages = ['make']\n");
    up_to_date.write("own.lock", own_lock);
    let built = up_to_date.run(&["rootfs", "build", "--offline", "own.toml"]).expect(0);
    assert_eq!(built.stdout, digest_of("bookworm-gcc12"));
    assert_eq!(up_to_date.read("own.lock"), own_lock);
}

#[derive(Deserialize)]
struct Lock {
    date: String,
    packages: Vec<LockedPackage>,
}

#[derive(Deserialize)]
struct LockedPackage {
    file: String,
    sha256: String,
}

fn read_own_lock(place: &Place) -> Lock {
    let file: toml::Table = place.read("own.lock").parse().unwrap();
    file["lock"][0].clone().try_into().unwrap()
}

fn packages_come_from_the_first_source_that_has_them_whole() {
    let shared = Place::new();
    shared.write("own.toml", WITH_ONIGURUMA);
    let locked = || shared.run(&["run", "--rootfs", "own.toml", "--locked", "--", "true"]);
    locked().expect(2).saying("own.lock is missing or out of date");
    let digest = shared
        .run(&["rootfs", "build", "own.toml"])
        .expect(0)
        .saying("wrote own.lock")
        .stdout;
    locked().expect(0);
    let lock = shared.read("own.lock");
    shared.write("own.toml", WITH_ONIGURUMA.replace("['", "['ed', '"));
    locked().expect(2).saying("own.lock is missing or out of date");
    assert_eq!(shared.read("own.lock"), lock);
    shared.write("own.toml", WITH_ONIGURUMA);
    let Lock { date, packages } = read_own_lock(&shared);
    let layer = format!(
        "{}.tar.zst",
        digest_of("bookworm-gcc12").trim().trim_start_matches("sha256:")
    );
    let place = Place::apart(&["layers", "refs/rootfs"]);
    place.host(&format!(
        "find ../store/layers -type f ! -name {layer} -delete; cp {}own.* .",
        shared.path("").display()
    ));
    let whole = |hash: &str| std::fs::read(shared.store.join("blobs").join(hash)).unwrap();
    let mut altered = whole(&packages[1].sha256);
    altered[999] ^= 1;
    place.write(
        &format!("served/mirror/{}", packages[0].file),
        whole(&packages[0].sha256),
    );
    place.write(&format!("served/mirror/{}", packages[1].file), altered);
    let server = Server::start(place.path("served"), 1);
    let build = || {
        let mut command = place.command(&["rootfs", "build", "own.toml"]);
        command
            .env("PROOFBOX_DEBIAN_MIRROR", format!("{}/mirror", server.url))
            .env("PROOFBOX_DEBIAN_SNAPSHOT", format!("{}/old", server.url));
        Ran::of(command.env("no_proxy", "127.0.0.1"))
    };
    build()
        .expect(1)
        .saying("libonig5")
        .saying("SHA-256 is not the one pinned")
        .saying("HTTP 404");
    place.write(
        &format!("served/old/{}T235959Z/{}", date.replace('-', ""), packages[1].file),
        whole(&packages[1].sha256),
    );
    assert_eq!(build().expect(0).stdout, digest);
    place
        .run(&[
            "run",
            "--rootfs",
            "own.toml",
            "--",
            "test",
            "-f",
            "/usr/include/oniguruma.h",
        ])
        .expect(0);
}

/// Debian 11's systemd lets the group `adm` read its journal, and fails to install if the kernel calls that invalid.
fn a_package_that_sets_an_acl_installs() {
    let place = Place::new();
    place.write(
        "own.toml",
        "format = 1\nbase = 'bullseye-gcc10'\npackages = ['systemd']\n",
    );
    let command = ["run", "--rootfs", "own.toml", "--", "systemctl", "--version"];
    assert!(place.run(&command).expect(0).stdout.starts_with("systemd 247"));
}

fn a_package_that_is_gone_is_named_with_the_flag_that_cures_it() {
    let place = Place::new();
    place.write("own.toml", WITH_ONIGURUMA);
    place.run(&["rootfs", "lock", "own.toml"]).expect(0);
    let LockedPackage { file, sha256 } = read_own_lock(&place).packages.remove(0);
    let current = place.read("own.lock");
    place.write(
        "own.lock",
        current
            .replace(&file, &file.replace("_amd64", "+gone_amd64"))
            .replace(&sha256, &"0".repeat(64)),
    );
    let snapshots = format!("file:{}", place.path("none").display());
    let build = |flags: &[&str]| {
        Ran::of(
            place
                .command(&[&["rootfs", "build", "own.toml"], flags].concat())
                .env("PROOFBOX_DEBIAN_SNAPSHOT", &snapshots),
        )
    };
    build(&[])
        .expect(1)
        .saying("package libonig-dev")
        .saying("can be had from no source")
        .saying("--relock");
    build(&["--relock"]).expect(0);
    assert_eq!(place.read("own.lock"), current);
}

fn locking_trusts_only_what_debian_signed() {
    let place = Place::new();
    let mirror = MIRROR.as_ref().unwrap().trim_end_matches('/');
    place.host(&format!("curl -fsSL -o signed {mirror}/dists/bookworm/InRelease"));
    let signed = place.read("signed");
    let server = Server::start(place.path("served"), 0);
    for (suite, release, complaint) in [
        (
            "bookworm",
            signed.replacen("Origin: Debian", "Origin: Debain", 1),
            "no good signature",
        ),
        ("bookworm", "Codename: bookworm\n".to_owned(), "not a signed message"),
        ("trixie", signed.clone(), "for another release"),
        ("bookworm", signed.clone(), "not the file that InRelease signs"),
    ] {
        place.write(&format!("served/dists/{suite}/InRelease"), release);
        place.write(&format!("served/dists/{suite}/main/binary-amd64/Packages.xz"), "other");
        place.write("own.toml", format!("format = 1\nsuite = '{suite}'"));
        let mut command = place.command(&["rootfs", "lock", "own.toml"]);
        command
            .env("PROOFBOX_DEBIAN_MIRROR", &server.url)
            .env("PROOFBOX_DEBIAN_SNAPSHOT", &server.url)
            .env("no_proxy", "127.0.0.1");
        Ran::of(&mut command).expect(1).saying(complaint);
        assert!(!place.path("own.lock").exists());
    }
}
