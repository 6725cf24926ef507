//! Downloading on hosts that have no Debian mirror, sit behind a proxy, or meet a rate limit. All stays on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::project::{Benchmark, Project, RECIPE, column};
use crate::server::{Reply, Server};
use crate::support::{Background, Place, Ran, eventually, has_program};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, has_program("squid", "Squid is not installed"); plain_http_passes_through_squid);
    tests!(suite, has_program("apt-cacher-ng", "apt-cacher-ng is not installed"); plain_http_passes_through_apt_cacher_ng);
    tests!(suite, has_program("unshare", "no unshare"); with_no_mirror_in_apt_debians_own_come_first);
    tests!(suite, Ok(());
        a_busy_snapshot_archive_is_waited_for_and_an_outage_is_no_reason_to_relock,
        a_registrys_quota_is_announced_and_ends_the_pulling,
        a_clone_that_fails_once_is_tried_again,
    );
}

const PACKAGE_PATH: &str = "pool/main/c/calc/calc_1_amd64.deb";
const PACKAGE: &str = "It is only downloaded.";

/// Returns a place whose `own.toml` is locked to one made-up package.
fn place_with_a_lock() -> Place {
    let place = Place::apart(&[]);
    place.write("own.toml", "format = 1\nsuite = 'bookworm'\npackages = ['calc']\n");
    let sha256 = hex::encode(Sha256::digest(PACKAGE));
    let size = PACKAGE.len();
    let lock = format!(
        "format = 1\n[[lock]]\nsuite = 'bookworm'\nrequested = ['calc']\ndate = '2026-01-01'\n\
         packages = [{{ name = 'calc', version = '1', file = '{PACKAGE_PATH}', size = {size}, sha256 = '{sha256}' }}]\n"
    );
    place.write("own.lock", lock);
    place
}

/// Returns a command that downloads the package, with no proxy of the user's and with `snapshots` as the last resort.
fn download(place: &Place, snapshots: &Server) -> Command {
    let mut command = place.command(&["rootfs", "build", "own.toml"]);
    for name in [
        "all_proxy",
        "https_proxy",
        "http_proxy",
        "no_proxy",
        "proofbox_debian_mirror",
    ] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command.env("PROOFBOX_DEBIAN_SNAPSHOT", &snapshots.url);
    command
}

/// The package is no real one, so the build fails once it has been downloaded.
#[track_caller]
fn assert_downloads(place: &Place, command: &mut Command) -> Ran {
    let ran = Ran::of(command);
    let blob = place.store.join("blobs").join(hex::encode(Sha256::digest(PACKAGE)));
    assert!(blob.exists(), "{ran:?}");
    ran
}

