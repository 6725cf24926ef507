//! Checks against the tools that people use: umoci, skopeo, podman and Debian's docker-registry.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::json;

use super::image::intricate;
use super::{import, slow, tree};
use crate::project::{Benchmark, Project};
use crate::support::{Place, Ran, has_program};
use crate::{Need, Suite, tests};

/// The password of `me` is `secret`.
const PASSWORDS: &str = "me:$2y$04$MvBzFHVvCPSiRA2L8JeWe..Ta6MckwSgevpode6tRS/bABG97GZpG\n";

pub fn register(suite: &mut Suite) {
    let tools = has_program("umoci", "umoci is not installed").and(has_program("skopeo", "skopeo is not installed"));
    tests!(suite, tools; every_kind_of_file_imports_to_the_tree_that_umoci_unpacks);
    let registry = tools.and(has_program("docker-registry", "docker-registry is not installed"));
    tests!(suite, registry; a_real_registry_serves_that_tree_with_and_without_a_password);
    let podman = has_podman();
    tests!(suite, podman; podman_runs_an_export_and_what_it_builds_on_it_comes_back);
    tests!(suite, podman.and(slow()); podman_runs_an_exported_instance);
}

pub fn has_podman() -> Need {
    has_program("podman", "podman is not installed")?;
    has_program("runc", "runc is not installed")?;
    if rustix::process::geteuid().is_root() {
        return Err("as root, podman would make cgroups of its own on the host");
    }
    Ok(())
}

/// Writes the intricate image to `oci:layout:v1` with two more layers, and returns its tree as umoci sees it.
fn unpacked_by_umoci(place: &Place) -> String {
    intricate().write(place, "layout");
    let listed = place.host(include_str!("scripts/unpack-with-umoci.sh"));
    assert!(
        listed.contains("/usr/third 100644 links=3") && listed.contains("/shut 40500"),
        "{listed}"
    );
    listed
}

#[track_caller]
fn assert_same_tree(ours: &str, theirs: &str) {
    // In an overlay, as in Docker's, a file's count of links includes the names that upper layers hide.
    let ours = &ours.replace("/pair-b 100644 links=2", "/pair-b 100644 links=1");
    let only_in = |one: &str, other: &str| {
        Vec::from_iter(one.lines().filter(|line| !other.lines().any(|it| it == *line))).join("\n")
    };
    assert!(
        ours == theirs,
        "only ours:\n{}\nonly theirs:\n{}",
        only_in(ours, theirs),
        only_in(theirs, ours)
    );
}

