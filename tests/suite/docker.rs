//! `proofbox docker`. The frameworks that call it are tested in python/tests/test_docker.py.

mod calls;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Background, Place, Ran, eventually, marked_sleep, processes_with, programs};
use crate::{Suite, tests};

const IMAGE: &str = "bookworm-gcc12";

pub fn register(suite: &mut Suite) {
    calls::register(suite);
    tests!(suite, Ok(());
        no_byte_is_lost_to_a_slow_reader_or_a_slow_command,
        no_line_is_printed_twice,
        signals_reach_the_command_and_a_killed_client_leaves_nothing_stuck,
        a_published_port_serves_until_its_container_ends,
        a_container_can_share_the_network_of_another,
        a_paused_container_stands_still,
        a_container_that_only_sleeps_outlives_what_its_commands_do,
        users_capabilities_and_limits_are_as_the_flags_say,
        a_copy_cannot_lead_the_host_astray,
        a_dockerfile_or_a_context_can_come_on_standard_input,
        a_refusal_names_its_flag_and_starts_nothing,
    );
}

/// A test's containers. They are removed with it, and other tests' are left alone.
struct Docker {
    place: Place,
    /// A label that every container of this test gets, and a name that no other test uses.
    mark: String,
}

impl Docker {
    fn new() -> Self {
        Self {
            place: Place::new(),
            mark: format!("test-{}", marked_sleep()),
        }
    }

    /// `line` is split at spaces, and `last` are further words.
    fn command(&self, line: &str, last: &[&str]) -> Command {
        let mut words = vec!["docker"];
        words.extend(line.split(' ').chain(last.iter().copied()));
        if words[1] == "run" {
            words.splice(2..2, ["--label", &self.mark]);
        }
        let mut command = self.place.command(&words);
        command.env("PROOFBOX_OFFLINE", "1");
        command
    }

    fn call(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line, &[]))
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        self.call(line).expect(0).stdout.trim_end().to_owned()
    }

    /// Starts a container that runs `script`, and returns its id.
    #[track_caller]
    fn start(&self, flags: &str, script: &str) -> String {
        let mut command = self.command(&format!("run {flags} {IMAGE} sh -c"), &[script]);
        Ran::of(&mut command).expect(0).stdout.trim_end().to_owned()
    }

    fn exec(&self, container: &str, script: &str) -> Ran {
        Ran::of(&mut self.command(&format!("exec {container} bash -c"), &[script]))
    }

    fn containers(&self) -> String {
        self.call(&format!("ps -aq -f label={}", self.mark)).stdout
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        for id in self.containers().lines() {
            self.call(&format!("rm -f {id}"));
        }
    }
}

fn no_byte_is_lost_to_a_slow_reader_or_a_slow_command() {
    let docker = Docker::new();
    // This is more than a container's log keeps.
    let data: Vec<u8> = (0..20_000_000u32).map(|number| (number % 251) as u8).collect();
    docker.place.write("data", &data);
    let mut command = docker.command(&format!("run --rm -i {IMAGE} sh -c"), &["sleep 1; cat; exit 5"]);
    command.stdin(std::fs::File::open(docker.place.path("data")).unwrap());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    let mut copy = vec![0];
    stdout.read_exact(&mut copy).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(3));
    stdout.read_to_end(&mut copy).unwrap();
    assert_eq!((child.wait().unwrap().code(), copy.len()), (Some(5), data.len()));
    assert!(copy == data);
    assert_eq!(docker.containers(), "");
}

fn no_line_is_printed_twice() {
    let mut docker = Docker::new();
    // The image may need building, which would be slow on one core.
    docker.output(&format!("run --rm {IMAGE} true"));
    // On one core, the client often asks for more before the thread that answered it runs again.
    docker.place.pin_to_one_core();
    let script = "for line in $(seq 1000); do echo $line; sleep 0.001; done";
    let mut command = docker.command(&format!("run --rm {IMAGE} sh -c"), &[script]);
    let printed = Ran::of(&mut command).expect(0).stdout;
    let expected: String = (1..=1000).map(|line| format!("{line}\n")).collect();
    assert!(printed == expected, "{} lines came", printed.lines().count());
}

