//! Definitions that name an apt archive of their own, or an image.

use super::image::{Image, Layer};
use super::{import, slow, tree};
use crate::server::Server;
use crate::support::{Place, Ran, has_program};
use crate::{Suite, tests};

/// A signed suite with two components and its updates, and a flat archive in the older form.
const MAKE_ARCHIVE: &str = r#"
export GNUPGHOME=$(mktemp -d); trap 'gpgconf --kill all; rm -rf $GNUPGHOME' EXIT
for name in own other; do gpg -q --batch --passphrase '' --quick-gen-key $name@example.invalid ed25519 sign never; done
gpg --export other@ own@ > own.gpg; gpg --armor --export own@ | sed 's/$/\r/' > own.asc; gpg --export other@ > other.gpg
package() {
    mkdir -p tree/DEBIAN tree/usr/share "served/pool" "served/$1"; chmod 755 tree/DEBIAN; rm -f tree/usr/share/*
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: m\nDescription: d\n%b' $2 $3 "$4" > tree/DEBIAN/control
    echo $2 $3 > tree/usr/share/$2; deb=pool/$2_$3.deb; dpkg-deb -b tree served/$deb > /dev/null
    { cat tree/DEBIAN/control; echo Filename: $deb; echo Size: $(stat -c %s served/$deb)
      echo SHA256: $(sha256sum < served/$deb | cut -c -64); echo; } >> served/$1/Packages
}
release() (
    cd served/$1; find . -name Packages -exec gzip {} +
    { printf 'Suite: %s\nDate: Thu, 21 Apr 2022 17:16:08 UTC\nSHA256:\n' ${1##*/}
      for list in $(find * -name Packages.gz); do echo " $(sha256sum < $list | cut -c -64) $(stat -c %s $list) $list"; done; } > Release
    gpg -q -u own@ $2 -o $3 Release
)
package dists/jolly/main/binary-amd64 helper 1
package dists/jolly/universe/binary-amd64 greeter 1 'Depends: helper, libc6\n'
package dists/jolly-updates/main/binary-amd64 helper 2
package dists/jolly-updates/universe/binary-amd64 unwanted 1
package flat helper 3
release dists/jolly --clearsign InRelease; release dists/jolly-updates --clearsign InRelease; release flat -b Release.gpg
"#;
const SUITES: &str = "suite = 'jolly'\nupdates = ['jolly-updates']\ncomponents = ['main', 'universe']";

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); a_definition_that_cannot_work_is_refused_by_its_line);
    let tools =
        has_program("gpg-agent", "GnuPG is not installed").and(has_program("dpkg-deb", "dpkg is not installed"));
    tests!(suite, tools; an_archive_is_trusted_only_through_its_keyring);
    tests!(suite, tools.and(slow()); its_packages_install_on_a_toolchain_and_on_an_image);
}

fn with_archive(place: &Place) -> Server {
    place.host(MAKE_ARCHIVE);
    Server::start(place.path("served"), 0)
}

fn define(place: &Place, server: &Server, base: &str, keyring: &str, rest: &str) {
    place.write(
        "own.toml",
        format!(
            "format = 1\nbase = '{base}'\narchive = '{}'\nkeyring = '{keyring}'\n{rest}",
            server.url
        ),
    );
}

fn run(place: &Place, arguments: &[&str]) -> Ran {
    Ran::of(place.command(arguments).env("no_proxy", "127.0.0.1"))
}

