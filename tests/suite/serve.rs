//! `proofbox serve`, with curl as its client.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::project::{FIX, Project};
use crate::score::{arguments, candidate, gist, sleeper, wait_until};
use crate::support::{Background, Ran, eventually, has_program};
use crate::{Suite, tests};

const TOKEN: &str = "a-token-for-this-test-alone";

pub fn register(suite: &mut Suite) {
    tests!(suite, has_program("curl", "curl is not installed");
        batches_are_graded_and_counted,
        tcp_needs_loopback_and_a_token,
        a_full_queue_refuses_until_a_client_hangs_up,
        sigterm_drains_and_a_second_one_stops,
    );
}

struct Server<'a> {
    project: &'a Project,
    process: Background,
    address: String,
}

impl<'a> Server<'a> {
    fn start(project: &'a Project, flags: &[&str]) -> Self {
        let mut command = project.place.command(&arguments(project, "serve", flags));
        let mut process = Background::start(command.env_remove("PROOFBOX_TOKEN"));
        Self {
            project,
            address: process.line(),
            process,
        }
    }

    fn curl(&self, route: &str, flags: &[&str]) -> Command {
        let mut command = Command::new("curl");
        command
            .args(["-q", "-sSN", "--noproxy", "*"])
            .args(flags)
            .current_dir(self.project.place.path(""));
        match self.address.starts_with("unix:") {
            true => command.args(["--unix-socket", "proofbox.sock", &format!("http://localhost{route}")]),
            false => command.arg(format!("{}{route}", self.address)),
        };
        command
    }

    /// The status is the HTTP one, and the headers are in `stderr`.
    fn ask(&self, route: &str, flags: &[&str]) -> Ran {
        let ran = Ran::of(self.curl(route, flags).args(["-D", "headers"])).expect(0);
        let headers = self.project.place.read("headers");
        Ran {
            status: headers.split(' ').nth(1).unwrap().parse().ok(),
            stderr: headers,
            ..ran
        }
    }

    fn post(&self, route: &str, body: impl ToString) -> Ran {
        self.ask(route, &["--data-raw", &body.to_string()])
    }

    fn post_in_background(&self, body: Value) -> Background {
        self.project.place.write("body", body.to_string());
        Background::start(&mut self.curl("/score", &["--data-binary", "@body"]))
    }
}

