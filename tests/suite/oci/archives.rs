//! Definitions that name an apt archive of their own, or an image.

use super::image::{Image, Layer};
use super::{import, slow, tree};
use crate::server::Server;
use crate::support::{Place, Ran, has_program};
use crate::{Suite, tests};

const SUITES: &str = "suite = 'jolly'\nupdates = ['jolly-updates']\ncomponents = ['main', 'universe']";

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); a_definition_that_cannot_work_is_refused_by_its_line);
    let tools =
        has_program("gpg-agent", "GnuPG is not installed").and(has_program("dpkg-deb", "dpkg is not installed"));
    tests!(suite, tools; an_archive_is_trusted_only_through_its_keyring);
    tests!(suite, tools.and(slow()); its_packages_install_on_a_toolchain_and_on_an_image);
}

fn with_archive(place: &Place) -> Server {
    place.host(include_str!("scripts/make-archive.sh"));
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
    place.host("truncate -s 99 served/dists/jolly/main/binary-amd64/Packages.gz");
    place.host("echo >> served/flat/Release");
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
    let server = with_archive(&place);
    let image = "toolchain";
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