/// apt-cacher-ng can neither listen on nor reach the high ports that the kernel would choose.
fn free_port(first: u16) -> u16 {
    (first..32768)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Downloads from `mirror` through the proxy that `start` runs on `port`, and returns the requests that the mirror got.
fn through_proxy(place: &Place, mirror: &Server, port: u16, start: &mut Command) -> Vec<crate::server::Request> {
    let _proxy = Background::start(start);
    eventually("the proxy listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut command = download(place, mirror);
    command.env("PROOFBOX_DEBIAN_MIRROR", format!("{}/debian", mirror.url));
    assert_downloads(place, command.env("http_proxy", format!("http://127.0.0.1:{port}")));
    mirror.take_whole_requests()
}

fn plain_http_passes_through_squid() {
    let place = place_with_a_lock();
    let mirror = Server::answering(|_| Reply::new(200, PACKAGE));
    let port = free_port(23128);
    let settings = format!(
        "http_port 127.0.0.1:{port}\nacl tunnel method CONNECT\nhttp_access deny tunnel\nhttp_access allow all\n\
         pid_filename none\naccess_log none\ncache_log /dev/null\npinger_enable off\ncache deny all\ncache_mem 0\n\
         visible_hostname localhost\ndns_nameservers 127.0.0.1\nudp_incoming_address 127.0.0.1\nmax_filedescriptors 1024\n"
    );
    place.write("squid.conf", settings);
    // A killed Squid leaves shared memory under its name, which would stop another user's.
    let name = format!("test{}", std::process::id());
    let mut squid = Command::new("squid");
    squid.args(["-N", "-n", &name, "-f"]).arg(place.path("squid.conf"));
    let requests = through_proxy(&place, &mirror, port, &mut squid);
    place.host(&format!("rm -f /dev/shm/{name}-*.shm"));
    assert!(requests[0].header("via").unwrap().contains("squid"));
}

fn plain_http_passes_through_apt_cacher_ng() {
    let place = place_with_a_lock();
    let mirror = Server::on_port(free_port(23180), |_| Reply::new(200, PACKAGE));
    let port = free_port(23142);
    place.write("no-srv.c", include_str!("downloads/no-srv-records.c"));
    place.host("mkdir cache; cc -shared -fPIC -o no-srv.so no-srv.c");
    let cache = place.path("cache").display().to_string();
    let mut cacher = Command::new("apt-cacher-ng");
    cacher.env("LD_PRELOAD", place.path("no-srv.so"));
    cacher.args([
        "ForeGround=1",
        "BindAddress=127.0.0.1",
        "AllowUserPorts=0",
        "SocketPath=",
    ]);
    cacher.args([
        format!("Port={port}"),
        format!("CacheDir={cache}"),
        format!("LogDir={cache}"),
    ]);
    let requests = through_proxy(&place, &mirror, port, &mut cacher);
    assert!(requests[0].header("user-agent").unwrap().contains("Cacher"));
}

/// A stand-in for a proxy answers every request itself, so no mirror is reached.
fn with_no_mirror_in_apt_debians_own_come_first() {
    let proxy = Server::answering(|request| match request.path.contains("archive.debian.org") {
        true => Reply::new(200, PACKAGE),
        false => Reply::new(404, ""),
    });
    let mut place = place_with_a_lock();
    place.write("apt/sources.list", "deb http://vendor.test/linux/debian stable main\n");
    let scratch = place.scratch.clone();
    place = place.on_host("[ ! -d /etc/apt ] || mount --bind apt /etc/apt");
    place.scratch = scratch;
    assert_downloads(&place, download(&place, &proxy).env("http_proxy", &proxy.url));
    let hosts = ["ftp.us", "ftp.de", "ftp.jp", "archive"];
    let expected = hosts.map(|host| format!("http://{host}.debian.org/debian/{PACKAGE_PATH}"));
    assert_eq!(proxy.take_requests(), expected);
}

fn a_busy_snapshot_archive_is_waited_for_and_an_outage_is_no_reason_to_relock() {
    let place = place_with_a_lock();
    let mirror = Server::answering(|_| Reply::new(404, ""));
    let through = |snapshots: &Server| {
        let mut command = download(&place, snapshots);
        command.env("PROOFBOX_DEBIAN_MIRROR", &mirror.url);
        command
    };
    Ran::of(&mut through(&mirror)).expect(1).saying("--relock");
    let broken = Server::answering(|_| Reply::new(200, PACKAGE).cut_at(0));
    let ran = Ran::of(&mut through(&broken)).expect(1).saying("Try again later");
    assert!(!ran.stderr.contains("--relock"), "{ran:?}");

    let mut statuses = [503, 429, 503].into_iter();
    let busy = Server::answering(move |_| Reply::new(statuses.next().unwrap_or(200), PACKAGE));
    assert_downloads(&place, &mut through(&busy)).saying("HTTP 503; trying again in 4 s");
}

fn a_registrys_quota_is_announced_and_ends_the_pulling() {
    let registry = Server::answering(|_| {
        Reply::new(429, "")
            .with("ratelimit-remaining", "0;w=21600")
            .with("Retry-After", "9000")
    });
    let project = Project::at(Place::apart(&[]));
    let mut rows = String::new();
    let mut row = project.row(Benchmark::Multilingual);
    for number in 0..20 {
        row["instance_id"] = format!("acme__calc-{number}").into();
        row["image"] = format!("acme/calc:{number}").into();
        rows += &format!("{row}\n");
    }
    project.place.write("rows.jsonl", rows);
    let mut command = project
        .place
        .command(&["eval", "rows.jsonl", "--images", "--check", "--json", "-j", "1"]);
    command.env("PROOFBOX_REGISTRY_MIRROR", registry.url.trim_start_matches("http://"));
    let ran = Ran::of(&mut command)
        .expect(1)
        .saying("this run needs 20 images")
        .saying("0 of 20 instances are sound on this host, 20 not checked");
    let results = ran.records();
    for reason in column(&results, "reason") {
        assert!(
            reason.contains("allows no more pulls") && reason.contains("log in"),
            "{reason}"
        );
    }
    assert_eq!(
        registry.take_requests().len(),
        2,
        "one asks for the quota, and one is refused"
    );
    assert_eq!(project.place.json("check.run.json")["unsound"], json!({}));
}

fn a_clone_that_fails_once_is_tried_again() {
    let project = Project::at(crate::store::with_toolchain(&[]));
    let place = &project.place;
    place
        .host("git clone -q --bare repos/acme/calc forge/acme/calc.git; git -C forge/acme/calc.git update-server-info");
    let forge = Server::start(place.path("forge"), 1);
    place.write("rows.jsonl", project.row(Benchmark::SweBenchC).to_string());
    place.write("recipe.toml", RECIPE);
    let mut command = place.command(&["eval", "rows.jsonl", "--gold", "--recipe", "recipe.toml", "--json"]);
    command.env("PROOFBOX_FORGE", &forge.url).env("no_proxy", "127.0.0.1");
    assert_eq!(
        column(&Ran::of(&mut command).expect(0).records(), "outcome"),
        ["resolved"]
    );
}
