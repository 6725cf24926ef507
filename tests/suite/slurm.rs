//! `proofbox submit`, against a real Slurm of one node that lives in namespaces of the test's own, without a network.

mod frameworks;

use std::process::Command;

use serde_json::Value;

use crate::several::Patch::{Broken, Empty, Gated, Right, Wrong};
use crate::several::{Several, in_time, outcomes};
use crate::support::{Background, HOME, Place, Ran};
use crate::{Need, Suite, guides, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, has_slurm();
        a_requeued_array_reports_as_one_machine_does,
        a_run_out_of_requeues_is_named_and_can_be_submitted_again,
        a_refusal_leaves_no_job,
        the_guide_runs_as_written,
    );
    frameworks::register(suite);
    tests!(suite, Ok(()); faults_are_found_on_the_login_node, a_dry_run_prints_what_the_nodes_would_run);
}

const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";

/// Adds flags to a guide's dataset, since the tests' project is not on GitHub and has no shipped recipe.
const LOCAL_DATASET: (&str, &str) = ("rows.jsonl", "rows.jsonl --repos repos --recipe recipe.toml");

/// Means something to a shell, to sbatch's directives and to its file name patterns.
const AWKWARD: &str = "it's \"$HOME\" `id` %j %%\r\n#SBATCH --hold é";

fn has_slurm() -> Need {
    let has = |name: &str| std::env::split_paths(PATH).any(|dir| dir.join(name).exists());
    if !["slurmctld", "slurmd", "sbatch", "munged", "ip"].into_iter().all(has) {
        return Err("Slurm is not installed (slurmctld, slurmd, slurm-client, munge, iproute2)");
    }
    if rustix::process::geteuid().is_root() {
        Err("it runs Slurm as an ordinary user")
    } else {
        Ok(())
    }
}

/// Slurm resolves no name on a host whose only address is 127.0.0.1. Everything dies when the input closes.
const START: &str = r#"
ip link set lo up
ip address add 127.0.0.2/8 dev lo
exec setpriv --inh-caps=-all --ambient-caps=-all sh -ec '
    mkdir state spool
    chmod +x prolog
    mungekey --create --keyfile=key
    munged --force --socket="$PWD/munge" --key-file=key --pid-file=munge.pid --seed-file=seed --log-file=munge.log
    slurmctld -D > slurmctld.log 2>&1 &
    slurmd -D -N node > slurmd.log 2>&1 &
    echo started
    read -r _'
"#;

struct Cluster {
    _daemons: Background,
    /// Runs its arguments on the login node.
    login: Vec<String>,
    dir: tempfile::TempDir,
}

impl Cluster {
    /// `place` becomes a login node, whose scratch is not the compute node's.
    fn start(place: &mut Place) -> Self {
        // A socket's path has to be short.
        let dir = tempfile::tempdir().unwrap();
        let at = dir.path().display();
        let user = place.host("id -un");
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser={user}SlurmdUser={user}\
             AuthInfo=socket={at}/munge\nStateSaveLocation={at}/state\nSlurmdSpoolDir={at}/spool\n\
             SlurmctldPidFile={at}/slurmctld.pid\nSlurmdPidFile={at}/slurmd.pid\nTaskProlog={at}/prolog\n\
             ProctrackType=proctrack/linuxproc\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
             SlurmdParameters=config_overrides\nSchedulerParameters=batch_sched_delay=0,sched_interval=1\n\
             MessageTimeout=60\nMailProg=/bin/true\n\
             NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2\nPartitionName=main Nodes=node Default=YES\n"
        );
        std::fs::write(dir.path().join("slurm.conf"), settings).unwrap();
        let prolog = format!("#!/bin/sh\necho 'export TMPDIR={}'\n", HOME.join("scratch").display());
        std::fs::write(dir.path().join("prolog"), prolog).unwrap();

        let variables = [format!("PATH={PATH}"), format!("SLURM_CONF={at}/slurm.conf")];
        let unshare =
            "unshare --user --map-current-user --keep-caps --net --pid --fork --kill-child --mount-proc sh -ec";
        let mut daemons = Background::start(
            Command::new("env")
                .args(&variables)
                .args(unshare.split(' '))
                .arg(START)
                .current_dir(&dir),
        );
        assert_eq!(daemons.line(), "started");
        let enter = format!(
            "nsenter --user --net --preserve-credentials --target={} env",
            daemons.child.id()
        );
        place.wrapper = enter.split(' ').map(String::from).chain(variables).collect();
        place.scratch = place.outside("login-scratch");
        let cluster = Self {
            _daemons: daemons,
            login: place.wrapper.clone(),
            dir,
        };
        in_time("the node is up", || {
            cluster.attempt("sinfo --noheader --format=%T").stdout == "idle\n"
        });
        cluster
    }

    fn attempt(&self, command: &str) -> Ran {
        Ran::of(
            Command::new(&self.login[0])
                .args(&self.login[1..])
                .args(command.split(' ')),
        )
    }

    fn run(&self, command: &str) -> String {
        self.attempt(command).expect(0).stdout
    }

    fn state(&self, job: &str) -> String {
        self.run(&format!("squeue --noheader --states=all --format=%T --jobs={job}"))
            .trim()
            .to_owned()
    }

    /// Slurm keeps a requeued job waiting for two minutes, and turns it away in the second in which it was ended.
    fn hasten(&self, task: &str) {
        in_time("the task is requeued", || self.state(task) == "PENDING");
        self.run(&format!("scontrol update JobId={task} StartTime=now+2"));
    }

    fn is_idle(&self) -> bool {
        self.run("squeue --noheader").is_empty()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for log in ["slurmctld.log", "slurmd.log"]
            .iter()
            .filter(|_| std::thread::panicking())
        {
            eprintln!(
                "{}",
                std::fs::read_to_string(self.dir.path().join(log)).unwrap_or_default()
            );
        }
    }
}

