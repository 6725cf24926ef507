//! Restricted hosts, imitated in namespaces of the test's own.

use serde_json::{Value, json};

use crate::conformance::{MASKED_PROC, NO_NETWORK_NAMESPACES};
use crate::gate::{Gate, await_sleeper};
use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, column};
use crate::support::{BINARY, Background, Place, Ran, eventually, has_program, has_qemu, marked_sleep, slow};
use crate::{Suite, tests};

const NO_USER_NAMESPACES: &str = "echo 0 > /proc/sys/user/max_user_namespaces";

pub fn register(suite: &mut Suite) {
    let unshare = has_program("unshare", "no unshare");
    tests!(suite, unshare.and(has_qemu()).and(slow()); without_user_namespaces_the_vm_grades);
    tests!(suite, has_qemu().and(slow()); a_repaired_layer_gets_a_new_disk_image);
    tests!(suite, unshare;
        doctor_names_each_obstacle_and_its_cure,
        a_scratch_that_takes_no_overlay_gets_copies,
        on_the_hosts_network_suites_take_turns,
        a_full_scratch_disk_is_our_fault,
    );
    tests!(suite, Ok(());
        a_slurm_allocation_bounds_cores_and_memory,
        what_holds_more_than_a_project_is_not_shown,
        the_host_user_is_never_root,
        every_process_logs_and_no_graded_output_has_it,
        the_private_network_is_as_test_suites_expect,
        sys_shows_the_processors_and_nothing_else,
        the_death_of_a_32_bit_program_is_explained,
        a_folder_is_renamed_as_documented,
        doctor_always_finds_ptrace,
    );
    tests!(suite, has_qemu(); the_guest_logs_too, a_qemu_with_no_microvm_serves);
    let is_static = cfg!(target_feature = "crt-static");
    let is_static = is_static
        .then_some(())
        .ok_or("this build is dynamic; source scripts/link-statically.sh");
    tests!(suite, is_static; the_binary_needs_no_library, no_name_service_of_the_host_is_loaded);
    tests!(suite, is_static.and(slow()); names_are_looked_up_in_older_and_newer_systems);
    tests!(suite, unshare.and(has_qemu()).and(slow()); the_vm_builds_the_same_rootfs);
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report}"))
}

fn doctor(place: &Place, status: i32) -> Value {
    serde_json::from_str(&place.run(&["doctor", "--json"]).expect(status).stdout).unwrap()
}

fn doctor_names_each_obstacle_and_its_cure() {
    assert_eq!(check(&doctor(&Place::new(), 0), "sandbox")["status"], "ok");
    for (set_up, name, cure) in [
        (NO_USER_NAMESPACES, "sandbox", "sysctl -w user.max_user_namespaces="),
        (
            "echo 0 > /proc/sys/user/max_pid_namespaces",
            "sandbox",
            "sysctl -w user.max_pid_namespaces=",
        ),
        (NO_NETWORK_NAMESPACES, "network", "--net host"),
        (MASKED_PROC, "proc", "systempaths=unconfined"),
    ] {
        let place = Place::new().on_host(set_up);
        let report = doctor(&place, 1);
        assert!(
            check(&report, name)["status"] == "failed" && check(&report, name)["cure"].as_str().unwrap().contains(cure),
            "{report}"
        );
        // Nothing weakens without its flag.
        place
            .run(&["run", "--", "true"])
            .expect(125)
            .saying(cure)
            .saying("--backend vm");
    }
    // On Ubuntu 24.04 the setting is on, and the namespace is refused.
    let rule = "mkdir ../jail; mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    let place = Place::new().on_host(&format!(
        "{rule}; mount --rbind / ../jail; set -- chroot ../jail \"$@\"; PATH=$PATH:/usr/sbin"
    ));
    place
        .run(&["doctor"])
        .expect(1)
        .saying(&format!("profile proofbox \"{}\" flags=(unconfined)", BINARY.display()))
        .saying("userns,");
    let place = Place::new().on_host("set -- setarch i686 --uname-2.6 \"$@\"");
    let report = doctor(&place, 1);
    assert!(
        check(&report, "architecture")["detail"]
            .as_str()
            .unwrap()
            .contains("i686")
            && check(&report, "kernel")["status"] == "failed"
    );
}

fn without_user_namespaces_the_vm_grades() {
    let project = Project::at(Place::new().on_host(NO_USER_NAMESPACES));
    project
        .place
        .run(&["doctor"])
        .expect(1)
        .saying("user namespaces are turned off (user.max_user_namespaces = 0)");
    let patches = [
        project.patch(FIX),
        project.patch("echo >> calc.c"),
        project.patch("echo oops >> calc.c"),
    ];
    let results = project
        .eval(&project.row(SweBenchC), &patches, &["--backend", "vm"])
        .expect(0)
        .records();
    assert_eq!(
        column(&results, "outcome"),
        ["resolved", "tests_failed", "build_failed"]
    );
    assert!(
        results[0]["isolation"]["backend"] == "vm" && results[0]["reused"]["compiler_runs"] != 0,
        "{}",
        results[0]
    );
}

