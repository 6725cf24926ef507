//! The outbound network and published ports. Every command runs among stand-ins, in network namespaces of its own.

use std::process::Command;

use sha2::{Digest, Sha256};

use crate::support::{BINARY, Place, Ran, has_program};
use crate::{Need, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, can_make_stand_ins();
        other_hosts_are_reached_and_the_host_is_not,
        allow_narrows_connections_and_names,
        bytes_arrive_whole_even_from_a_command_that_has_ended,
        a_published_port_leads_in_from_the_hosts_loopback_only,
        mistakes_are_refused_before_any_work,
    );
}

pub fn can_make_stand_ins() -> Need {
    has_program("unshare", "no unshare")?;
    has_program("ip", "iproute2 is not installed")
}

/// Returns a place whose commands run on an imitated host. The servers die with each command's pid namespace.
pub fn among_stand_ins() -> Place {
    let mut place = Place::new().on_host("true");
    place.write("stand-ins.sh", include_str!("network/stand-ins.sh"));
    place.write("servers.py", include_str!("network/servers.py"));
    place.write("client.py", include_str!("network/client.py"));
    place.write("transfers.py", include_str!("network/transfers.py"));
    place.write("seen", "");
    let unshare = "unshare --user --map-root-user --mount --net --pid --mount-proc --fork --kill-child sh";
    place.wrapper = unshare.split(' ').map(String::from).collect();
    place.wrapper.push(place.path("stand-ins.sh").display().to_string());
    place
}

/// Returns a place whose commands run on a host that has only a loopback.
pub fn in_an_empty_network() -> Place {
    let mut place = Place::new().on_host("ip link set lo up");
    place.wrapper.insert(1, "--net".into());
    place
}

/// Runs a script on the imitated host, where `$0` is proofbox.
pub fn on_the_host(place: &Place, script: &str) -> Ran {
    let mut command = Command::new(&place.wrapper[0]);
    command
        .args(&place.wrapper[1..])
        .args(["bash", "-ec", script])
        .arg(&*BINARY);
    command
        .env("PROOFBOX_STORE", &place.store)
        .env("PROOFBOX_SCRATCH", &place.scratch);
    Ran::of(command.current_dir(place.path("")))
}

/// Checks who answers at each target, for a command that is run with `flags`.
#[track_caller]
fn check_answers(place: &Place, flags: &str, expected: &[(&str, &str)]) {
    let mut arguments = vec!["run"];
    arguments.extend(flags.split(' '));
    arguments.extend(["--", "python3", "client.py"]);
    arguments.extend(expected.iter().map(|(target, _)| target));
    let lines = expected.iter().map(|(target, answer)| format!("{target} {answer}\n"));
    assert_eq!(place.run(&arguments).expect(0).stdout, lines.collect::<String>());
}

fn other_hosts_are_reached_and_the_host_is_not() {
    let place = among_stand_ins();
    // Each row is a target, who answers the host itself, and who answers the sandbox.
    let rows = [
        ("one.test:80", "world", "world"),
        ("TWO.test.:22", "world", "world"),
        ("203.0.113.5:22", "world", "world"),
        ("one.test:81", "refused", "refused"),
        ("none.test:80", "unknown", "unknown"),
        ("localhost:80", "host", "refused"),
        ("127.0.0.9:80", "host", "refused"),
        ("0.0.0.0:80", "host", "refused"),
        ("198.51.100.1:80", "host", "refused"),
        ("host.one.test:80", "host", "refused"),
        ("loopback.one.test:80", "host", "unknown"),
        ("169.254.77.1:80", "world", "refused"),
        ("link.one.test:80", "world", "unknown"),
        ("@stand-in", "host", "refused"),
    ];
    check_answers(&place, "--net host", &rows.map(|(target, answer, _)| (target, answer)));
    let inside = rows.map(|(target, _, answer)| (target, answer));
    check_answers(&place, "--net outbound --result result", &inside);
    assert_eq!(place.json("result")["isolation"]["network"], "outbound");
    check_answers(&place, "--allow *:* --user nobody", &inside);
    check_answers(&place, "--net outbound", &[("192.0.0.1:80", "refused")]);

    let datagram = "exec 3<> /dev/udp/one.test/9; echo >&3; cat <&3";
    let ran = place.run(&["run", "--net", "outbound", "--", "bash", "-c", datagram]);
    ran.expect(1).saying("Connection refused");
    assert!(!place.read("seen").contains("datagram"));
}