/// Returns the numbers of the array and the merge.
fn jobs(submitted: Ran) -> (String, String) {
    let jobs: Value = serde_json::from_str(&submitted.expect(0).stdout).unwrap();
    (jobs["array"].to_string(), jobs["merge"].to_string())
}

fn the_guide_runs_as_written() {
    let mut several = Several::new(&[&[Right, Wrong][..]; 4]);
    let _cluster = Cluster::start(&mut several.place);
    // The guide grades on the login node too, and the shared scratch has the toolchain unpacked.
    several.place.scratch = HOME.join("scratch");
    let replacements = [
        LOCAL_DATASET,
        ("predictions.jsonl", "patches.jsonl"),
        // Other tests use this store, so it gets no limit.
        ("/project/lab/proofbox PROOFBOX_STORE_LIMIT=20G", "$PROOFBOX_STORE"),
        ("--cpus-per-task=16 --mem=80G", "--cpus-per-task=1"),
        ("sleep 60", "sleep 1"),
    ];
    guides::follow(&several.place, &["slurm"], "", &replacements);
}

fn a_requeued_array_reports_as_one_machine_does() {
    let mut several = Several::new(&[&[Right, Wrong, Gated, Broken][..]; 4]);
    several.eval_to_the_end(&["--out", "here"]);
    let cluster = Cluster::start(&mut several.place);
    let place = &several.place;
    // With --cold, only the journal can save work. With --export=NONE, only the script can tell where the store is.
    let flags = [
        "--json",
        "--cold",
        "--out",
        AWKWARD,
        "--shards",
        "2",
        "--",
        "--time",
        "4:00:00",
        "--export=NONE",
    ];
    let (array, merge) = jobs(several.run("submit", &flags));
    in_time("both tasks are midway", || several.waiting().len() == 2);

    // As at pre-emption; then as before the time limit.
    for (command, task) in [("scontrol requeue", 1), ("scancel --batch --signal=USR1", 2)] {
        let before = several.waiting();
        let task = format!("{array}_{task}");
        cluster.run(&format!("{command} {task}"));
        cluster.hasten(&task);
        in_time("it is back where it was", || {
            several.waiting().difference(&before).count() == 1
        });
        assert_eq!(
            several.waiting().intersection(&before).count(),
            1,
            "the other task was disturbed"
        );
        assert_eq!(cluster.state(&merge), "PENDING");
    }
    several.let_through_until("every job ends", || cluster.is_idle());

    assert_eq!(cluster.state(&merge), "COMPLETED");
    assert_eq!(
        (several.reports(AWKWARD).len(), several.reports(AWKWARD)),
        (4, several.reports("here"))
    );
    assert_eq!(outcomes(&several.journal(AWKWARD)), several.expected);
    let printed = |name: String| place.read(&format!("{AWKWARD}/logs/run_evaluation/run/slurm/{name}.out"));
    assert!(printed(format!("{array}_1")).contains("DUE TO JOB REQUEUE"));
    assert!(printed(format!("{merge}_merge")).contains("resolved"));
    assert_eq!(
        place.host("find .. -path '../login-scratch/*/layers/*' -prune -print"),
        ""
    );
}

fn a_run_out_of_requeues_is_named_and_can_be_submitted_again() {
    let mut several = Several::new(&[&[Wrong, Gated, Right]]);
    several.eval_to_the_end(&["--out", "here"]);
    let cluster = Cluster::start(&mut several.place);
    let place = &several.place;
    let out = r"back\slash %j";
    let flags = ["--json", "--cold", "--out", out, "--shards", "3", "--requeues", "0"];
    let (array, merge) = jobs(several.run("submit", &flags).saying("a shard for each"));
    in_time("the task is midway", || several.waiting().len() == 1);
    cluster.run(&format!("scancel --batch --signal=USR1 {array}_1"));
    in_time("every job ends", || cluster.is_idle());
    assert_eq!(cluster.state(&merge), "FAILED");
    let printed = |name| place.read(&format!("{out}/logs/run_evaluation/run/slurm/{name}.out"));
    assert!(
        printed("shards").contains("submit again with --only 1"),
        "{}",
        printed("shards")
    );
    assert!(
        printed("merge").contains("the run is unfinished"),
        "{}",
        printed("merge")
    );

    let (_, merge) = jobs(several.run("submit", &[&flags[..], &["--only", "1"]].concat()));
    several.let_through_until("every job ends", || cluster.is_idle());
    assert_eq!(cluster.state(&merge), "COMPLETED");
    assert_eq!(several.reports(out), several.reports("here"));
    assert_eq!(outcomes(&several.journal(out)), several.expected);

    // That run does not pass for one that never began.
    let (array, merge) = jobs(several.run(
        "submit",
        &[&flags[..], &["--merge-option=--begin=now", "--", "--begin=tomorrow"]].concat(),
    ));
    cluster.run(&format!("scancel {array}"));
    in_time("every job ends", || cluster.is_idle());
    assert!(
        cluster.state(&merge) == "FAILED" && printed("merge").contains("nothing to merge"),
        "{}",
        printed("merge")
    );
}