fn signals_reach_the_command_and_a_killed_client_leaves_nothing_stuck() {
    let docker = Docker::new();
    let sleep = marked_sleep();
    let attach = |flags: &str, script: &str| {
        let mut client = Background::start(&mut docker.command(&format!("run {flags} {IMAGE} sh -c"), &[script]));
        assert_eq!(client.line(), "ready");
        client
    };
    let patient = format!("trap 'echo caught; exit 4' TERM; echo ready; setsid sleep {sleep} & wait");
    let client = attach("--rm", &patient);
    client.signal(Signal::TERM);
    assert_eq!(client.finish(), (Some(4), "caught\n".into()));

    let name = &docker.mark;
    let client = attach(&format!("--rm --name {name}"), &patient);
    docker.output(&format!("kill {name}"));
    assert_eq!((docker.containers(), client.finish().0), (String::new(), Some(137)));

    drop(attach("--rm", &patient));
    eventually("it ends with its client", || {
        docker.containers().is_empty() && processes_with(&sleep).is_empty()
    });

    let talkative = "echo ready; until [ -e /go ]; do sleep 0.05; done; head -c 20000000 /dev/zero; exit 6";
    drop(attach(&format!("--name {name}"), talkative));
    docker.exec(name, ": > /go");
    assert_eq!(docker.output(&format!("wait {name}")), "6");

    let removed = docker.start("-d", "sleep 300");
    let mut client = Background::start(&mut docker.command(&format!("exec {removed} sh -c"), &[&patient]));
    assert_eq!(client.line(), "ready");
    docker.output(&format!("rm -f {removed}"));
    assert_eq!((client.finish().0, processes_with(&sleep)), (Some(137), vec![]));
}

const SERVER: &str = "echo served > /tmp/page; exec python3 -m http.server --directory /tmp 8000";

fn fetch_page(address: &str) -> std::io::Result<String> {
    let mut connection = TcpStream::connect(address)?;
    connection.write_all(b"GET /page HTTP/1.0\r\n\r\n")?;
    std::io::read_to_string(connection)
}

fn a_published_port_serves_until_its_container_ends() {
    let docker = Docker::new();
    let first = docker.start("-d -p 8000", SERVER);
    let address = docker.output(&format!("port {first} 8000/tcp"));
    assert_eq!(
        docker.output(&format!("port {first}")),
        format!("8000/tcp -> {address}")
    );
    docker.call(&format!("port {first} 9000")).expect(1);
    let inspected: Value = serde_json::from_str(&docker.output(&format!("inspect {}", &first[..8]))).unwrap();
    let port = inspected[0]["NetworkSettings"]["Ports"]["8000/tcp"][0]["HostPort"].as_str();
    assert_eq!(format!("127.0.0.1:{}", port.unwrap()), address);
    let is_served = || fetch_page(&address).is_ok_and(|page| page.ends_with("served\n"));
    eventually("the page is served", is_served);

    let again = format!("-d -p {address}:8000");
    docker.call(&format!("run {again} {IMAGE} true")).expect(125);
    docker.output(&format!("stop {first}"));
    assert_eq!(docker.output(&format!("port {first}")), "");
    docker.start(&again, SERVER);
    eventually("the next container serves it", is_served);
}

fn a_container_can_share_the_network_of_another() {
    let docker = Docker::new();
    let server = docker.start("-d", SERVER);
    let connect = ": < /dev/tcp/127.0.0.1/8000";
    eventually("it listens", || docker.exec(&server, connect).status == Some(0));
    let run =
        |flags: &str, script: &str| Ran::of(&mut docker.command(&format!("run {flags} {IMAGE} bash -c"), &[script]));
    run("--rm", connect).expect(1);
    let shared = format!("--rm --network container:{server}");
    run(&shared, &format!("{connect} && ! test -e /tmp/page")).expect(0);
    docker.output(&format!("kill {server}"));
    run(&shared, connect).expect(125).saying("is not running");
}

fn a_paused_container_stands_still() {
    let docker = Docker::new();
    let ticks = docker.start("-d", "while :; do echo tick; sleep 0.01; done");
    let count = || docker.output(&format!("logs {ticks}")).len();
    let status = || docker.output(&format!("inspect -f {{{{.State.Status}}}} {ticks}"));
    eventually("it ticks", || count() > 0);
    docker.output(&format!("pause {ticks}"));
    assert_eq!(status(), "paused");
    docker.exec(&ticks, "true").expect(1).saying("is paused");
    docker.call(&format!("pause {ticks}")).expect(1);
    // What it printed before the pause may still be on its way to the log.
    let mut when_paused = 0;
    eventually("it stands still", || {
        when_paused = count();
        std::thread::sleep(std::time::Duration::from_millis(500));
        count() == when_paused
    });

    docker.output(&format!("unpause {ticks}"));
    eventually("it ticks again", || count() > when_paused);
    docker
        .call(&format!("unpause {ticks}"))
        .expect(1)
        .saying("is not paused");
    docker.output(&format!("pause {ticks}"));
    docker.output(&format!("stop -t 100 {ticks}"));
    assert_eq!(docker.output(&format!("wait {ticks}")), "143");
}

