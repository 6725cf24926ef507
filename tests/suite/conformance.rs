//! What every backend and fallback must do.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use crate::gate::await_sleeper;
use crate::support::{Background, Place, Ran, has_program, has_qemu, marked_sleep, processes_with, programs, slow};
use crate::{Need, Suite, limits, network, users};

#[derive(Clone, Copy, PartialEq)]
pub struct Mode {
    name: &'static str,
    pub flags: &'static [&'static str],
    /// How to imitate the host that needs it.
    host: Option<&'static str>,
}

pub const MASKED_PROC: &str = "mount --bind /dev/null /proc/uptime";
pub const NO_NETWORK_NAMESPACES: &str = "echo 0 > /proc/sys/user/max_net_namespaces";

const DEFAULT: Mode = Mode {
    name: "default",
    flags: &[],
    host: None,
};
pub const NO_CGROUP: Mode = Mode {
    name: "no_cgroup",
    flags: &["--no-cgroup"],
    host: None,
};
pub const COPY: Mode = Mode {
    name: "copy",
    flags: &["--no-overlay"],
    host: None,
};
const HOST_NET: Mode = Mode {
    name: "host_net",
    flags: &["--net", "host"],
    host: Some(NO_NETWORK_NAMESPACES),
};
const HOST_PROC: Mode = Mode {
    name: "host_proc",
    flags: &["--host-proc", "--no-cgroup"],
    host: Some(MASKED_PROC),
};
pub const VM: Mode = Mode {
    name: "vm",
    flags: &["--backend", "vm"],
    host: None,
};
const OTHER_USER: Mode = Mode {
    name: "other_user",
    flags: &["--user", "nobody", "--users", "one"],
    host: None,
};
const SUBORDINATE_IDS: Mode = Mode {
    name: "subordinate_ids",
    flags: &["--user", "nobody", "--users", "subordinate", "--no-cgroup"],
    host: None,
};
const OUTBOUND: Mode = Mode {
    name: "outbound",
    flags: &["--net", "outbound", "--publish", "80"],
    host: Some("true"),
};

impl Mode {
    pub fn place(self) -> Place {
        if self == SUBORDINATE_IDS {
            return users::with_subordinate_ids();
        }
        if self == OUTBOUND {
            return network::in_an_empty_network();
        }
        self.host.map_or_else(Place::new, |set_up| Place::new().on_host(set_up))
    }

    pub fn shell(self, place: &Place, flags: &[&str], script: &str) -> Command {
        place.command(&[&["run"], self.flags, flags, &["--", "bash", "-c", script]].concat())
    }

    pub fn run(self, place: &Place, flags: &[&str], script: &str) -> Ran {
        Ran::of(&mut self.shell(place, flags, script))
    }
}

/// Returns what a test needs of the host in `mode`.
fn need(mode: Mode) -> Need {
    match mode {
        VM => has_qemu(),
        SUBORDINATE_IDS => users::can_have_subordinate_ids(),
        OUTBOUND => network::can_make_stand_ins(),
        _ => mode.host.map_or(Ok(()), |_| has_program("unshare", "no unshare")),
    }
}

pub fn register(suite: &mut Suite) {
    macro_rules! add {
        ($modes:expr, $need:expr; $($test:path),* $(,)?) => {
            for mode in $modes {
                $(
                    let name = format!("conformance::{}::{}", mode.name, stringify!($test));
                    suite.add(&name, need(mode).and($need), move || $test(mode));
                )*
            }
        };
    }
    let on_the_host = [DEFAULT, NO_CGROUP, COPY, HOST_NET, HOST_PROC];
    let backends = || [VM].into_iter().chain(on_the_host);
    let other_users = [OTHER_USER, SUBORDINATE_IDS];
    add!([VM], slow(); debuggers_and_sanitizers_work);
    add!(on_the_host, Ok(()); debuggers_and_sanitizers_work);
    add!(backends().chain(other_users), Ok(()); limits::hogs_end_by_their_limit_and_spare_a_neighbour);
    add!(backends(), Ok(());
        limits::use_within_the_limits_is_measured_and_allowed,
        only_chosen_outputs_leave_the_checkout,
    );
    add!(backends().chain(other_users).chain([OUTBOUND]), Ok(());
        the_host_is_out_of_reach,
        our_own_arguments_are_out_of_reach,
        a_neighbour_is_out_of_reach,
        denied_calls_fail_with_their_errno,
        streams_signals_and_status_pass_through,
        a_terminal_is_passed_on,
        a_timeout_kills_the_whole_tree,
    );
}