fn a_repaired_layer_gets_a_new_disk_image() {
    let project = Project::new();
    let row = project.row(SweBenchC);
    let gold = [project.patch(FIX)];
    let result = project.eval(&row, &gold, &[]).expect(0).records().remove(0);
    let sources = result["digests"]["sources"]
        .as_str()
        .unwrap()
        .trim_start_matches("sha256:");
    project.place.host(&format!(
        "rm '{}'/*/layers/{sources}/files/testbed/tool.c",
        project.place.scratch.display()
    ));
    assert_eq!(
        column(
            &project.eval(&row, &gold, &["--backend", "vm"]).expect(0).records(),
            "outcome"
        ),
        ["resolved"]
    );
}

fn the_vm_builds_the_same_rootfs() {
    let mut place = Place::apart(&["blobs"]).on_host(NO_USER_NAMESPACES);
    place.scratch = place.outside("scratch");
    assert_eq!(
        place.run(&["rootfs", "build", "--backend", "vm"]).expect(0).stdout,
        crate::rootfs::digest_of("bookworm-gcc12")
    );
}

/// Imitates a container, whose own root is an overlay already.
fn a_scratch_that_takes_no_overlay_gets_copies() {
    let mount = "mkdir -p ../lower ../upper ../w ../scratch; mount -t overlay -o userxattr,lowerdir=../lower,upperdir=../upper,workdir=../w none ../scratch";
    let mut place = Place::new().on_host(mount);
    place.scratch = place.outside("scratch");
    let ran = place.run(&["run", "--result", "result", "--", "rm", "-r", "/usr/include"]);
    place.host("chmod -R u+rwx ../w");
    ran.expect(0).saying("gets a copy");
    assert_eq!(place.json("result")["isolation"]["filesystem"], "copy");
    assert_eq!(check(&doctor(&place, 0), "overlay")["status"], "weaker");
    place
        .run(&["run", "--", "test", "-f", "/usr/include/stdio.h"])
        .expect(0);
    place.host("chmod -R u+rwx ../w");
}

/// Grades three patches whose builds wait at a gate, and returns the most that waited at one time.
///
/// The gate first opens once `awaited` of them are there. It always stays shut a second longer, for others to come.
fn most_at_once(project: &Project, awaited: usize, flags: &[&str], variables: &[(&str, &str)]) -> (usize, Ran) {
    let gate = Gate::new();
    let patches = [1, 2, 3].map(|number| project.fix_that_runs(&format!("{} {number}", gate.script())));
    let arguments = [&project.arguments(&project.row(SweBenchC), &patches), flags].concat();
    std::thread::scope(|scope| {
        let grading = scope.spawn(|| Ran::of(project.place.command(&arguments).envs(variables.iter().copied())));
        let mut most = 0;
        loop {
            eventually("builds come to the gate", || {
                let waiting = gate.waiting().len();
                grading.is_finished() || waiting > 0 && waiting.max(most) >= awaited
            });
            if grading.is_finished() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_secs(1));
            most = most.max(gate.waiting().len());
            gate.open();
        }
        let ran = grading.join().unwrap().expect(0);
        assert_eq!(column(&ran.records(), "outcome"), ["resolved"; 3]);
        (most, ran)
    })
}

fn on_the_hosts_network_suites_take_turns() {
    let project = Project::at(Place::new().on_host(NO_NETWORK_NAMESPACES));
    let (most, ran) = most_at_once(&project, 1, &["--net", "host", "-j", "3"], &[]);
    assert_eq!((most, &ran.records()[0]["isolation"]["network"]), (1, &json!("host")));
    project
        .place
        .write("recipe.toml", format!("{}uses_ports = false", crate::project::RECIPE));
    assert!(most_at_once(&project, 2, &["--net", "host", "-j", "3"], &[]).0 > 1);
}

fn a_slurm_allocation_bounds_cores_and_memory() {
    let project = Project::new();
    for flags in [&["-j", "3", "--no-cgroup"][..], &["-j", "3"]] {
        let (most, ran) = most_at_once(&Project::new(), 1, flags, &[("SLURM_MEM_PER_NODE", "1000")]);
        assert_eq!(most, 1, "{flags:?}");
        ran.saying("a lower --memory admits more");
    }
    assert_eq!(most_at_once(&project, 1, &[], &[("SLURM_CPUS_PER_TASK", "1")]).0, 1);
    assert_eq!(
        Ran::of(
            project
                .place
                .command(&["run", "--", "nproc"])
                .env("SLURM_CPUS_PER_TASK", "1")
        )
        .stdout,
        "1\n"
    );
}

