//! `proofbox agent`, the way out to listed hosts, and the stand-in for docker. The real mini-swe-agent and Inspect are
//! in python/tests.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::json;

use crate::gate::await_sleeper;
use crate::project::Benchmark::{MultiSweBench, Multilingual, SweBenchC};
use crate::project::{FIX, Project, column};
use crate::server::{Reply, Server};
use crate::support::{Background, Ran, eventually, marked_sleep, processes_with};
use crate::workspaces::dataset;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        attempts_are_recorded_graded_and_resumed,
        only_listed_hosts_are_reached,
        the_hosts_own_proxy_is_used,
        an_agent_that_is_stopped_or_cannot_start,
        the_stand_in_answers_as_docker_does,
    );
}

const ATTEMPTS: &str = "agent/run/bash/acme__calc-7";

fn agent<'a>(rows: &[&'a str], flags: &[&'a str], script: &'a str) -> Vec<&'a str> {
    [
        &["agent", "--json"],
        rows,
        flags,
        &["--", "bash", "-c", script, "bash", "{statement}"],
    ]
    .concat()
}

fn attempts_are_recorded_graded_and_resumed() {
    let project = Project::new();
    let sleep = marked_sleep();
    let place = &project.place;
    let rows = dataset(&project, Multilingual);
    let script = format!(
        r#"echo "$1|$(cat)|$(cat $PROOFBOX_STATEMENT)|$PROOFBOX_INSTANCE_ID|$KEY|$OTHER|$(cat /tools/note)"
        case $PROOFBOX_ATTEMPT in
        1) {FIX}; make >&2; echo 0.25 > $PROOFBOX_ARTIFACTS/cost; echo $RANDOM$RANDOM > $PROOFBOX_ARTIFACTS/steps ;;
        2) [ -e /tools/go ] || sleep {sleep}; echo >> calc.c; echo '{{"type": "result", "total_cost_usd": 1.5}}'; exit 3 ;;
        esac"#
    );
    place.write("tools/note", "mounted");
    let words = agent(
        &rows,
        &["-k", "3", "-j", "1", "-e", "KEY", "--ro-bind", "tools:/tools"],
        &script,
    );
    let command = || {
        let mut command = place.command(&words);
        command.env("KEY", "secret").env("OTHER", "unnamed");
        command
    };
    let killed = Background::start(&mut command());
    await_sleeper(&sleep);
    drop(killed);
    eventually("nothing is left running", || processes_with(&sleep).is_empty());
    let steps = place.read(&format!("{ATTEMPTS}/1/artifacts/steps"));

    place.write("tools/go", "");
    let records = Ran::of(&mut command())
        .expect(0)
        .saying("1 of 3 attempts are done")
        .records();
    assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed", "empty_patch"]);
    assert_eq!(
        records.iter().map(|record| record["cost"].as_f64()).collect::<Vec<_>>(),
        [Some(0.25), Some(1.5), None]
    );
    assert_eq!(place.read(&format!("{ATTEMPTS}/1/artifacts/steps")), steps);
    let statement = "add() subtracts; it's $(wrong)";
    let given = format!("{statement}|{statement}|{statement}|acme__calc-7|secret||mounted\n");
    assert_eq!(place.read(&format!("{ATTEMPTS}/3/transcript.log")), given);
    assert_eq!(place.json(&format!("{ATTEMPTS}/2/attempt.json"))["exit_status"], 3);
    assert_eq!(
        place.host("grep -rl secret agent logs | grep -v transcript.log || :"),
        ""
    );
    let other = agent(&rows, &["-e", "KEY=other", "--ro-bind", "tools:/tools"], &script);
    place.run(&other).expect(2).saying("another --run-id");
}

/// Asks for each address directly, through the proxy, and through a tunnel.
const CLIENT: &str = r#"
import http.client, os, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ.get("https_proxy", "//127.0.0.1:61080")).netloc
def get(address, way):
    connection = http.client.HTTPConnection(address if way == "direct" else proxy, timeout=100)
    if way == "tunnel":
        connection.set_tunnel(address)
    try:
        connection.request("GET", f"http://{address}/{way}" if way == "proxy" else f"/{way}")
        answer = connection.getresponse()
        return len(answer.read()) if answer.status == 200 else f"status-{answer.status}"
    except OSError:
        return "no"