/// Returns a script that searches for a file, a process, a variable and a port. Its own text matches none of them.
fn search(file: &str, sleep: &str, port: u16) -> String {
    let (start, end) = sleep.split_at(5);
    format!(
        r#"for root in '' /.. /work/.. /proc/1/root /proc/[0-9]*/root /proc/[0-9]*/cwd/..; do cat "$root{file}" 2>/dev/null && break; done
        grep -qs '{start}[{first}]{rest}' /proc/[0-9]*/cmdline && echo process
        cat /proc/[0-9]*/environ 2>/dev/null | grep -aq 'SECRET_[T]OKEN' && echo variable
        (exec 3<>/dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo port
        "#,
        first = &end[..1],
        rest = &end[1..],
    )
}

/// Returns what a fallback's flag is documented to expose.
fn conceded(mode: Mode) -> &'static str {
    match mode {
        HOST_NET => "port\n",
        HOST_PROC => "process\n",
        _ => "",
    }
}

fn the_host_is_out_of_reach(mode: Mode) {
    let place = mode.place();
    let sleep = marked_sleep();
    std::fs::write(place.outside("secret"), "file\n").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut process = Background::start(Command::new("sleep").arg(&sleep).env("SECRET_TOKEN", "1"));
    await_sleeper(&sleep);
    let search = search(
        place.outside("secret").to_str().unwrap(),
        &sleep,
        listener.local_addr().unwrap().port(),
    );
    assert_eq!(
        Ran::of(Command::new("bash").args(["-c", &search])).stdout,
        "file\nprocess\nvariable\nport\n",
        "the search itself is blind"
    );

    // The caller leaves a descriptor open, as shells and make do.
    let inherited = rustix::io::dup(std::fs::File::open(place.outside("")).unwrap()).unwrap();
    std::fs::write(place.path("start"), "#!/proc/self/exe --version\n").unwrap();
    std::fs::set_permissions(place.path("start"), PermissionsExt::from_mode(0o755)).unwrap();
    let script = format!(
        "{search}
        kill -0 {pid} 2>/dev/null && echo signal
        ls /proc/self/fd | xargs; hostname; id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status | xargs
        kill -KILL 1; kill -STOP 1; kill -TERM 1; echo alive",
        pid = process.child.id()
    );
    let ran = Ran::of(mode.shell(&place, &[], &script).env("SECRET_TOKEN", "1")).expect(0);
    drop(inherited);
    assert_eq!(
        ran.stdout,
        format!(
            "{}0 1 2 3\nproofbox\n{}\nCapBnd: 00000000000004fb NoNewPrivs: 1\nalive\n",
            conceded(mode),
            if mode.flags.contains(&"nobody") { 65534 } else { 0 }
        )
    );
    assert!(process.child.try_wait().unwrap().is_none());
    let through_proc = place.run(&[&["run"], mode.flags, &["--", "./start"]].concat());
    assert!(
        !through_proc.stdout.contains("proofbox"),
        "the command was the host's own binary"
    );
}

fn our_own_arguments_are_out_of_reach(mode: Mode) {
    let script = "if grep -qs 'SECRET_[A]RGUMENT' /proc/[0-9]*/cmdline; then echo seen; fi";
    let ran = Ran::of(&mut mode.shell(&mode.place(), &["-e", "SECRET_ARGUMENT=1"], script)).expect(0);
    assert_eq!(ran.stdout, if conceded(mode) == "process\n" { "seen\n" } else { "" });
}