fn every_kind_of_file_imports_to_the_tree_that_umoci_unpacks() {
    let place = Place::apart(&[]);
    let expected = unpacked_by_umoci(&place);
    let imported = place
        .run(&["rootfs", "import", "oci:layout:v1", "--name", "x"])
        .expect(0)
        .stdout;
    assert_same_tree(&tree(&place, "x", &[]), &expected);
    assert_same_tree(&tree(&place, "x", &["--no-overlay"]), &expected);
    place.host(include_str!("scripts/copy-with-skopeo.sh"));
    for source in [
        "oci-archive:oci.tar",
        "docker-archive:saved.tar:localhost/x:1",
        "saved.tar.gz",
        "dir:flat",
        "oci:zstd",
    ] {
        place.host("rm -r ../store");
        assert_eq!(
            place.run(&["rootfs", "import", source, "--name", "x"]).expect(0).stdout,
            imported,
            "{source}"
        );
    }
    place.host("umoci unpack --rootless --image layout:v1 whole");
    place.host("unshare -r tar -C whole/rootfs -cJf x.txz .");
    place.host("unshare -r rm -r whole");
    let mut piped = place.command(&["rootfs", "import", "tarball:-", "--name", "bare"]);
    let mut cat = Command::new("cat")
        .arg(place.path("x.txz"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    Ran::of(piped.stdin(cat.stdout.take().unwrap())).expect(0);
    cat.wait().unwrap();
    assert_same_tree(&tree(&place, "bare", &[]), &expected);
}

struct RealRegistry {
    child: Child,
    host: String,
}

impl RealRegistry {
    fn start(place: &Place, settings: &str) -> Self {
        let storage = json!({"filesystem": {"rootdirectory": place.path("registry")}});
        place.write(
            "registry.yml",
            format!("version: 0.1\nstorage: {storage}\nhttp: {{addr: '127.0.0.1:0'}}\n{settings}"),
        );
        let mut command = Command::new("docker-registry");
        command
            .arg("serve")
            .arg(place.path("registry.yml"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut registry = Self {
            child: command.spawn().unwrap(),
            host: String::new(),
        };
        let mut log = BufReader::new(registry.child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let address = |line: String| Some(line.split_once("listening on ")?.1.split(['"', ',']).next()?.to_owned());
        registry.host = log.find_map(address).unwrap();
        std::thread::spawn(move || log.count());
        registry
    }
}

impl Drop for RealRegistry {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn a_real_registry_serves_that_tree_with_and_without_a_password() {
    let place = Place::apart(&[]);
    let expected = unpacked_by_umoci(&place);
    let pull = |host: &str, tag: &str| {
        place.host("rm -rf ../store");
        let mut command = place.command(&[
            "rootfs",
            "import",
            &format!("docker://{host}/own/x:{tag}"),
            "--name",
            "x",
        ]);
        Ran::of(
            command
                .env("DOCKER_CONFIG", place.path(""))
                .env_remove("REGISTRY_AUTH_FILE"),
        )
    };
    let open = RealRegistry::start(&place, "");
    for format in ["oci", "v2s2"] {
        let to = format!("docker://{}/own/x:{format}", open.host);
        place.host(&format!(
            "NO_PROXY=127.0.0.1 skopeo --insecure-policy copy -q --dest-tls-verify=false -f {format} oci:layout:v1 {to}"
        ));
        pull(&open.host, format).expect(0);
        assert_same_tree(&tree(&place, "x", &[]), &expected);
    }
    pull(&open.host, "none").expect(2).saying("has no such image");
    drop(open);

    place.write("passwords", PASSWORDS);
    let shut = RealRegistry::start(
        &place,
        &format!(
            "auth: {}",
            json!({"htpasswd": {"realm": "r", "path": place.path("passwords")}})
        ),
    );
    pull(&shut.host, "oci").expect(1).saying("wants a login");
    let wrong = base64::engine::general_purpose::STANDARD.encode("me:wrong");
    place.write(
        "config.json",
        json!({"auths": {&shut.host: {"auth": wrong}}}).to_string(),
    );
    pull(&shut.host, "oci")
        .expect(1)
        .saying("refuses the login in")
        .saying("config.json");
    place.host(&format!(
        "NO_PROXY=127.0.0.1 skopeo login --tls-verify=false --authfile config.json -u me -p secret {}",
        shut.host
    ));
    pull(&shut.host, "oci").expect(0);
    assert_same_tree(&tree(&place, "x", &[]), &expected);
}

/// Runs `script` with a `podman` whose storage is its own, and which needs no subuid range and no cgroup.
pub fn with_podman(place: &Place, script: &str) -> String {
    let state = tempfile::tempdir().unwrap();
    let state = state.path().display();
    place.write("policy.json", r#"{"default":[{"type":"insecureAcceptAnything"}]}"#);
    let prelude = include_str!("scripts/private-podman.sh");
    place.write("with-podman", format!("XDG_RUNTIME_DIR={state}\n{prelude}{script}"));
    place.host("sh -e with-podman")
}

fn podman_runs_an_export_and_what_it_builds_on_it_comes_back() {
    let place = Place::apart(&[]);
    import(&place, &intricate(), "x");
    place
        .run(&["rootfs", "export", "x", "-o", "x.tar", "--name", "localhost/x"])
        .expect(0);
    let said = with_podman(
        &place,
        "podman load -q -i x.tar > /dev/null
        run --rm localhost/x show
        run --name c localhost/x show /usr
        echo added > added; podman cp added c:/usr/added; podman commit -q c localhost/y > /dev/null
        podman save -q -o y.tar localhost/y",
    );
    let usr = |rootfs| {
        place
            .run(&["run", "--no-checkout", "--rootfs", rootfs, "--", "show", "/usr"])
            .expect(0)
            .stdout
    };
    assert!(
        said.starts_with("in /usr/lib\n") && said.contains("\nGREETING=a=b c\n") && said.ends_with(&usr("x")),
        "{said}"
    );
    place
        .run(&["rootfs", "import", "docker-archive:y.tar", "--name", "y"])
        .expect(0);
    let built_on = usr("y");
    assert!(
        built_on.starts_with("/added ") && built_on.ends_with(&usr("x")),
        "{built_on}"
    );
}

fn podman_runs_an_exported_instance() {
    let project = Project::new();
    let place = &project.place;
    place.write("rows.jsonl", project.row(Benchmark::SweBenchC).to_string());
    let export = [
        "rootfs",
        "export",
        "rows.jsonl",
        "-i",
        "acme__calc-7",
        "--repos",
        "repos",
        "--recipe",
        "recipe.toml",
    ];
    place.run(&[&export[..], &["-o", "x.tar"]].concat()).expect(0);
    let inside = "pwd; git status --short; ./check built 2 0 2; test ! -e more-tests; touch calc.c; make -s";
    let said = with_podman(
        place,
        &format!("podman load -q -i x.tar > /dev/null; run --rm localhost/acme__calc-7 sh -ec '{inside}'"),
    );
    assert_eq!(said, "/testbed\nPASS: built\n");
}
