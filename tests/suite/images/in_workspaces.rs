//! Workspaces on an image, whose clone has the fix among its later commits.

use serde_json::json;

use super::{CONDA, FIX, Fixture, PONY, PONY_IMAGE, PYTHON_IMAGE};
use crate::project::column;
use crate::workspaces::{ALL_OF_GIT, Workspace};

/// Run in an image's checkout: the fix on a branch, under a tag, and in the reflog, and a submodule's too.
const FUTURE: &str = r#"git stash -q
rm -rf ../../library; git init -q ../../library; git -C ../../library commit -q --allow-empty -m earlier
git -c protocol.file.allow=always submodule -q add "$PWD/../../library" library; git commit -qm submodule
git -C library commit -q --allow-empty -m 'later library'; git -C library checkout -q HEAD~
git checkout -qb future; sed -i 's/$1 - $2/$1 + $2/' lib.sh; git commit -qam 'later message'; git tag -am 'later tag' v2
git gc -q; git checkout -q -; git stash pop -q || :"#;

pub fn the_fix_that_an_image_holds_is_hidden() {
    let it = Fixture::new();
    let (place, flags) = (&it.project.place, ["rows.jsonl", "--offline", "--images"]);
    it.import(
        PYTHON_IMAGE,
        &format!("{CONDA}\ncd testbed\n{FUTURE}\ntouch -d @1000000000 settings"),
    );
    it.import(
        PONY_IMAGE,
        &format!("{PONY}\ncd home/ponyc\n{}", FUTURE.replace("../../", "../../../")),
    );
    let secrets = ["$1 + $2", "add 2 3", "later message", "later tag", "later library"];
    place.write("secrets", secrets.join("\n"));
    for (row, more) in [
        (it.row(), &[][..]),
        (it.pony_row(), &[]),
        (it.pony_row(), &["--no-overlay"]),
    ] {
        place.write("rows.jsonl", format!("{row}\n"));
        let words = [&flags[..], more, &["--ro-bind", "secrets:/secrets"]].concat();
        let workspace = Workspace::start(&it.project, &words);
        let history = workspace.sh(ALL_OF_GIT);
        assert!(
            ["$1 - $2", "refs/tags/v1", "earlier"]
                .iter()
                .all(|kept| history.contains(kept)),
            "{history}"
        );
        assert_eq!(secrets.iter().find(|secret| history.contains(**secret)), None);
        assert_eq!(
            workspace.sh("grep -rlaFf /secrets / --exclude-dir={proc,sys,dev}"),
            "/secrets\n"
        );
        assert_eq!(workspace.sh("git status --short; echo $FROM_THE_IMAGE"), "yes\n");
        workspace.sh(FIX);
        place.write("patches.jsonl", workspace.ask("diff", &["--json"]).expect(0).stdout);
        assert_eq!(place.read("patches.jsonl").matches("diff --git").count(), 1);
        let records = it
            .run("eval rows.jsonl --images -p patches.jsonl --json")
            .expect(0)
            .records();
        assert_eq!(column(&records, "outcome"), ["resolved"], "{records:#?}");
    }
    let mut rows = [it.pony_row(), it.row()];
    rows[0]["resolved_issues"] = json!([{"title": "add", "body": "It subtracts."}]);
    (rows[1]["instance_id"], rows[1]["problem_statement"]) = ("other-1".into(), "It subtracts.".into());
    place.write("both.jsonl", format!("{}\n{}\n", rows[0], rows[1]));
    let agent = [
        "agent",
        "both.jsonl",
        "--offline",
        "--images",
        "-k",
        "2",
        "--json",
        "--",
        "bash",
        "-c",
        FIX,
    ];
    assert_eq!(
        column(&place.run(&agent).expect(0).records(), "outcome"),
        ["resolved"; 4]
    );
    place.host("mkdir elsewhere; ln -s elsewhere tree");
    it.run("workspace export rows.jsonl --images --tree tree").expect(0);
    place.host(&format!("cd tree; test ! -e .git; {FIX}"));
    let records = it
        .run("workspace grade rows.jsonl --images --tree tree --json")
        .expect(0)
        .records();
    assert_eq!(column(&records, "outcome"), ["resolved"]);
}