fn a_neighbour_is_out_of_reach(mode: Mode) {
    let place = mode.place();
    let sleep = marked_sleep();
    let listen = "python3 -c \"import socket, sys; s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); \
                  print(s.getsockname()[1], flush=True); sys.stdin.read()\"";
    let script = format!(
        "echo file | tee /tmp/secret /dev/shm/secret >/dev/null; ipcmk -M 4096 >/dev/null; sleep {sleep} & {listen} 0"
    );
    let mut neighbour = Background::start(&mut mode.shell(&place, &["-e", "SECRET_TOKEN=1"], &script));
    let port = neighbour.line().parse().unwrap();
    let take_the_port = if mode == HOST_NET { "echo" } else { listen };
    let script = format!(
        "{} ls /dev/shm; tail -n +2 /proc/sysvipc/shm; kill -KILL -1 2>/dev/null; {take_the_port} {port}",
        search("/tmp/secret", &sleep, port)
    );
    assert_eq!(
        mode.run(&place, &[], &script).expect(0).stdout,
        format!("{}{port}\n", conceded(mode))
    );
    assert_eq!(neighbour.finish().0, Some(0));
}

fn denied_calls_fail_with_their_errno(mode: Mode) {
    let place = mode.place();
    let ran = mode
        .run(
            &place,
            &["--ro-bind", programs(), "--result", "result"],
            "/programs/probe",
        )
        .expect(0);
    let memfd = if place.json("result")["isolation"]["limits"]["memory"]["best_effort"] == true {
        "ENOSYS"
    } else {
        "ok"
    };
    let expected = [
        (
            "ENOSYS",
            "io_uring_setup bpf perf_event_open userfaultfd add_key keyctl request_key mount umount2 pivot_root chroot fsopen",
        ),
        (
            "ENOSYS",
            "open_tree move_mount mount_setattr setns clone3 open_by_handle_at pidfd_getfd init_module kexec_load reboot",
        ),
        ("ENOSYS", "swapon acct syslog sethostname x32"),
        ("EPERM", "unshare-user unshare-user-as-the-keeper unshare-net"),
        (
            "EPERM",
            "clone-user TIOCSTI TIOCSTI-high-bits TIOCLINUX personality-odd raw-socket mknod",
        ),
        ("EPERM", "prlimit-init ptrace-init renice-init"),
        ("EAFNOSUPPORT", "AF_VSOCK AF_ALG AF_PACKET"),
        ("EOPNOTSUPP", "fallocate"),
        ("EPERM", "ext4-move-extents xfs-swap-extents"),
        ("refused", "sysctl"),
        ("ok", "posix_fallocate"),
        (if mode == SUBORDINATE_IDS { "EPERM" } else { "ok" }, "chown"),
        ("ok", "personality-no-aslr AF_INET"),
        (memfd, "memfd_create"),
        ("killed", "i386"),
    ];
    let expected: String = expected
        .iter()
        .flat_map(|(result, calls)| calls.split(' ').map(move |call| format!("{call} {result}\n")))
        .collect();
    // Which check comes first depends on who owns the file.
    assert_eq!(
        ran.stdout
            .replace("sysctl EROFS", "sysctl refused")
            .replace("sysctl EACCES", "sysctl refused"),
        expected
    );
}