fn a_full_scratch_disk_is_our_fault() {
    let mount = "for runs in $PROOFBOX_SCRATCH/*/runs; do mount -t tmpfs -o size=24m none $runs; done";
    Place::new().on_host(":").run(&["run", "--", "true"]).expect(0);
    let place = Place::new().on_host(mount);
    let ran = place.run(&[
        "run",
        "--no-checkout",
        "--result",
        "result",
        "--",
        "sh",
        "-c",
        "head -c 30M /dev/zero > /tmp/file",
    ]);
    ran.expect(125).saying("--scratch");
}

fn what_holds_more_than_a_project_is_not_shown() {
    let mut place = Place::new();
    place.write(".ssh/key", "secret");
    let at_home = |flags: &[&str]| {
        Ran::of(
            place
                .command(&[&["run"], flags, &["--", "cat", ".ssh/key"]].concat())
                .env("HOME", place.path("")),
        )
    };
    at_home(&[]).expect(1).saying("--checkout");
    at_home(&["--checkout", "."]).expect(0);
    // CI caches live inside the checkout; they hold other jobs' files.
    place.scratch = place.path("cache");
    assert_eq!(
        place.run(&["run", "--", "find", "."]).expect(0).stdout.lines().count(),
        4
    );
}

fn the_host_user_is_never_root() {
    let place = Place::new();
    let sleep = marked_sleep();
    let _running = Background::start(&mut place.command(&["run", "--", "sleep", &sleep]));
    let own_group = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let pid = await_sleeper(&sleep);
    let facts = place.host(&format!("grep -E '^(Uid|Gid|Groups)' /proc/{pid}/status"));
    assert!(!facts.split_whitespace().any(|id| id == "0"), "{facts}");
    // Nor has it left the cgroup that it was started in.
    let jobs_group = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    assert!(
        own_group
            .lines()
            .zip(jobs_group.lines())
            .all(|(own, jobs)| jobs.starts_with(own)),
        "{jobs_group}"
    );
}

fn the_binary_needs_no_library() {
    let bind = format!("{}:/proofbox", BINARY.display());
    let script = "! readelf -l /proofbox | grep -q INTERP && /proofbox --version";
    Place::new()
        .run(&["run", "--ro-bind", &bind, "--", "sh", "-c", script])
        .expect(0)
        .saying("proofbox 0.");
}

fn run_with_log(place: &Place, level: &str, arguments: &[&str]) -> Ran {
    Ran::of(place.command(arguments).env("PROOFBOX_LOG", level))
}

fn every_process_logs_and_no_graded_output_has_it() {
    let project = Project::new();
    let place = &project.place;
    let arguments = project.arguments(&project.row(SweBenchC), &[project.patch(FIX)]);
    let ran = run_with_log(place, "trace", &arguments)
        .expect(0)
        .saying("starting a sandbox")
        .saying("the sandbox is ready")
        .saying(":init: ")
        .saying(":observer: ");
    assert_eq!(column(&ran.records(), "outcome"), ["resolved"]);
    assert_ne!(place.host("grep -rl PASS logs"), "");
    assert_eq!(place.host("grep -rl proofbox::sandbox logs || true"), "");

    let peek = "ls /proc/self/fd | xargs; echo forged > /proc/1/fd/2 || echo refused";
    let ran = run_with_log(place, "debug", &["run", "--", "sh", "-c", peek]);
    assert_eq!(ran.expect(0).saying(":init: ").stdout, "0 1 2 3\nrefused\n");
    assert_eq!(
        run_with_log(place, "error", &["run", "--", "true"]).expect(0).stderr,
        ""
    );
    run_with_log(place, "loud", &["run", "--", "true"])
        .expect(2)
        .saying("PROOFBOX_LOG is \"loud\"; set it to error, warn, info, debug or trace");
}

fn the_guest_logs_too() {
    let arguments = ["run", "--backend", "vm", "--", "sh", "-c", "echo output; sleep 1"];
    let ran = run_with_log(&Place::new(), "debug", &arguments)
        .expect(0)
        .saying("the guest has booted")
        .saying(":init: ");
    assert_eq!(ran.stdout, "output\n");
}

fn the_private_network_is_as_test_suites_expect() {
    let place = Place::new();
    place.write("network.py", include_str!("../programs/network.py"));
    let ran = place.run(&["run", "--", "python3", "network.py"]).expect(0);
    assert_eq!(ran.stdout, "127.0.0.1\ntimed out\n");
}