fn a_container_that_only_sleeps_outlives_what_its_commands_do() {
    let docker = Docker::new();
    let flags = format!("-d -m 64m -v {}:ro", programs());
    let hog = "/programs/hog one-process 256 60";
    let idle = docker.output(&format!("run {flags} {IMAGE} sleep infinity"));
    let kill_sleep = "for p in /proc/[0-9]*; do [ $(< $p/comm) != sleep ] || kill ${p#/proc/}; done; : > /kept";
    docker.exec(&idle, kill_sleep).expect(0);
    docker.exec(&idle, hog).expect(137).saying("memory");
    docker.exec(&idle, "sleep 0.3; test -e /kept").expect(0);
    docker.output(&format!("exec -d {idle} touch /detached"));
    eventually("it has run", || {
        docker.exec(&idle, "test -e /detached").status == Some(0)
    });

    let hungry = docker.start(&flags, hog);
    assert_eq!(docker.output(&format!("wait {hungry}")), "137");
    assert_eq!(
        docker.output(&format!("inspect -f {{{{.State.OOMKilled}}}} {hungry}")),
        "true"
    );
}

fn users_capabilities_and_limits_are_as_the_flags_say() {
    let docker = Docker::new();
    let show = "echo $(id -un) $(nproc) $(grep CapEff /proc/self/status)";
    let flags = "--rm --cpus 1 --cap-drop ALL --cap-add dac_override --security-opt no-new-privileges";
    assert_eq!(docker.start(flags, show), "root 1 CapEff: 0000000000000002");

    let container = docker.start("-d --cpus 1 --cap-drop CAP_CHOWN --user nobody", "sleep 300");
    let shown = |words: &str| docker.exec(words, show).expect(0).stdout;
    assert_eq!(shown(&container), "nobody 1 CapEff: 0000000000000000\n");
    assert_eq!(shown(&format!("-u 0 {container}")), "root 1 CapEff: 00000000000004fa\n");
}

fn a_copy_cannot_lead_the_host_astray() {
    let docker = Docker::new();
    let place = &docker.place;
    place.write("private/file", "the host's");
    let private = place.path("private").display().to_string();
    let container = docker.start("-d", "sleep 300");
    let set_up = format!("mkdir -p /out {private}; echo its own > {private}/file; ln -s {private}/file /out/link");
    docker.exec(&container, &set_up).expect(0);
    docker
        .call(&format!("cp {container}:/out out"))
        .expect(0)
        .saying("left out out/link");
    assert!(place.path("out").is_dir() && !place.path("out/link").is_symlink());
    docker.output(&format!("cp {container}:/out/link copy"));
    assert_eq!(place.read("copy"), "its own\n");

    place.write("new", "new");
    docker.exec(&container, &format!("ln -s {private} /folder")).expect(0);
    docker.output(&format!("cp new {container}:/folder/file"));
    assert_eq!(docker.exec(&container, &format!("cat {private}/file")).stdout, "new");
    assert_eq!(place.read("private/file"), "the host's");
}

fn a_dockerfile_or_a_context_can_come_on_standard_input() {
    let docker = Docker::new();
    let place = &docker.place;
    place.write("Dockerfile", "ARG BASE\nFROM $BASE\nRUN echo built > /file\n");
    place.write("context/Dockerfile", "ARG BASE\nFROM $BASE\nCOPY copied /file\n");
    place.write("context/copied", "copied");
    place.host("tar -czf context.tgz -C context .");
    for (input, words, content) in [
        ("Dockerfile", "-", "built"),
        ("context/Dockerfile", "-f - context", "copied"),
        ("context.tgz", "-", "copied"),
    ] {
        let line = format!("build -q --label {} --build-arg BASE={IMAGE} {words}", docker.mark);
        let input = std::fs::File::open(place.path(input)).unwrap();
        let built = Ran::of(docker.command(&line, &[]).stdin(input)).expect(0);
        let id = built.stdout.trim_end();
        assert_eq!((&id[..7], id.len(), &*built.stderr), ("sha256:", 71, ""));
        assert_eq!(docker.output(&format!("run --rm {id} cat /file")), content);
        assert_eq!(docker.output(&format!("rmi {}", &id[7..19])), format!("Deleted: {id}"));
    }
}

fn a_refusal_names_its_flag_and_starts_nothing() {
    let docker = Docker::new();
    docker.place.write("bad", "\u{feff}A=1\r\nB=2\rnot a variable\r\n");
    for (flags, words) in [
        ("--privileged", "--privileged is not supported"),
        ("--cap-add NET_ADMIN", "--cap-add"),
        ("--network host -p 80", "--publish"),
        ("--env-file bad", "bad:3:"),
        ("--mount type=bind,src=/no/such,dst=/a", "/no/such"),
        ("--user no-such-user", "no-such-user"),
        ("-it", "not a TTY"),
    ] {
        docker
            .call(&format!("run {flags} {IMAGE} true"))
            .expect(125)
            .saying(words);
    }
    docker.call(&format!("run -d {IMAGE} no-such-program")).expect(127);
    docker.call("ps -f volume=a").expect(1).saying("invalid filter");
    assert_eq!(docker.containers(), "");
}
