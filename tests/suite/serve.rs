//! `proofbox serve`, with curl as its client, and bare sockets for clients that misbehave.

mod workspaces;

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::gate::{Gate, await_sleeper};
use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, RECIPE};
use crate::score::{arguments, candidate, gist, sleeper, wait_until_gone};
use crate::server::{self, Reply};
use crate::support::{Background, Ran, eventually, has_program};
use crate::{Suite, tests};

const TOKEN: &str = "a-token-for-this-test-alone";

pub fn register(suite: &mut Suite) {
    workspaces::register(suite);
    tests!(suite, has_program("curl", "curl is not installed");
        batches_are_graded_and_counted,
        tcp_needs_loopback_and_a_token,
        a_full_queue_refuses_until_a_client_hangs_up,
        sigterm_drains_and_a_second_one_stops,
        a_client_that_does_not_read_leaves_the_queue_to_others,
        stalled_uploads_hold_up_nobody,
        idle_connections_make_room_for_new_ones,
        cancelling_during_a_preparation_affects_nobody_else,
        cancelling_during_a_reference_run_affects_nobody_else,
        one_failed_download_affects_one_request,
        the_journal_survives_a_kill_and_a_restart,
    );
}

struct Server<'a> {
    project: &'a Project,
    process: Background,
    address: String,
}

impl<'a> Server<'a> {
    fn start(project: &'a Project, flags: &[&str]) -> Self {
        Self::with_arguments(project, &arguments(project, "serve", flags))
    }

    fn with_arguments(project: &'a Project, arguments: &[&str]) -> Self {
        let mut command = project.place.command(arguments);
        let mut process = Background::start(command.env_remove("PROOFBOX_TOKEN").env("no_proxy", "127.0.0.1"));
        Self {
            project,
            address: process.line(),
            process,
        }
    }

    fn curl(&self, route: &str, flags: &[&str]) -> Command {
        let mut command = Command::new("curl");
        command
            .args(["-q", "-sSN", "--noproxy", "*", "--max-time", "300"])
            .args(flags)
            .current_dir(self.project.place.path(""));
        match self.address.starts_with("unix:") {
            true => command.args(["--unix-socket", "proofbox.sock", &format!("http://localhost{route}")]),
            false => command.arg(format!("{}{route}", self.address)),
        };
        command
    }

    /// Makes a request. The status is the HTTP one, and the headers are in `stderr`.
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
        // On the command line, a patch's mark would make curl pass for the patch's own process.
        let mut client = Background::start(&mut self.curl("/score", &["--data-binary", "@-"]));
        write!(client.child.stdin.take().unwrap(), "{body}").unwrap();
        client
    }

    fn connect(&self) -> UnixStream {
        // The socket's whole path may be too long for an address.
        let folder = std::fs::File::open(self.project.place.path("")).unwrap();
        let socket = UnixStream::connect(format!("/proc/self/fd/{}/proofbox.sock", folder.as_raw_fd())).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        socket
    }

    /// Sends a request to `/score` without the last `held_back` bytes of its body, and reads nothing.
    fn begin_request(&self, body: &str, held_back: usize) -> UnixStream {
        let mut socket = self.connect();
        let length = body.len();
        let sent = &body[..length - held_back];
        write!(socket, "POST /score HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{sent}").unwrap();
        socket
    }

    fn metric(&self, series: &str) -> u64 {
        let page = self.ask("/metrics", &[]).expect(200).stdout;
        let sample = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("proofbox_{series} ")));
        sample.map_or(0, |value| value.parse().unwrap())
    }

    #[track_caller]
    fn await_metric(&self, series: &str, value: u64) {
        eventually(&format!("{series} is {value}"), || self.metric(series) == value);
    }
}

