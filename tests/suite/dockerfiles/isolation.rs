//! What a Dockerfile cannot reach.

use super::{base_tarball, build, output_in, place_with_base};
use crate::support::{Place, Ran, marked_sleep, processes_with};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_step_sees_no_file_or_variable_of_the_host_and_leaves_no_process,
        no_link_leads_out_of_the_context_or_the_image,
        neither_run_nor_add_reaches_the_hosts_loopback_unless_allowed,
    );
}

fn a_step_sees_no_file_or_variable_of_the_host_and_leaves_no_process() {
    let place = place_with_base();
    place.write("secret", "");
    let time = marked_sleep();
    let hidden = [place.path("secret"), place.store.clone(), place.scratch.clone()];
    let checks = hidden.map(|path| format!("RUN ! ls {0} && ! ls /proc/1/root{0}\n", path.display()));
    let dockerfile = format!("FROM base\n{}RUN sleep {time} & env > /env\n", checks.concat());
    place.write("Dockerfile", dockerfile);
    let mut command = place.command(&["rootfs", "build", ".", "--name", "built"]);
    command
        .env("TOKEN", "secret")
        .env("ftp_proxy", "http://me:secret@proxy.invalid");
    Ran::of(command.env("FTP_PROXY", "http://proxy.invalid")).expect(0);
    assert_eq!(processes_with(&time), [0; 0]);
    // This context holds the store and scratch.
    let listing = "FROM base\nCOPY . /all\nRUN echo /all/* /all/scratch/*";
    place.write("listing.dockerfile", listing);
    let ran = place.run(&["rootfs", "build", "listing.dockerfile", "--context", ".."]);
    ran.expect(0).saying("| /all/scratch /all/work /all/scratch/*\n");
    let variables = output_in(&place, "built", "cat /env");
    assert!(variables.contains("FTP_PROXY=http://proxy.invalid") && !variables.contains("secret"));
}

fn no_link_leads_out_of_the_context_or_the_image() {
    let place = place_with_base();
    let outside = place.outside("outside");
    let outside = outside.display();
    place.host(&format!("mkdir {outside}; echo secret > {outside}/file"));
    place.host(&format!(
        "ln -s {outside} absolute; ln -s ../outside relative; ln -s ../outside/file file"
    ));
    for source in ["absolute/file", "relative/file", "relative", "file", "../outside/file"] {
        for instruction in [
            format!("COPY {source} /x"),
            format!("RUN --mount=source={source},target=/x true"),
        ] {
            let ran = build(&place, format!("FROM base\n{instruction}"), &[]);
            ran.expect(2).saying("is not in the build context");
        }
    }
    let linked = format!("FROM base AS linked\nRUN ln -s {outside} /link\n");
    build(
        &place,
        format!("{linked}FROM base\nCOPY --from=linked /link/file /x"),
        &[],
    )
    .expect(2)
    .saying("is not in that stage");

    build(
        &place,
        format!("{linked}COPY . /all\nCOPY */file /all/\nCOPY Dockerfile /link/new"),
        &[],
    )
    .expect(0);
    assert_eq!(
        output_in(&place, "built", &format!("! grep -r secret /all; ls {outside}")),
        "new\n"
    );
    place.host("tar -cf evil.tar absolute; tar -rf evil.tar --transform s,^,absolute/, Dockerfile");
    build(&place, "FROM base\nADD evil.tar /", &[]).expect(0);
    assert_eq!(place.host(&format!("ls {outside}")), "file\n");
}

fn neither_run_nor_add_reaches_the_hosts_loopback_unless_allowed() {
    let mut place = Place::apart(&[]);
    let server = include_str!("loopback.py");
    place.wrapper = ["unshare", "-rn", "python3", "-c", server].map(String::from).into();
    place
        .run(&["rootfs", "import", base_tarball(), "--name", "base"])
        .expect(0);
    place.write("served file", "served\n");
    let address = "http://127.0.0.1:8123/served%20file";
    let add = format!("FROM base\nADD {address} /opt/");
    let run = "FROM base\nRUN bash -c ': < /dev/tcp/127.0.0.1/8123'";
    let host = ["--net", "host"];

    build(&place, run, &[]).expect(1).saying("Connection refused");
    let refused = build(&place, &add, &[]).expect(1).saying("only with --net host");
    assert!(!refused.stderr.contains("GET"));
    build(&place, run.replace("RUN", "RUN --network=none"), &host).expect(1);
    build(&place, run, &["--net", "host", "--offline"])
        .expect(1)
        .saying("had no network");
    build(&place, run, &host).expect(0);

    let pinned = |digest: &str| add.replace("ADD", &format!("ADD --checksum=sha256:{digest}"));
    build(&place, pinned(&"0".repeat(64)), &host)
        .expect(1)
        .saying("--checksum asks for");
    build(&place, pinned(&place.host("sha256sum served*")[..64]), &host).expect(0);
    assert_eq!(
        output_in(&place, "built", "cd /opt; stat -c '%a %n' *; cat *"),
        "600 served file\nserved\n"
    );
}