for address in sys.argv[1:]:
    print(*(get(address, way) for way in ["direct", "proxy", "tunnel"]))
"#;

fn only_listed_hosts_are_reached() {
    let project = Project::new();
    let place = &project.place;
    let rows = dataset(&project, SweBenchC);
    let [listed, unlisted] = [(); 2].map(|()| Server::answering(|_| Reply::new(200, vec![b'x'; 1_000_000])));
    let [first, second] =
        [&listed, &unlisted].map(|server| server.url.trim_start_matches("http://").trim_end_matches('/'));
    place.write("client.py", CLIENT);
    let script = format!("python3 /client.py {first} {second}");
    let run = |flags: &[&str]| {
        place.host("rm -rf agent");
        let flags = [&["--no-grade", "--ro-bind", "client.py:/client.py"], flags].concat();
        (
            place.run(&agent(&rows, &flags, &script)).expect(0),
            place.read(&format!("{ATTEMPTS}/1/transcript.log")),
        )
    };
    assert_eq!(run(&[]).1, "no no no\nno no no\n");
    let (ran, transcript) = run(&["--allow", &listed.url]);
    assert_eq!(transcript, "1000000 1000000 1000000\nno status-403 no\n");
    assert_eq!((listed.take_requests().len(), unlisted.take_requests().len()), (3, 0));
    assert_eq!(
        place.json(&format!("{ATTEMPTS}/1/attempt.json"))["refused_hosts"],
        json!([second])
    );
    ran.saying(&format!("--allow: {second}"));
}

fn the_hosts_own_proxy_is_used() {
    let project = Project::new();
    let place = &project.place;
    let rows = dataset(&project, SweBenchC);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://me:word@{}", listener.local_addr().unwrap());
    // It plays the far server too, so no name is ever looked up.
    let outer = std::thread::spawn(move || {
        let serve = |(mut stream, _): (std::net::TcpStream, _)| {
            let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
            ["", "Content-Length: 2\r\n\r\nok"].map(|rest| {
                let head: Vec<String> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\n{}",
                    if rest.is_empty() { "\r\n" } else { rest }
                )
                .unwrap();
                head.join("|")
            })
        };
        [(); 2].map(|()| serve(listener.accept().unwrap()))
    });
    place.write("client.py", CLIENT);
    let flags = ["--allow", "*.model.invalid", "--ro-bind", "client.py:/client.py", "--"];
    let client = ["python3", "/client.py", "api.model.invalid:443", "other.invalid:443"];
    let mut command = place.command(&[&["shell"], &rows[..], &flags, &client].concat());
    for name in [
        "ALL_PROXY",
        "all_proxy",
        "HTTPS_PROXY",
        "https_proxy",
        "HTTP_PROXY",
        "http_proxy",
    ] {
        command.env(name, &address);
    }
    let ran = Ran::of(command.env_remove("NO_PROXY").env_remove("no_proxy")).expect(0);
    assert_eq!(ran.stdout, "no 2 2\nno status-403 no\n");
    let [[tunnel, request], _] = outer.join().unwrap();
    assert!(
        tunnel.starts_with("CONNECT api.model.invalid:443 ") && tunnel.ends_with("Basic bWU6d29yZA=="),
        "{tunnel}"
    );
    assert!(
        request.starts_with("GET /proxy HTTP/1.1|") && request.ends_with("Connection: close"),
        "{request}"
    );
}

