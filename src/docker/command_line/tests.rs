use std::ffi::OsString;

use super::Command;
use super::run::Run;
use super::values::{self, Published};

fn parse(line: &str) -> Result<Command, String> {
    let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
    Command::parse_words(&words).map_err(|error| error.to_string())
}

fn run(line: &str) -> Run {
    match parse(line) {
        Ok(Command::Run(run)) => *run,
        Ok(_) => panic!("{line} is not a run"),
        Err(error) => panic!("{line}: {error}"),
    }
}

#[test]
fn words_after_the_image_belong_to_the_command() {
    let run = run("container run -dit --rm=false --memory-swap -1 -w /a -w /b image --name x -- -d");
    assert!(run.detach && run.process.interactive && run.process.tty && !run.rm);
    assert_eq!(run.process.workdir, Some("/b".into()));
    assert_eq!(run.name, None);
    assert_eq!(run.command(), ["--name", "x", "--", "-d"]);

    let Ok(Command::Exec(exec)) = parse("exec -i box -u ls -i") else {
        panic!("exec is refused");
    };
    assert_eq!(exec.words, ["box", "-u", "ls", "-i"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for flag in [
        "--privileged",
        "--gpus all",
        "--device /dev/kvm",
        "--pid=host",
        "--read-only",
        "-h name",
        "--sysctl a=1",
        "--cap-add NET_ADMIN",
        "--cap-add ALL",
        "--security-opt seccomp=unconfined",
        "--security-opt no-new-privileges=false",
        "--network mine",
        "--volume data:/data",
        "--volume /a:/b:shared",
        "--mount type=tmpfs,dst=/a",
        "--publish 53/udp",
        "--publish 192.0.2.1:80:80",
        "--ulimit nproc=5",
        "--restart always",
        "--platform linux/arm64",
        "--never-heard-of",
    ] {
        let name = flag.split([' ', '=']).next().unwrap();
        let error = parse(&format!("run {flag} image")).err().expect(flag);
        assert!(error.contains(name), "{name} is not in {error}");
    }
    assert!(parse("compose up").err().unwrap().contains("no Compose"));
}

#[test]
fn ports_read_in_all_their_spellings() {
    for (text, on_host) in [
        ("80", 0),
        ("81:80", 81),
        ("127.0.0.1::80/tcp", 0),
        ("127.0.0.1:81:80", 81),
    ] {
        let expected = Published {
            on_host,
            inside: 80,
            wants_every_address: false,
        };
        assert_eq!(values::published(text), Ok(expected), "{text}");
    }
}
