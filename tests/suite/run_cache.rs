//! `run --cache` replays what the last run did, and ends as the command would without it.

use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        only_what_changed_runs_again,
        a_failing_run_is_not_replayed,
        a_sanitized_test_passes_as_it_would_without_the_cache,
    );
}

/// No header has a dependency rule.
const MAKEFILE: &str = "check: main.o one.o\n\t$(CC) $(CFLAGS) -o program $^\n\t./program\n";

fn project(place: Place) -> Place {
    place.write("Makefile", MAKEFILE);
    place.write("main.c", "int one(void);\nint main(void) { return one(); }\n");
    place.write("one.c", "#include \"one.h\"\nint one(void) { return STATUS; }\n");
    place.write("one.h", "#define STATUS 0\n");
    place
}

/// A variable of its own keeps each test's cache apart in the shared store.
fn make(place: &Place, setting: &str) -> Ran {
    let own = format!("OWN={}", place.path("").display());
    place.run(&["run", "--cache", "--", "make", "check", &own, setting])
}

fn only_what_changed_runs_again() {
    let place = project(Place::new());
    let first = make(&place, "A=1").expect(0).saying("nothing to replay");
    let second = make(&place, "A=1").expect(0).saying("and 3 compiler runs");
    assert_eq!(first.stdout, second.stdout);
    place.write("one.h", "#define STATUS 7\n");
    make(&place, "A=1")
        .expect(2)
        .saying("Error 7")
        .saying("and 1 compiler run; at the greatest cost, it ran `");
    place.write("one.h", "#define STATUS 0\n");
    make(&place, "A=1").expect(0).saying("and 3 compiler runs");
    assert!(!place.path("program").exists());
}

fn a_failing_run_is_not_replayed() {
    let place = project(Place::new());
    place.write("one.h", "#define STATUS 7\n");
    for _ in 0..2 {
        make(&place, "A=1").expect(2).saying("nothing to replay");
    }
}

fn a_sanitized_test_passes_as_it_would_without_the_cache() {
    let place = project(Place::new());
    make(&place, "CFLAGS=-fsanitize=address")
        .expect(0)
        .saying("runs again without the cache");
}