fn response_on(mut socket: UnixStream) -> String {
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

fn parse(line: &str) -> Value {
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
            gist(&parse(&server.post("/score", body).expect(200).stdout)),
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
        "benchmark_resolved_total 3",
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
    server
        .post("/workspaces", json!({"rootfs": "bookworm-gcc12"}))
        .expect(401);
    server.post("/workspaces/any/exec", "").expect(401);
    server.ask("/health", &[]).expect(200);
}

fn a_full_queue_refuses_until_a_client_hangs_up() {
    let project = Project::new();
    let (slow, mark) = sleeper(&project);
    let server = Server::start(&project, &["-j", "1", "--queue", "2"]);
    let client = server.post_in_background(json!([candidate("running", &slow), candidate("queued", "x")]));
    await_sleeper(&mark);
    server
        .post("/score", candidate("late", ""))
        .expect(429)
        .saying("retry-after: 2");
    server.ask("/health", &[]).expect(503).saying("full");
    drop(client);
    wait_until_gone(&mark);
    server.await_metric("queue_used", 0);
    server
        .post("/score", json!([candidate("late", ""), candidate("later", "")]))
        .expect(200);
    server.ask("/health", &[]).expect(200);
    server.ask("/metrics", &[]).saying("{error=\"cancelled\"} 2");
}

fn sigterm_drains_and_a_second_one_stops() {
    let project = Project::new();
    let (slow, mark) = sleeper(&project);
    let fix = project.patch(FIX);
    for is_patient in [true, false] {
        let server = Server::start(&project, &["-j", "1"]);
        let mut client = server.post_in_background(json!([candidate("slow", &slow), candidate("fix", &fix)]));
        await_sleeper(&mark);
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
            assert_eq!(gist(&parse(&client.line())), expected);
        }
        assert_eq!(client.finish(), (Some(0), String::new()));
        assert_eq!(server.process.finish().0, Some(status));
        assert!(!project.place.path("proofbox.sock").exists());
        wait_until_gone(&mark);
    }
}

