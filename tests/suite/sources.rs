//! Snapshots of repositories.

use serde_json::json;

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, RECIPE};
use crate::server::Server;
use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_snapshot_has_submodules_and_tags_and_no_future,
        git_does_not_run_for_each_row,
        a_killed_git_leaves_no_snapshot_without_its_submodules,
    );
}

/// Runs proofbox with a `git` that runs the shell line `first` and then the real one.
fn run_with_git_wrapper(place: &Place, first: &str, arguments: &[&str]) -> Ran {
    let real = place.host("command -v git");
    place.write(
        "bin/git",
        format!("#!/bin/sh\n{first}\nexec '{}' \"$@\"\n", real.trim()),
    );
    place.host("chmod +x bin/git");
    let path = format!("{}:{}", place.path("bin").display(), std::env::var("PATH").unwrap());
    Ran::of(place.command(arguments).env("PATH", path))
}

fn git_does_not_run_for_each_row() {
    const ROWS: usize = 200;
    let project = Project::new();
    let place = &project.place;
    let commit = "commit refs/heads/long\ncommitter a <a@example.invalid> 1 +0000\ndata <<END\n";
    let unique = place.path("").display().to_string();
    place.write("history", format!("{commit}{unique}\nEND\n").repeat(ROWS));
    // No ref leads to the last of these commits.
    let commits = place.host(
        "cd repos/acme/calc; git fast-import --quiet < ../../../history
        git rev-list long; git commit-tree -m unreachable 'HEAD^{tree}'",
    );
    let mut row = project.row(SweBenchC);
    let mut rows = String::new();
    for commit in commits.lines().chain(["1".repeat(40).as_str()]) {
        row["instance_id"] = format!("at-{commit}").into();
        row["base_commit"] = commit.into();
        rows += &format!("{row}\n");
    }
    place.write("rows.jsonl", rows);

    let count = format!("echo >> '{}'", place.path("git-runs").display());
    let arguments = ["eval", "rows.jsonl", "--gold", "--repos=repos", "--recipe=recipe.toml"];
    run_with_git_wrapper(place, &count, &arguments)
        .expect(2)
        .saying(&format!("rows.jsonl:{}: ", ROWS + 2))
        .saying("has no commit 1111");
    let runs = place.read("git-runs").lines().count();
    assert!(runs < 20, "git ran {runs} times");
}

fn a_killed_git_leaves_no_snapshot_without_its_submodules() {
    let mut project = Project::new();
    let base = project.place.host(include_str!("sources/add-submodule.sh"));
    project.base = base.trim().to_owned();
    let place = &project.place;
    place.write("recipe.toml", RECIPE.replace("['make']", "['cat lib/file', 'make']"));
    let arguments = project.arguments(&project.row(SweBenchC), &[project.patch(FIX)]);

    let kill_itself = r#"case "$*" in *:.gitmodules*) kill -KILL $$; esac"#;
    let disturbed = run_with_git_wrapper(place, kill_itself, &arguments).expect(1);
    assert_eq!(disturbed.records()[0]["outcome"], "infra_error");
    assert_eq!(place.run(&arguments).expect(0).records()[0]["outcome"], "resolved");
}

fn a_snapshot_has_submodules_and_tags_and_no_future() {
    let mut project = Project::new();
    let ids = project.place.host(include_str!("sources/add-past-and-future.sh"));
    project.base = ids.trim().to_owned();
    let checks = [
        "test $(git describe --tags | cut -d- -f1,2) = v2-1 && test \"$(git tag | xargs)\" = \"v1 v2\"",
        "git submodule update --init && test $(cat deps/lib/file) = old",
        "test $(git log --oneline | wc -l) = 3 && git show > /dev/null && git verify-pack .git/objects/pack/*.idx",
        "test \"$(git status --short | xargs)\" = \"M calc.c M run-tests ?? more-tests\" && test $(wc -c < run.bat) = 6",
        "! grep -r FUTURE . && test $(stat -c %Y Makefile check.c deps/lib/file | sort -u | wc -l) = 1",
        "make",
    ];
    project
        .place
        .write("recipe.toml", RECIPE.replace("['make']", &json!(checks).to_string()));
    let row = project.row(SweBenchC);
    let from_clones = project
        .eval(&row, &[project.patch(FIX)], &[])
        .expect(0)
        .records()
        .remove(0);
    assert_eq!(from_clones["outcome"], "resolved", "{from_clones}");

    // A forge gives the same bytes, in another store and under another umask.
    project.place.host(include_str!("sources/publish.sh"));
    let forge = Server::start(project.place.path("served"), 0);
    let mut elsewhere = Place::apart(&["layers", "refs/rootfs"]);
    elsewhere.wrapper = ["sh", "-c", "umask 077; exec \"$@\"", "sh"].map(String::from).into();
    elsewhere.write("recipe.toml", RECIPE);
    let grade = |row: &serde_json::Value| {
        elsewhere.write("rows.jsonl", row.to_string());
        let mut command = elsewhere.command(&[
            "eval",
            "rows.jsonl",
            "--gold",
            "--recipe",
            "recipe.toml",
            "--json",
            "--cold",
        ]);
        Ran::of(command.env("PROOFBOX_FORGE", &forge.url).env("no_proxy", "127.0.0.1"))
            .expect(0)
            .records()
            .remove(0)
    };
    assert_eq!(grade(&row)["digests"]["sources"], from_clones["digests"]["sources"]);
    assert!(
        forge
            .take_requests()
            .iter()
            .any(|path| path.starts_with("/acme/lib.git"))
    );
    let mut earlier = row.clone();
    earlier["base_commit"] = project.place.host("git -C repos/acme/calc rev-parse HEAD~").into();
    assert_eq!(grade(&earlier)["outcome"], "resolved");
    assert_eq!(forge.take_requests(), [""; 0], "the mirror was cloned again");
}
