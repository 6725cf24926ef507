//! Snapshots of repositories.

use serde_json::json;

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, RECIPE};
use crate::server::Server;
use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); a_snapshot_has_submodules_and_tags_and_no_future);
}

fn a_snapshot_has_submodules_and_tags_and_no_future() {
    let mut project = Project::new();
    let ids = project.place.host(
        "mkdir repos/acme/lib; cd repos/acme/lib; git init -q; echo old > file; git add .; git commit -qm old; lib=$(git rev-parse HEAD)
        echo FUTURE > file; git commit -qam FUTURE
        cd ../calc; printf '[submodule \"the lib\"]\\npath = deps/lib\\nurl = ../lib.git\\n' > .gitmodules
        echo '*.bat eol=crlf' > .gitattributes; echo line > run.bat; git add . 2>/dev/null; git update-index --add --cacheinfo 160000,$lib,deps/lib
        mkdir -p deps/lib; git commit -qm 'add lib'; git tag -am annotated v2; git commit -q --allow-empty -m base; git rev-parse HEAD
        git checkout -qb later; echo FUTURE > calc.c; git commit -qam FUTURE; git tag v3; git checkout -q -",
    );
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

    // The same bytes from a forge, in another store, under another umask.
    project.place.host("for name in calc lib; do git clone -q --bare repos/acme/$name forge/acme/$name.git; git -C forge/acme/$name.git update-server-info; done");
    let forge = Server::start(project.place.path("forge"), 0);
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
