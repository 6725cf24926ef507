//! Tests of the real binary against the real kernel. A test that cannot run on this host is reported as ignored,
//! with the reason.

mod agents;
mod analysis;
mod authoring;
mod build_systems;
mod bundles;
mod cheats;
mod collect;
mod commands;
mod conformance;
mod convert;
mod copies;
mod differential;
mod docker;
mod dockerfiles;
mod downloads;
mod eval;
mod faults;
mod gate;
mod github;
mod guests;
mod guides;
mod harnesses;
mod hosts;
mod hub;
mod images;
mod inputs;
mod interrupts;
mod limits;
mod manual;
mod network;
mod oci;
mod project;
mod published;
mod recipes;
mod reference;
mod resume;
mod reuse;
mod rootfs;
mod run_cache;
mod scheduling;
mod score;
mod scratch;
mod serve;
mod server;
mod several;
mod signals;
mod slurm;
mod sources;
mod store;
mod support;
mod task_sets;
mod test_steps;
mod trades;
mod users;
mod validate;
mod verdicts;
mod workspaces;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Completion, Trial};

/// The time of each test that takes at least this long is printed at the end.
const NOTABLE_TIME: Duration = Duration::from_secs(10);
static TIMES: Mutex<Vec<(Duration, String)>> = Mutex::new(Vec::new());

/// `Err` says what the host lacks.
type Need = Result<(), &'static str>;

#[derive(Default)]
struct Suite(Vec<Trial>);

impl Suite {
    fn add(&mut self, name: &str, need: Need, test: impl FnOnce() + Send + 'static) {
        self.add_skippable(name, move || {
            need?;
            test();
            Ok(())
        });
    }

    /// Adds a test that finds out for itself whether it can run.
    fn add_skippable(&mut self, name: &str, test: impl FnOnce() -> Need + Send + 'static) {
        let own_name = name.to_owned();
        let run = move || {
            let _timer = Timer {
                name: own_name,
                began: Instant::now(),
            };
            Ok(match test() {
                Ok(()) => Completion::Completed,
                Err(why) => Completion::ignored_with(format!("not run: {why}")),
            })
        };
        self.0.push(Trial::ignorable_test(name, run));
    }
}

/// Notes a test's time when it is dropped, so that a test that panics is timed too.
struct Timer {
    name: String,
    began: Instant,
}

impl Drop for Timer {
    fn drop(&mut self) {
        TIMES.lock().unwrap().push((self.began.elapsed(), self.name.clone()));
    }
}

fn print_notable_times() {
    let mut times = TIMES.lock().unwrap();
    times.sort();
    for (time, name) in times.iter().rev().take_while(|(time, _)| *time >= NOTABLE_TIME) {
        eprintln!("{:6} s  {name}", time.as_secs());
    }
}

/// Adds functions of the calling module as tests, under their own names.
macro_rules! tests {
    ($suite:expr, $need:expr; $($test:ident),* $(,)?) => {
        $($suite.add(concat!(module_path!(), "::", stringify!($test)).trim_start_matches("suite::"), $need, $test);)*
    };
}
pub(crate) use tests;

fn main() {
    let mut suite = Suite::default();
    // The longest tests come first, so that no core is left idle at the end.
    published::register(&mut suite);
    hosts::register(&mut suite);
    rootfs::register(&mut suite);
    conformance::register(&mut suite);
    slurm::register(&mut suite);
    resume::register(&mut suite);
    guides::register(&mut suite);
    authoring::register(&mut suite);
    agents::register(&mut suite);
    convert::register(&mut suite);
    analysis::register(&mut suite);
    images::register(&mut suite);
    task_sets::register(&mut suite);
    dockerfiles::register(&mut suite);
    oci::register(&mut suite);
    workspaces::register(&mut suite);
    docker::register(&mut suite);
    eval::register(&mut suite);
    verdicts::register(&mut suite);
    cheats::register(&mut suite);
    reference::register(&mut suite);
    validate::register(&mut suite);
    collect::register(&mut suite);
    github::register(&mut suite);
    harnesses::register(&mut suite);
    differential::register(&mut suite);
    bundles::register(&mut suite);
    faults::register(&mut suite);
    store::register(&mut suite);
    reuse::register(&mut suite);
    build_systems::register(&mut suite);
    test_steps::register(&mut suite);
    run_cache::register(&mut suite);
    recipes::register(&mut suite);
    commands::register(&mut suite);
    trades::register(&mut suite);
    scheduling::register(&mut suite);
    score::register(&mut suite);
    serve::register(&mut suite);
    sources::register(&mut suite);
    manual::register(&mut suite);
    inputs::register(&mut suite);
    downloads::register(&mut suite);
    scratch::register(&mut suite);
    copies::register(&mut suite);
    guests::register(&mut suite);
    hub::register(&mut suite);
    interrupts::register(&mut suite);
    signals::register(&mut suite);
    users::register(&mut suite);
    network::register(&mut suite);
    let conclusion = libtest_mimic::run(&Arguments::from_args(), suite.0);
    print_notable_times();
    conclusion.exit();
}