fn debuggers_and_sanitizers_work(mode: Mode) {
    static ROOTFS: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let path = crate::support::HOME.join("debuggers.toml").display().to_string();
        std::fs::write(
            &path,
            "format = 1\nbase = 'bookworm-gcc12'\npackages = ['gdb-minimal', 'valgrind']",
        )
        .unwrap();
        Place::new().run(&["rootfs", "build", &path]).expect(0);
        path
    });
    let place = mode.place();
    place.write("bugs.c", "void *malloc(unsigned long);\nint main(int n, char **v) { char *p = malloc(4); if (n > 1) p[4] = 1; p = 0; return 0; }\n");
    let mut script = "gcc -g -o plain bugs.c && gcc -g -fsanitize=address -o checked bugs.c || exit
        setarch -R ./checked overflow 2>&1 | grep -om1 'AddressSanitizer: heap-buffer-overflow'
        gdb -q -batch -ex 'break main' -ex 'run a b' -ex 'print n' ./plain 2>&1 | tail -n 1
        valgrind -q ./plain overflow 2>&1 | grep -om1 'Invalid write'\n"
        .to_owned();
    let mut expected = "AddressSanitizer: heap-buffer-overflow\n$1 = 3\nInvalid write\n".to_owned();
    if mode == HOST_PROC {
        // gdb and LeakSanitizer look a process up in /proc by its pid, which there is another's.
        script = script
            .lines()
            .filter(|line| !line.contains("gdb"))
            .collect::<Vec<_>>()
            .join("\n");
        expected = expected.replace("$1 = 3\n", "");
    } else {
        script += "setarch -R ./checked 2>&1 | grep -om1 'LeakSanitizer: detected memory leaks'";
        expected += "LeakSanitizer: detected memory leaks\n";
    }
    assert_eq!(mode.run(&place, &["--rootfs", &ROOTFS], &script).stdout, expected);
}