fn a_definition_that_cannot_work_is_refused_by_its_line() {
    let place = Place::apart(&[]);
    let imported = import(&place, &Image::new(&[Layer::base()]), "bare");
    place.write("empty.gpg", "");
    let archive = "suite = 'a'\narchive = 'file:/none'";
    for (text, complaint) in [
        (archive, "own.toml:3: `archive` needs `keyring`"),
        ("suite = 'a'\nkeyring = 'k'", "own.toml:3: `keyring` needs `archive`"),
        (
            "suite = 'a'\nkeyring = 'k'\narchive = 'ppa:a/b'",
            "own.toml:4: `archive` should begin with",
        ),
        (
            "base = 'bare'\ncomponents = ['main']",
            "own.toml:3: this needs a `suite`",
        ),
        ("suite = '../a'", "own.toml:2: `suite` should be"),
        ("base = 'bookworm-gcc12'\nsuite = 'trixie'", "needs one of"),
        (
            &format!("{archive}\nkeyring = 'none.gpg'"),
            "keyring none.gpg: No such file",
        ),
        (
            &format!("{archive}\nkeyring = 'empty.gpg'"),
            "holds no OpenPGP public key",
        ),
        ("base = 'bare'\npackages = ['make']", "bare has no /var/lib/dpkg/status"),
    ] {
        place.write("own.toml", format!("format = 1\n{text}\n"));
        place
            .run(&["rootfs", "build", "own.toml", "--offline"])
            .expect(2)
            .saying(complaint);
    }
    place.write("own.toml", "format = 1\nbase = 'bare'");
    assert_eq!(
        place
            .run(&["rootfs", "build", "own.toml", "--offline"])
            .expect(0)
            .stdout,
        imported
    );
    assert_eq!(tree(&place, "own.toml", &[]), tree(&place, "bare", &[]));
}

fn an_archive_is_trusted_only_through_its_keyring() {
    let place = Place::apart(&[]);
    let server = with_archive(&place);
    let status = "Package: libc6\nStatus: install ok installed\nVersion: 2\n\nPackage: helper\nStatus: deinstall ok config-files\nVersion: 1\n";
    import(
        &place,
        &Image::new(&[Layer::base().file("var/lib/dpkg/status", status)]),
        "other-os",
    );
    let lock = |keyring, rest: &str| {
        define(&place, &server, "other-os", keyring, rest);
        place.host("rm -f own.lock");
        run(&place, &["rootfs", "lock", "own.toml"])
    };
    let locked = || place.host("grep -o 'pool/[^\"]*' own.lock");
    let greeter = format!("{SUITES}\npackages = ['greeter']");
    for keyring in ["own.gpg", "own.asc"] {
        lock(keyring, &greeter).expect(0);
        assert_eq!(locked(), "pool/greeter_1.deb\npool/helper_2.deb\n");
    }
    let flat = "suite = 'flat/'\npackages = ['helper']";
    lock("own.gpg", flat).expect(0);
    assert_eq!(locked(), "pool/helper_3.deb\n");
    lock("own.gpg", "suite = 'jolly'\npackages = ['greeter']")
        .expect(1)
        .saying("has no package greeter");
    lock("other.gpg", &greeter)
        .expect(1)
        .saying("InRelease has no good signature by a key in other.gpg");
    lock("other.gpg", flat)
        .expect(1)
        .saying("Release has no good signature");
    place.host("cd served; cp flat/Packages.gz dists/jolly/main/binary-amd64; truncate -s 99 dists/jolly/main/*/*; echo >> flat/Release");
    lock("own.gpg", &greeter)
        .expect(1)
        .saying("is not the file that InRelease signs");
    lock("own.gpg", flat).expect(1).saying("Release has no good signature");
    place.write("own.toml", "format = 1\nbase = 'other-os'\npackages = ['make']");
    place
        .run(&["rootfs", "lock", "own.toml", "--offline"])
        .expect(2)
        .saying("is not a Debian release");
}

fn its_packages_install_on_a_toolchain_and_on_an_image() {
    let place = Place::apart(&["blobs", "layers", "refs/rootfs"]);
    let (server, image) = (with_archive(&place), "toolchain");
    place
        .run(&["rootfs", "export", "bookworm-gcc12", "-o", "x.tar"])
        .expect(0);
    place
        .run(&["rootfs", "import", "oci-archive:x.tar", "--name", image])
        .expect(0);
    for base in ["bookworm-gcc12", image] {
        // One package is Debian's, whose suite an image tells by itself.
        define(
            &place,
            &server,
            base,
            "own.gpg",
            &format!("{SUITES}\npackages = ['greeter', 'libonig5']"),
        );
        let show = "cat /usr/share/greeter /usr/share/helper; dpkg --audit; dpkg-query -Wf '${Status}' libonig5";
        let said = run(&place, &["run", "--rootfs", "own.toml", "--", "sh", "-c", show])
            .expect(0)
            .stdout;
        assert_eq!(said, "greeter 1\nhelper 2\ninstall ok installed");
    }
}