fn allow_narrows_connections_and_names() {
    let place = among_stand_ins();
    let by_name = [
        ("one.test:80", "world"),
        ("one.test:22", "refused"),
        ("two.test:80", "unknown"),
        ("198.51.100.11:80", "refused"),
        ("deep.one.test:22", "world"),
        ("host.one.test:22", "refused"),
        ("link.one.test:22", "unknown"),
        ("localhost:22", "host"),
        ("localhost:80", "refused"),
    ];
    check_answers(&place, "--allow one.test,*.one.test:*,localhost:22", &by_name);
    let seen = place.read("seen");
    assert!(seen.contains("asked one.test") && !seen.contains("two.test"), "{seen}");

    let by_address = [
        ("198.51.100.11:22", "world"),
        ("198.51.100.11:80", "refused"),
        ("203.0.113.5:22", "refused"),
        ("198.51.100.1:22", "refused"),
        ("198.51.100.1:80", "host"),
        ("169.254.77.1:80", "refused"),
    ];
    let flags = "--net outbound --allow 198.51.100.0/24:22,198.51.100.1,169.254.77.1";
    check_answers(&place, flags, &by_address);
}

fn bytes_arrive_whole_even_from_a_command_that_has_ended() {
    let place = among_stand_ins();
    let script = r#"
        "$0" run --net outbound -- python3 transfers.py one.test 7
        "$0" run --allow localhost:7 -- python3 transfers.py 127.0.0.1 7
        "$0" run --net outbound -- bash -c 'head -c 3000000 /dev/zero > /dev/tcp/one.test/9'
        until grep -q received seen; do sleep 0.05; done"#;
    assert_eq!(on_the_host(&place, script).expect(0).stdout, "intact\nintact\n");
    let digest = hex::encode(Sha256::digest(vec![0; 3_000_000]));
    assert!(place.read("seen").contains(&format!("received {digest}")));
}

fn a_published_port_leads_in_from_the_hosts_loopback_only() {
    let place = among_stand_ins();
    let script = r#"
        coproc "$0" run -p 80 -p 8007:7 -p 8001:1 --result result -- sh -c 'python3 servers.py sandbox; echo; read _' 2> said
        pid=$COPROC_PID
        read -r _ <&"${COPROC[0]}"
        port=$(sed -n 's/.*port 80 is published at 127.0.0.1://p' said)
        python3 client.py "127.0.0.1:$port" "198.51.100.1:$port" | cut -d ' ' -f 2
        python3 transfers.py 127.0.0.1 8007
        cat < /dev/tcp/127.0.0.1/8001
        echo >&"${COPROC[1]}"
        wait "$pid"
        python3 client.py "127.0.0.1:$port" | cut -d ' ' -f 2"#;
    let said = on_the_host(&place, script).expect(0).stdout;
    assert_eq!(said, "sandbox\nrefused\nintact\nrefused\n");
    let isolation = &place.json("result")["isolation"];
    assert_eq!(isolation["network"], "none");
    assert_eq!(
        isolation["published"][1],
        serde_json::json!({"host_port": 8007, "port": 7})
    );
}

fn mistakes_are_refused_before_any_work() {
    let place = among_stand_ins();
    for (flags, words) in [
        ("-p 80:80", "cannot publish on 127.0.0.1:80"),
        ("-p 0.0.0.0:81:80", "127.0.0.1 only"),
        ("-p 80 --net host", "leave out --publish"),
        ("--allow one.test --net host", "--allow narrows --net outbound"),
        ("--net outbound --backend vm", "no network device"),
    ] {
        let arguments = [
            &["run"],
            &flags.split(' ').collect::<Vec<_>>()[..],
            &["--", "echo", "ran"],
        ]
        .concat();
        let ran = place.run(&arguments).saying(words);
        assert!(ran.status != Some(0) && ran.stdout.is_empty());
    }
}