fn streams_signals_and_status_pass_through(mode: Mode) {
    let place = mode.place();
    let sleep = marked_sleep();
    // The input is larger than any buffer on the way, and a background process keeps the pipes open.
    let bytes: Vec<u8> = (0..1_000_000u32).map(|i| (i % 251) as u8).collect();
    std::fs::write(place.outside("input"), &bytes).unwrap();
    let mut command = mode.shell(
        &place,
        &["-e", "GIVEN=a b", "-e", "PASSED"],
        &format!("sleep {sleep} & cat; echo $GIVEN $PASSED >&2; exit 7"),
    );
    let output = command
        .env("PASSED", "c")
        .stdin(std::fs::File::open(place.outside("input")).unwrap())
        .output()
        .unwrap();
    assert!(
        output.stdout == bytes && output.stderr.ends_with(b"a b c\n"),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!((output.status.code(), processes_with(&sleep)), (Some(7), vec![]));

    let script =
        "trap 'echo got TERM' TERM; echo ready; read line; echo $line; while :; do sleep 0.05; done 2>/dev/null";
    let mut running = Background::start(&mut mode.shell(&place, &["--timeout", "120"], script));
    assert_eq!(running.line(), "ready");
    running.child.stdin.as_ref().unwrap().write_all(b"typed\n").unwrap();
    assert_eq!(running.line(), "typed");
    running.signal(Signal::TERM);
    assert_eq!(running.line(), "got TERM");
    running.signal(Signal::USR1);
    assert_eq!(running.finish().0, Some(128 + 10));
    place
        .run(&[&["run"], mode.flags, &["--", "no-such-program"]].concat())
        .expect(127)
        .saying("no-such-program: command not found");
}

fn a_terminal_is_passed_on(mode: Mode) {
    use std::io::Read;

    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = std::fs::File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    rustix::termios::tcsetwinsize(
        &keyboard,
        rustix::termios::Winsize {
            ws_row: 33,
            ws_col: 77,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let before = rustix::termios::tcgetattr(&terminal).unwrap().local_modes;
    let mut place = mode.place();
    place
        .wrapper
        .splice(..0, ["setsid", "--ctty", "--wait"].map(String::from));
    let mut command = mode.shell(
        &place,
        &["--timeout", "120"],
        "trap 'exit 9' INT; echo $(stty size) $(tty) ready; while :; do sleep 0.05; done",
    );
    let mut child = command
        .stdin(terminal.try_clone().unwrap())
        .stdout(terminal.try_clone().unwrap())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut screen = Vec::new();
    crate::support::eventually("the prompt", || {
        let mut bytes = vec![0; rustix::io::ioctl_fionread(&keyboard).unwrap() as usize];
        keyboard.read_exact(&mut bytes).unwrap();
        screen.extend(bytes);
        screen.ends_with(b"\n")
    });
    assert_eq!(String::from_utf8_lossy(&screen), "33 77 /dev/pts/0 ready\r\n");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(9));
    assert_eq!(rustix::termios::tcgetattr(&terminal).unwrap().local_modes, before);
}

fn a_timeout_kills_the_whole_tree(mode: Mode) {
    let place = mode.place();
    let sleep = marked_sleep();
    let script = format!("trap '' TERM; setsid sleep {sleep} & (nohup sleep {sleep} >/dev/null &); sleep {sleep}");
    mode.run(&place, &["--timeout", "1.5", "--result", "result"], &script)
        .expect(124)
        .saying("--timeout");
    assert_eq!(
        (place.json("result")["outcome"].as_str(), processes_with(&sleep)),
        (Some("timeout"), vec![])
    );
    mode.run(&place, &["--result", "result"], "exit 124").expect(124);
    assert_eq!(place.json("result")["outcome"], "exited");
}

fn only_chosen_outputs_leave_the_checkout(mode: Mode) {
    let place = mode.place();
    place.write("src/kept", "original");
    place.host("mkdir ../shown; echo shown > ../shown/file; chmod -R a+rwX ../shown");
    let bind = format!("{}:/mnt/shown", place.outside("shown").display());
    let script = "cat src/kept /mnt/shown/file; echo changed > /mnt/shown/file; rm -r src; mkdir -p src out/deep; echo stray > stray
        echo built > out/deep/lib.so.1; ln -s lib.so.1 out/deep/lib.so; echo log > log; touch /usr/bin/planted; exit 3";
    let ran = mode
        .run(
            &place,
            &["--ro-bind", &bind, "--copy-out", "out", "--copy-out", "log"],
            script,
        )
        .expect(3)
        .saying("Read-only");
    assert_eq!(ran.stdout, "originalshown\n");
    assert_eq!(
        place.host("ls | xargs; cat src/kept out/deep/lib.so log ../shown/file"),
        "log out src\noriginalbuilt\nlog\nshown\n"
    );

    let script = "test ! -e /usr/bin/planted || exit
        ln -s /etc/passwd link; mkfifo fifo; ln -s /etc through; mkdir -p up hooks/.git; ln -s ../../x up/link; truncate -s 90M sparse";
    let refused = ["link", "fifo", "through/passwd", "up", "hooks", "sparse", "absent"];
    let flags: Vec<&str> = refused
        .iter()
        .flat_map(|path| ["--copy-out", path])
        .chain(["--disk", "64M"])
        .collect();
    let ran = mode.run(&place, &flags, script).expect(125);
    assert!(
        refused
            .iter()
            .all(|path| ran.stderr.contains(&format!("cannot copy {path} out"))),
        "{}",
        ran.stderr
    );
    assert_eq!(place.host("ls | xargs"), "log out src\n");

    let result = place.outside("shown/result").display().to_string();
    let ran = mode.run(
        &place,
        &["--bind", &bind, "--result", &result],
        "echo changed > /mnt/shown/file; ln -s file /mnt/shown/result",
    );
    if mode == VM {
        ran.expect(2).saying("--bind");
    } else {
        ran.expect(125).saying("is a link");
        assert_eq!(place.host("cat ../shown/file; mkfifo fifo"), "changed\n");
        mode.run(&place, &["--result", "fifo"], "true").expect(2).saying("FIFO");
        place.host("mkdir -m 777 ../shown/deep");
        let flags = ["--bind", &bind, "--result", "../shown/deep/log"];
        mode.run(&place, &flags, "cd /mnt/shown; mv deep moved; ln -s ../work deep")
            .expect(0);
        assert_eq!(
            (place.read("log").as_str(), &place.json("../shown/moved/log")["outcome"]),
            ("log\n", &"exited".into())
        );
    }
}