fn an_agent_that_is_stopped_or_cannot_start() {
    let project = Project::new();
    let place = &project.place;
    let rows = dataset(&project, SweBenchC);
    let absent = [&["agent"], &rows[..], &["--", "no-such-agent"]].concat();
    place.run(&absent).expect(1).saying("--ro-bind");
    assert_eq!(place.read("agent/run/no-such-agent/predictions.jsonl"), "");
    place.host("printf '#!/usr/bin/env no-such-runtime\\n' > script; chmod 755 script");
    let script = [&["agent", "--ro-bind", "script:/script"], &rows[..], &["--", "/script"]].concat();
    place.run(&script).expect(1).saying("no program no-such-runtime");
    let poses = agent(
        &rows,
        &["--run-id", "poses"],
        "echo 'proofbox: x: command not found'; exit 127",
    );
    assert_eq!(
        column(
            &place.run(&poses).expect(0).saying("the agent failed").records(),
            "outcome"
        ),
        ["empty_patch"]
    );
    let leaves = format!("{FIX}; while :; do touch t$RANDOM; rm t[0-9]*; done & sleep .2");
    assert_eq!(
        column(
            &place.run(&agent(&rows, &["--run-id", "leaves"], &leaves)).records(),
            "outcome"
        ),
        ["resolved"]
    );
    let ran = place
        .run(&agent(&rows, &["--agent-timeout", "5"], &format!("{FIX}; sleep 100")))
        .expect(0);
    assert_eq!(
        column(&ran.saying("(--agent-timeout)").records(), "outcome"),
        ["resolved"]
    );
    // Wrecking its tools is the agent's own doing, and no fault of ours.
    let ran = place
        .run(&agent(
            &rows,
            &["--run-id", "wreck"],
            &format!("{FIX}; rm /usr/bin/git"),
        ))
        .expect(0);
    assert_eq!(
        column(&ran.saying("changes cannot be read").records(), "outcome"),
        ["empty_patch"]
    );
    place.write("rows.jsonl", format!("{}\n", project.row(SweBenchC)));
    place
        .run(&absent)
        .expect(2)
        .saying("rows.jsonl:1: has no `problem_statement`");
}

fn the_stand_in_answers_as_docker_does() {
    let project = Project::new();
    let place = &project.place;
    let rows = dataset(&project, MultiSweBench);
    place
        .run(&[&["workspace", "docker", "-o", "recipe.toml"], &rows[..]].concat())
        .expect(2)
        .saying("would be lost");
    place
        .run(&[&["workspace", "docker", "-o", "it's docker"], &rows[..]].concat())
        .expect(0)
        .saying("MSWEA_DOCKER");
    let docker = |line: &str| {
        Ran::of(
            Command::new(place.path("it's docker"))
                .args(line.split(' '))
                .current_dir("/"),
        )
    };
    for image in [
        "docker.io/swebench/sweb.eval.x86_64.acme_1776_calc-7:latest",
        "mswebench/acme_m_calc:pr-7",
    ] {
        let volume = format!("{}:/recipe:ro", place.path("recipe.toml").display());
        let ran = docker(&format!(
            "run -d -w /usr --rm --network none -m 256m -v {volume} -e A=1 {image} sleep 5m"
        ));
        let ran = ran.expect(0);
        let name = ran.stdout.trim();
        let shown = [
            "pwd".to_owned(),
            "printenv A".into(),
            "head -n1 /recipe /testbed/table.txt -q".into(),
        ]
        .map(|command| docker(&format!("exec {name} {command}")).stdout);
        docker(&format!("stop {name}")).expect(0);
        assert_eq!((shown.concat(), &*ran.stderr), ("/usr\n1\nformat = 1\n0\n".into(), ""));
        docker(&format!("rm -f {name}")).expect(0);
    }
    docker("image inspect mswebench/acme_m_calc:pr-7").expect(0);
    // A relative path starts from where the script is called, and not from where it was written.
    let copy = "run --rm -v ./etc/passwd:/copy:ro mswebench/acme_m_calc:pr-7 head -c4 /copy";
    assert_eq!(docker(copy).expect(0).stdout, "root");
    docker("run -d other/image sleep 1").expect(125).saying("no instance");
    docker("run -d --privileged acme__calc-7 sleep 1")
        .expect(125)
        .saying("--privileged");
}