fn a_refusal_leaves_no_job() {
    let mut several = Several::new(&[&[Right], &[Wrong]]);
    let cluster = Cluster::start(&mut several.place);
    let submit = |flags: &[&str]| several.run("submit", &[&["--shards", "2"], flags].concat()).expect(1);
    submit(&["--", "-p", "absent"])
        .saying("invalid partition specified: absent")
        .saying("nothing was submitted");
    assert_eq!(cluster.run("squeue --noheader --states=all"), "");
    submit(&["--merge-option=--partition=absent", "--", "--hold"])
        .saying("invalid partition")
        .saying("was cancelled");
    assert_eq!(cluster.run("squeue --noheader --states=all --format=%T"), "CANCELLED\n");
}

fn faults_are_found_on_the_login_node() {
    let mut several = Several::new(&[&[Right]]);
    let place = &several.place;
    place.host(
        "mkdir bin; ln -s \"$(command -v git)\" bin; mkfifo pipe; echo '{\"instance_id\": \"other\"' > bad.jsonl",
    );
    several.place.wrapper = vec!["env".into(), format!("PATH={}", place.path("bin").display())];
    for (flags, words) in [
        (&[][..], "sbatch is not on PATH"),
        (&["-p", "bad.jsonl"], "bad.jsonl:"),
        (&["-p", "pipe"], "cannot read a pipe"),
        (&["-p", "/dev/stdin"], "cannot read a pipe"),
        (&["--log-parsers", "pipe"], "cannot read a pipe"),
        (&["-i", "absent"], "absent"),
        (&["--shard", "1/2"], "--shards"),
        (&["--only", "2"], "numbered from 1 to 1"),
        (&["--relock"], "give it to fetch"),
        (&["--", "-a1-9"], "use --shards, --only and --at-once"),
        (&["--", "--time=9", "--wait"], "--wait cannot be passed on"),
        (&["--", "--time=9", "job.sh"], "\"job.sh\" is not an option of sbatch"),
    ] {
        several
            .run("submit", &[&["--shards", "2"], flags].concat())
            .expect(2)
            .saying(words);
    }
    let without_clones = [
        "submit",
        "rows.jsonl",
        "--gold",
        "--recipe",
        "recipe.toml",
        "--shards",
        "2",
    ];
    several
        .place
        .run(&without_clones)
        .expect(2)
        .saying(" fetch ")
        .saying("rows.jsonl --recipe=recipe.toml\n");
    several.place.store = several.place.outside("empty-store");
    several
        .run("submit", &["--shards", "2"])
        .expect(2)
        .saying(" fetch ")
        .saying("--repos=repos");
}

fn a_dry_run_prints_what_the_nodes_would_run() {
    let several = Several::new(&[&[Right, Empty], &[Wrong, Empty]]);
    let place = &several.place;
    let scratch = HOME.join("scratch");
    let flags = [
        "--out",
        AWKWARD,
        "--run-id",
        "a $b",
        "--fail-fast",
        "--no-strict",
        "--no-reference",
        "-t",
        "99",
        "--shards",
        "2",
        "--at-once",
        "1",
    ];
    let printed = several
        .run("submit", &[&flags[..], &["--dry-run", "--", "-A", "my lab"]].concat())
        .expect(0)
        .stdout;
    assert!(
        printed.contains(" --no-strict") && printed.contains(" --no-reference"),
        "{printed}"
    );
    assert!(printed.contains("-A 'my lab' --array='1-2%1'\n"), "{printed}");
    assert!(
        !printed.contains("--scratch") && !place.path(AWKWARD).exists(),
        "{printed}"
    );

    let (array, merge) = printed.split_once("# The merge").unwrap();
    for (script, task) in [(array, "1"), (array, "2"), (merge.split_once('\n').unwrap().1, "")] {
        let mut bash = Command::new("bash");
        Ran::of(
            bash.args(["-c", script])
                .env("SLURM_ARRAY_TASK_ID", task)
                .env("SLURM_TMPDIR", &scratch),
        )
        .expect(0);
    }
    assert_eq!(
        place.json(&format!("{AWKWARD}/org__model-0.a $b.json"))["submitted_instances"],
        2
    );
    assert_eq!(
        place.host(r#"cat it*/logs/run_evaluation/a*/journal/* | grep -c '"fail_fast":true'"#),
        "4\n"
    );
}