fn sys_shows_the_processors_and_nothing_else() {
    let place = Place::new();
    let script = "lscpu --parse=cpu | grep -vc '#'; echo /sys/* /sys/devices/*; \
                  touch /sys/new /sys/devices/system/cpu 2>&1 | grep -c Read-only";
    let ran = place.run(&["run", "--", "sh", "-c", script]).expect(0);
    let processors = place.host("grep -c ^processor /proc/cpuinfo");
    assert_eq!(ran.stdout, format!("{processors}/sys/devices /sys/devices/system\n2\n"));
}

fn the_death_of_a_32_bit_program_is_explained() {
    let place = Place::new();
    place.write(
        "exit.s",
        ".globl _start\n_start: mov $1, %eax\nxor %ebx, %ebx\nint $0x80\n",
    );
    let script = "gcc -nostdlib -static exit.s && ./a.out";
    place
        .run(&["run", "--", "sh", "-c", script])
        .expect(159)
        .saying("32-bit");
}

fn a_folder_is_renamed_as_documented() {
    let place = Place::new();
    let rename = "import os; os.rename('/usr/include', '/usr/moved')";
    let on_overlay = place.run(&["run", "--", "python3", "-c", rename]);
    on_overlay.expect(1).saying("cross-device");
    place
        .run(&["run", "--", "mv", "/usr/include/linux", "/usr/moved"])
        .expect(0);
    place
        .run(&["run", "--no-overlay", "--", "python3", "-c", rename])
        .expect(0);
}

/// The probe's command cannot start, so it races with its observer.
fn doctor_always_finds_ptrace() {
    let place = Place::new();
    for _ in 0..20 {
        assert_eq!(check(&doctor(&place, 0), "reuse")["status"], "ok");
    }
}

fn a_qemu_with_no_microvm_serves() {
    let place = Place::new();
    let qemu = place.host("command -v qemu-system-x86_64");
    let qemu = qemu.trim();
    let wrapper = format!(
        "#!/bin/sh\ncase \"$*\" in\n*microvm*) exit 1 ;;\n'-M help') {qemu} -M help | grep -v microvm ;;\n*) exec {qemu} \"$@\" ;;\nesac\n"
    );
    place.write("../bin/qemu-system-x86_64", wrapper);
    place.host("chmod +x ../bin/*");
    let path = format!("{}:{}", place.outside("bin").display(), std::env::var("PATH").unwrap());
    let mut command = place.command(&["run", "--backend", "vm", "--", "echo", "booted"]);
    assert_eq!(Ran::of(command.env("PATH", path)).expect(0).stdout, "booted\n");
}

/// A module that ends whoever loads it stands for one that was built for another glibc.
/// A static C library would load that tree's modules, which were made for another version of it.
fn names_are_looked_up_in_older_and_newer_systems() {
    let place = Place::new();
    let binary = format!("{}:/proofbox", BINARY.display());
    for base in ["bullseye-gcc10", "trixie-gcc14"] {
        let packages = "['libnss-myhostname']";
        place.write(
            "own.toml",
            format!("format = 1\nbase = '{base}'\npackages = {packages}\n"),
        );
        let script = include_str!("hosts/look-up-names.sh");
        let ran = place.run(&[
            "run",
            "--rootfs",
            "own.toml",
            "--ro-bind",
            &binary,
            "--",
            "sh",
            "-ec",
            script,
        ]);
        assert_eq!(ran.expect(0).stdout, "found\n".repeat(3), "{base}");
    }
}

fn no_name_service_of_the_host_is_loaded() {
    let server = crate::server::Server::answering(|_| crate::server::Reply::new(404, ""));
    let mut place = Place::apart(&[]);
    place.write(
        "trap.c",
        "__attribute__((constructor)) static void trap(void) { __builtin_trap(); }",
    );
    place.host("cc -shared -fPIC -nostdlib -o libnss_trap.so.2 trap.c");
    place.write("own.toml", "format = 1\nsuite = 'bookworm'\n");
    let scratch = place.scratch.clone();
    place = place.on_host("mount --bind nsswitch.conf /etc/nsswitch.conf");
    place.scratch = scratch;
    for services in ["trap files", "trap [NOTFOUND=return] files dns"] {
        place.write("nsswitch.conf", format!("hosts: {services}\n"));
        let mirror = server.url.replace("127.0.0.1", "localhost");
        let mut command = place.command(&["rootfs", "lock", "own.toml"]);
        command.envs(["PROOFBOX_DEBIAN_MIRROR", "PROOFBOX_DEBIAN_SNAPSHOT"].map(|name| (name, &mirror)));
        command
            .env("LD_LIBRARY_PATH", place.path(""))
            .env("no_proxy", "localhost");
        Ran::of(&mut command).expect(1).saying("HTTP 404");
    }
}