fn record(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

fn batches_are_graded_and_counted() {
    let project = Project::new();
    let fix = candidate("fix", &project.patch(FIX));
    drop(Server::start(&project, &[]));
    // That one was killed, and has left its socket.
    let server = Server::start(&project, &["--max-body", "8K", "--queue", "3"]);
    assert_eq!(
        project
            .place
            .path("proofbox.sock")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    project
        .place
        .run(&arguments(&project, "serve", &[]))
        .expect(2)
        .saying("choose another --socket");

    let records = server
        .post("/score", format!("{fix}\nnonsense\n{}", candidate("empty", "")))
        .expect(200)
        .records();
    let expected = [("fix", "resolved"), ("", "bad_line"), ("empty", "empty_patch")];
    assert_eq!(records.iter().map(gist).collect::<Vec<_>>(), expected);
    for body in [format!("{fix:#}"), format!("{:#}", json!([fix]))] {
        assert_eq!(
            gist(&record(&server.post("/score", body).expect(200).stdout)),
            expected[0]
        );
    }
    server
        .post("/score", candidate("long", &"x".repeat(9000)))
        .expect(413)
        .saying("--max-body");
    server.post("/score", "{}\n".repeat(4)).expect(413).saying("--queue");
    server.post("/score", "\n").expect(400);
    server.post("/cancel", &fix).expect(400);
    server.ask("/elsewhere", &[]).expect(404).saying("POST /score");
    server.ask("/health", &[]).expect(200);
    let metrics = server.ask("/metrics", &[]).expect(200).stdout;
    for sample in [
        "graded_total{outcome=\"resolved\"} 3",
        "ungraded_total{error=\"bad_line\"} 1",
        "rejected_requests_total{status=\"413\"} 2",
        "reused_results_total 2",
        "latency_seconds_count 4",
        "queue_used 0",
    ] {
        assert!(
            metrics.contains(&format!("\nproofbox_{sample}\n")),
            "{sample} is not in:\n{metrics}"
        );
    }
}

fn tcp_needs_loopback_and_a_token() {
    let project = Project::new();
    let refused = |flags: &[&str], token: Option<&str>| {
        let mut command = project.place.command(&arguments(&project, "serve", flags));
        Ran::of(
            command
                .env_remove("PROOFBOX_TOKEN")
                .envs(token.map(|token| ("PROOFBOX_TOKEN", token))),
        )
        .expect(2)
    };
    refused(&["--listen", "0"], None).saying("needs a token");
    refused(&["--listen", "0"], Some("short")).saying("PROOFBOX_TOKEN: a token is");
    // With no token, so that it could not listen even if the address got through.
    refused(&["--listen", "0.0.0.0:0"], None).saying("only loopback");

    project.place.write("token", format!("{TOKEN}\r\n"));
    let server = Server::start(&project, &["--listen", "0", "--token-file", "token"]);
    let body = candidate("empty", "").to_string();
    let with = |token: &str| {
        server.ask(
            "/score",
            &["-H", &format!("Authorization: Bearer {token}"), "-d", &body],
        )
    };
    with(TOKEN).expect(200).saying("empty_patch");
    for wrong in [&TOKEN[1..], &format!("{TOKEN}x"), ""] {
        with(wrong).expect(401);
    }
    server
        .post("/cancel", json!({"cancel": 1}))
        .expect(401)
        .saying("www-authenticate: Bearer");
    server.ask("/metrics", &[]).expect(401);
    server.ask("/health", &[]).expect(200);
}

fn a_full_queue_refuses_until_a_client_hangs_up() {
    let project = Project::new();
    let (slow, mark) = sleeper(&project);
    let server = Server::start(&project, &["-j", "1", "--queue", "2"]);
    let client = server.post_in_background(json!([candidate("running", &slow), candidate("queued", "x")]));
    wait_until(&mark, true);
    server
        .post("/score", candidate("late", ""))
        .expect(429)
        .saying("retry-after: 2");
    drop(client);
    wait_until(&mark, false);
    server
        .post("/score", json!([candidate("late", ""), candidate("later", "")]))
        .expect(200);
    server.ask("/metrics", &[]).saying("{error=\"cancelled\"} 2");
}

fn sigterm_drains_and_a_second_one_stops() {
    let project = Project::new();
    let ((slow, mark), fix) = (sleeper(&project), project.patch(FIX));
    for is_patient in [true, false] {
        let server = Server::start(&project, &["-j", "1"]);
        let mut client = server.post_in_background(json!([candidate("slow", &slow), candidate("fix", &fix)]));
        wait_until(&mark, true);
        server.process.signal(Signal::TERM);
        eventually("it drains", || server.ask("/health", &[]).status == Some(503));
        server.post("/score", candidate("late", "")).expect(503);
        let (outcomes, status) = if is_patient {
            server
                .post("/cancel", json!({"cancel": "slow"}))
                .expect(200)
                .saying("{\"cancelled\":1}");
            (["cancelled", "resolved"], 0)
        } else {
            server.process.signal(Signal::TERM);
            (["interrupted"; 2], 143)
        };
        for expected in ["slow", "fix"].into_iter().zip(outcomes) {
            assert_eq!(gist(&record(&client.line())), expected);
        }
        assert_eq!(client.finish(), (Some(0), String::new()));
        assert_eq!(server.process.finish().0, Some(status));
        assert!(!project.place.path("proofbox.sock").exists());
        wait_until(&mark, false);
    }
}