fn a_client_that_does_not_read_leaves_the_queue_to_others() {
    let project = Project::new();
    let server = Server::start(&project, &["--queue", "200"]);
    // The ids come back in the results, which makes those far more than a socket can buffer.
    let bulky = format!("{}\n", candidate(&"x".repeat(15_000), ""));
    let silent = server.begin_request(&bulky.repeat(200), 0);
    server.await_metric("graded_total{outcome=\"empty_patch\"}", 200);
    server.await_metric("queue_used", 0);

    server.ask("/health", &[]).expect(200);
    let whole_queue = format!("{}\n", candidate("other", "")).repeat(200);
    assert_eq!(server.post("/score", whole_queue).expect(200).records().len(), 200);
    assert!(server.metric("unread_bytes") > 1 << 20);
    // It has lost nothing by being late.
    assert_eq!(response_on(silent).matches(r#""outcome":"empty_patch""#).count(), 200);
    server.await_metric("unread_bytes", 0);
}

fn stalled_uploads_hold_up_nobody() {
    let project = Project::new();
    let server = Server::start(&project, &["--max-body", "8K"]);
    let body = format!("{:8192}", candidate("stalled", "").to_string());
    let mut stalled = vec![server.begin_request(&body, 1)];
    server.await_metric("upload_bytes", 8191);
    stalled.extend((0..20).map(|_| server.begin_request(&body, 1)));
    // Eight bodies of the largest size are all that uploads may hold.
    server.await_metric("upload_bytes", 8 * 8191);

    server
        .post("/score", candidate("prompt", ""))
        .expect(200)
        .saying("empty_patch");
    server.post("/cancel", json!({"cancel": 1})).expect(200);
    server.ask("/health", &[]).expect(200);
    let mut responses = Vec::new();
    for mut socket in stalled {
        socket.write_all(b" ").unwrap();
        responses.push(response_on(socket));
    }
    assert!(responses[0].starts_with("HTTP/1.0 429"), "{}", responses[0]);
    // Those that kept their memory had not timed out, so nobody waited for that.
    assert!(responses.iter().any(|response| response.contains("empty_patch")));
}

fn idle_connections_make_room_for_new_ones() {
    let mut project = Project::new();
    project.place.wrapper = ["sh", "-c", "ulimit -n 256; exec \"$@\"", "sh"]
        .map(String::from)
        .into();
    let (slow, mark) = sleeper(&project);
    let server = Server::start(&project, &["-j", "1"]);
    let mut waiting =
        server.post_in_background(json!([candidate("slow", &slow), candidate("fix", &project.patch(FIX))]));
    await_sleeper(&mark);

    let mut idle: Vec<UnixStream> = (0..300).map(|_| server.connect()).collect();
    server.post("/cancel", json!({"cancel": "slow"})).expect(200);
    assert_eq!(response_on(idle.remove(0)), "");
    // The oldest connection of all was kept, and there were descriptors left for a sandbox.
    assert_eq!(gist(&parse(&waiting.line())), ("slow", "cancelled"));
    assert_eq!(gist(&parse(&waiting.line())), ("fix", "resolved"));
}

/// Sends two patches from two clients, and cancels the first while its job is at the gate. Returns the second's result.
fn cancel_the_first_at(gate: &Gate, server: &Server, patches: [String; 2]) -> Value {
    let mut first = server.post_in_background(candidate("first", &patches[0]));
    await_sleeper(&gate.mark);
    let mut second = server.post_in_background(candidate("second", &patches[1]));
    server.await_metric("queue_used", 2);
    server
        .post("/cancel", json!({"cancel": "first"}))
        .saying("{\"cancelled\":1}");
    assert_eq!(gist(&parse(&first.line())), ("first", "cancelled"));
    gate.open_until("the second has its result", || {
        second.child.try_wait().unwrap().is_some()
    });
    parse(&second.line())
}

fn cancelling_during_a_preparation_affects_nobody_else() {
    let gate = Gate::new();
    let project = Project::with(&[("gate", &gate.script())]);
    let recipe = RECIPE.replace("['make']", "['make', 'bash gate']");
    project.place.write("recipe.toml", recipe);
    let server = Server::start(&project, &["-j", "2"]);
    let result = cancel_the_first_at(&gate, &server, [project.patch("echo >> calc.c"), project.patch(FIX)]);
    assert_eq!(gist(&result), ("second", "resolved"), "{result}");
}

fn cancelling_during_a_reference_run_affects_nobody_else() {
    let project = Project::new();
    let gate = Gate::new();
    let arguments = arguments(&project, "serve", &["-j", "2"]);
    let mut row = project.row(SweBenchC);
    row["patch"] = project.fix_that_runs(&gate.script()).into();
    project.place.write("rows.jsonl", row.to_string());
    let server = Server::with_arguments(&project, &arguments);
    // Neither has a verdict until the instance's own fix has been seen to resolve.
    let wrong = ["echo >> calc.c", "echo >> check.c"].map(|edit| project.patch(edit));
    let result = cancel_the_first_at(&gate, &server, wrong);
    assert_eq!(gist(&result), ("second", "tests_failed"), "{result}");
}

fn one_failed_download_affects_one_request() {
    let project = Project::new();
    let mut is_first = true;
    let mirror = server::Server::answering(move |_| {
        let status = if std::mem::take(&mut is_first) { 404 } else { 200 };
        Reply::new(status, "data")
    });
    // The commit makes the address new to the shared store.
    let downloads = format!("downloads = [{{ url = '{}/{}/data' }}]", mirror.url, project.base);
    project.place.write("recipe.toml", format!("{RECIPE}{downloads}"));
    let server = Server::start(&project, &[]);
    let fix = candidate("fix", &project.patch(FIX));
    for outcome in ["infra_error", "resolved"] {
        let result = parse(&server.post("/score", &fix).expect(200).stdout);
        assert_eq!(gist(&result), ("fix", outcome), "{result}");
    }
}

fn the_journal_survives_a_kill_and_a_restart() {
    let project = Project::new();
    let fix = project.patch(FIX);
    let by = |model: &str, id: &str, patch: &str| {
        let mut candidate = candidate(id, patch);
        candidate["model_name_or_path"] = model.into();
        candidate
    };
    let server = Server::start(&project, &["--out", "out"]);
    // Each request numbers its candidates from 0, and the twins share one job.
    server
        .post("/score", json!([by("a", "fix", &fix), by("b", "twin", &fix)]))
        .expect(200);
    server
        .post("/score", json!([by("c", "empty", ""), "no candidate"]))
        .expect(200);
    server.process.signal(Signal::KILL);
    server.process.finish();
    project
        .place
        .host("printf '{\"format\": 1, \"torn' | tee -a out/logs/run_evaluation/run/journal/*");

    let server = Server::start(&project, &["--out", "out", "-j", "1"]);
    server
        .post("/score", by("d", "wrong", &project.patch("echo >> calc.c")))
        .expect(200);
    // The server is still running.
    let results = project.place.run(&["report", "out", "--json"]).expect(0).records();
    let expected = [
        ("fix", "resolved"),
        ("twin", "resolved"),
        ("empty", "empty_patch"),
        ("wrong", "tests_failed"),
    ];
    assert_eq!(results.iter().map(gist).collect::<Vec<_>>(), expected);
    let indexes: Vec<_> = results.iter().map(|result| result["index"].as_u64().unwrap()).collect();
    assert_eq!(indexes, [0, 1, 2, 3]);
    project.place.run(&["report", "out", "--html", "page.html"]).expect(0);
    assert_eq!(project.place.json("out/b.run.json")["resolved_instances"], 1);
    assert_eq!(project.place.json("out/d.run.json")["resolved_instances"], 0);
}
