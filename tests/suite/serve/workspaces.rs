//! The routes below `/workspaces`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Server, parse};
use crate::gate::await_sleeper;
use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project};
use crate::support::{Background, eventually, has_program, marked_sleep, processes_with};
use crate::workspaces::Workspace;
use crate::{Suite, tests};

const ROOTFS: &str = "bookworm-gcc12";

pub fn register(suite: &mut Suite) {
    tests!(suite, has_program("curl", "curl is not installed");
        a_rollout_is_forked_and_scored,
        clients_get_nothing_of_the_host_and_leave_nothing,
    );
}

impl Server<'_> {
    fn call(&self, route: &str, body: Value) -> Value {
        parse(&self.post(route, body).expect(200).stdout)
    }

    /// Posts a request that makes a workspace or a session, and returns the route of that below `parent`.
    fn make(&self, parent: &str, route: &str, body: Value) -> String {
        format!("{parent}/{}", self.call(route, body)["name"].as_str().unwrap())
    }

    fn start_workspace(&self, body: Value) -> String {
        self.make("/workspaces", "/workspaces", body)
    }
}

fn a_rollout_is_forked_and_scored() {
    let project = Project::new();
    let place = &project.place;
    let server = Server::start(&project, &[]);
    let id = &project.row(SweBenchC)["instance_id"];
    let parent = server.start_workspace(json!({"instance_id": id, "env": {"A": "1"}}));
    let exec = |workspace: &str, body: Value| server.call(&format!("{workspace}/exec"), body);
    let ran = exec(
        &parent,
        json!({"command": format!("{FIX}; cat; echo $A >&2; exit 3"), "input": "é"}),
    );
    assert_eq!(
        json!([ran["exit_status"], ran["stdout"], ran["stderr"]]),
        json!([3, "é", "1\n"])
    );
    let encoded = exec(
        &parent,
        json!({"command": ["cat"], "input": "/wA=", "encoding": "base64"}),
    );
    assert_eq!(encoded["stdout"], "/wA=");
    assert_eq!(
        exec(&parent, json!({"command": "sleep 600", "timeout": 0.2}))["outcome"],
        "timeout"
    );

    let fork = server.make("/workspaces", &format!("{parent}/fork"), json!({}));
    server.ask(&parent, &["-X", "DELETE"]).expect(200);
    server.ask(&parent, &[]).expect(404);
    let candidate = server.ask(&format!("{fork}/diff"), &[]).expect(200).stdout;
    assert_eq!(
        parse(&server.post("/score", candidate).expect(200).stdout)["outcome"],
        "resolved"
    );

    let sessions = format!("{fork}/sessions");
    let shell = server.make(&sessions, &sessions, json!({"input": "x=20\n"}));
    server.call(&format!("{shell}/send"), json!({"input": "exit $((x + 1))\n"}));
    let read = server.call(&format!("{shell}/read"), json!({"until": "never", "wait": 120}));
    assert_eq!(read["end"]["exit_status"], 21);

    server
        .ask(&format!("{fork}/files/new/a%20b"), &["-X", "PUT", "-d", "content"])
        .expect(200);
    server
        .ask(&format!("{fork}/archive/new"), &["-o", "new.tar"])
        .expect(200);
    assert_eq!(place.host("tar -xOf new.tar 'new/a b'"), "content");
    server
        .ask(
            &format!("{fork}/archive/opt"),
            &["-X", "PUT", "--data-binary", "@new.tar"],
        )
        .expect(200);
    server.ask(&format!("{fork}/files/absent"), &[]).expect(404);
    server.ask(&format!("{fork}/files/opt"), &[]).expect(400);

    let snapshot = server.call(&format!("{fork}/snapshot"), json!({}));
    let restored = server.start_workspace(snapshot.clone());
    assert_eq!(
        server
            .ask(&format!("{restored}/files/opt/new/a%20b"), &[])
            .expect(200)
            .stdout,
        "content"
    );
    place
        .run(&["rootfs", "remove", snapshot["rootfs"].as_str().unwrap()])
        .expect(0);

    let listed = parse(&server.ask("/workspaces", &[]).expect(200).stdout);
    let names = Vec::from_iter(listed.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!(names.len(), 2);
    server.process.signal(Signal::TERM);
    assert_eq!(server.process.finish().0, Some(0));
    let left = place.run(&[&["workspace", "list", "--json"], &names[..]].concat());
    assert_eq!(left.expect(0).stdout, "");
}

fn clients_get_nothing_of_the_host_and_leave_nothing() {
    let project = Project::new();
    let sleep = marked_sleep();
    project.place.write("image/Dockerfile", format!("FROM {ROOTFS}\n"));
    let server = Server::start(&project, &["--workspaces", "1"]);
    for (body, words) in [
        (json!({"rootfs": "image"}), "no shipped or stored"),
        (
            json!({"rootfs": ROOTFS, "bind": ["image:/mnt"]}),
            "unknown field `bind`",
        ),
        (json!({"rootfs": ROOTFS, "env": {"HOME": null}}), "expected a string"),
        (json!({"rootfs": ROOTFS, "expire": -1}), "positive"),
        (json!({"rootfs": ROOTFS, "user": "absent"}), "absent"),
        (json!({"instance_id": "absent"}), "no instance"),
        (json!({}), "either"),
    ] {
        server.post("/workspaces", body).expect(400).saying(words);
    }
    let another = Workspace::start_in(&project.place, &["--rootfs", ROOTFS]);
    let route = format!("/workspaces/{}", another.name);
    server
        .post(&format!("{route}/exec"), json!({"command": "true"}))
        .expect(404);
    server.ask(&route, &["-X", "DELETE"]).expect(200);
    another.sh("true");

    let workspace = server.start_workspace(json!({"rootfs": ROOTFS}));
    server
        .post(&format!("{workspace}/fork"), "")
        .expect(429)
        .saying("--workspaces");
    project.place.write("secret", "of the host");
    let secret = project.place.path("secret");
    server
        .ask(&format!("{workspace}/files{}", secret.display()), &[])
        .expect(404);

    project.place.write(
        "sleep.json",
        json!({"command": format!("setsid sleep {sleep} & wait")}).to_string(),
    );
    let client = Background::start(&mut server.curl(&format!("{workspace}/exec"), &["-d", "@sleep.json"]));
    await_sleeper(&sleep);
    drop(client);
    eventually("hanging up kills it", || processes_with(&sleep).is_empty());

    server
        .post(&format!("{workspace}/sessions"), project.place.read("sleep.json"))
        .expect(200);
    await_sleeper(&sleep);
    server.process.signal(Signal::KILL);
    eventually("it ends with the server", || processes_with(&sleep).is_empty());
}
