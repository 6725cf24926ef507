//! `collect` on a clone's history.

use serde_json::{Value, json};

use crate::project::column;
use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        merges_and_squashes_are_collected_and_the_rest_is_counted,
        both_patches_rebuild_a_commit_whatever_its_files,
        a_pull_hides_no_squash_and_a_tests_registration_is_no_fix,
        collect_refuses_mistakes_before_any_work,
    );
}

/// Shell functions for writing a history: `change MESSAGE FILE...` appends a line to each file and commits.
pub const HISTORY: &str = r#"mkdir -p repos/acme/calc; cd repos/acme/calc; git init -qb main
change() { m=$1; shift; for f; do mkdir -p "$(dirname "$f")"; echo "$m" >> "$f"; done; git add -A; git commit -qm "$m"; }
change start calc.c tests/a.sh
"#;

pub fn rows(place: &Place, file: &str) -> Vec<Value> {
    place
        .read(file)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn collect(place: &Place, flags: &[&str]) -> Ran {
    place.run(
        &[
            &[
                "collect",
                "acme/calc",
                "--repos",
                "repos",
                "--offline",
                "-o",
                "rows.jsonl",
            ],
            flags,
        ]
        .concat(),
    )
}

fn merges_and_squashes_are_collected_and_the_rest_is_counted() {
    let place = Place::new();
    place.host(&format!(
        "{HISTORY}git tag v1.0; git branch old
        change 'Add sums (#1)\n\nhello world, fixes #9' calc.c new.c tests/a.sh
        git tag -a v1.10-rc1 -m rc; git tag v1.10; git tag nightly
        change 'Only code (#2)' calc.c
        change 'Only words (#3)' README.md tests/a.sh
        change 'Pushed straight' calc.c tests/a.sh
        git checkout -qb topic v1.0; change 'Test it (#77)' tests/b.sh b.c; change 'Mend it' b.c
        git checkout -q main; git merge -q --no-ff topic -m 'Merge pull request #4 from x/topic\n\nMend b'; git branch -qD topic
        change 'After the merge (#5)' calc.c spec/a.lua tests/a.sh
        git checkout -q old; change 'Add sums (#1)' calc.c tests/a.sh; change 'Old only (#6)' calc.c tests/a.sh
        git checkout -q main"
    ));
    let funnel: Value = serde_json::from_str(&collect(&place, &["--json"]).expect(0).stdout).unwrap();
    let dropped = json!({"no_parent": 1, "within_a_merge": 2, "no_pull_request": 1, "no_tests": 1, "no_code": 1});
    assert_eq!(
        funnel,
        json!({"format": 1, "considered": 9, "dropped": dropped, "collected": 3})
    );
    let found = rows(&place, "rows.jsonl");
    assert_eq!(
        column(&found, "instance_id"),
        ["acme__calc-5", "acme__calc-4", "acme__calc-1"]
    );
    assert_eq!(column(&found, "version"), ["v1.10", "v1.10", "v1.0"]);
    assert_eq!(
        found[1]["base_commit"],
        place.host("git -C repos/acme/calc rev-parse main~2").trim()
    );
    let expected = json!({
        "pull_number": 1, "problem_statement": "Add sums (#1)\n\nhello world, fixes #9\n", "issue_numbers": ["9"],
        "statement_source": "commit_message", "hints_text": "", "problem_statement_tokens": 12,
        "lines_edited": 6, "files_edited": 2, "files_added": 1, "files_removed": 0,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(found[2][key], *value, "{key}");
    }

    place
        .run(&["eval", "rows.jsonl", "--gold", "--repos", "repos"])
        .expect(2)
        .saying("run `proofbox validate`");
    collect(&place, &["--all-refs"])
        .expect(0)
        .saying("the same change as another")
        .saying("wrote 4 rows");
    let first = rows(&place, "rows.jsonl")
        .into_iter()
        .find(|row| row["pull_number"] == 1);
    assert_eq!(first.as_ref(), Some(&found[2]));
    collect(&place, &["--all-commits"]).expect(0).saying("wrote 4 rows");
    place.write("recipe.toml", "format = 1\ntest_paths = ['spec/']\n");
    collect(&place, &["--recipe", "recipe.toml", "--limit", "1"])
        .expect(0)
        .saying("wrote 1 rows");
    assert!(
        rows(&place, "rows.jsonl")[0]["test_patch"]
            .as_str()
            .unwrap()
            .starts_with("diff --git a/spec/a.lua")
    );
}

fn both_patches_rebuild_a_commit_whatever_its_files() {
    let place = Place::new();
    place.host(&format!(
        r#"{HISTORY}seq 50 > old.c; seq 100 150 > helper.c; seq 200 250 > tests/old.txt; printf 'caf\351\n' > latin.c
        printf 'a\0b' > tests/data.bin; printf 'x\r\n' > dos.c; echo > gone.c; echo > link
        echo '*.c diff=cpp' > .gitattributes; change more
        git mv old.c new.c; git mv tests/old.txt 'tests/né w.txt'; printf 'a\0c' > tests/data.bin; printf '\0' > logo.png
        printf 'y\r\ndiff --git a/x b/x' >> dos.c; git rm -q gone.c; chmod +x calc.c; ln -sf calc.c link; change 'Rename (#1)'
        git mv helper.c tests/helper.c; printf 'th\351\n' >> latin.c; change 'Move (#2)' calc.c
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub; mkdir sub; change 'Bump (#3)' tests/a.sh
        git config diff.noprefix true; git config core.quotePath false; echo '* diff' > ../../../.gitattributes"#
    ));
    collect(&place, &["-v"]).expect(0).saying("3: changes a submodule");
    let found = rows(&place, "rows.jsonl");
    assert_eq!(found.len(), 2);
    assert_eq!(found[0]["lines_edited"], 53);
    for (row, result) in found.iter().zip(["HEAD~1", "HEAD~2"]) {
        for key in ["patch", "test_patch"] {
            place.write(key, row[key].as_str().unwrap());
        }
        let trees = place.host(&format!(
            "cd repos/acme/calc; export GIT_INDEX_FILE=$PWD/../index; git read-tree {}
            git apply --cached ../../../test_patch; git apply --cached ../../../patch; git write-tree; git rev-parse {result}^{{tree}}",
            row["base_commit"]
        ));
        assert_eq!(trees.lines().next(), trees.lines().nth(1));
        assert!(!row["patch"].as_str().unwrap().contains("tests/"));
    }
    assert!(place.read("patch").contains("rename to new.c") && place.read("test_patch").contains("GIT binary patch"));
}

fn a_pull_hides_no_squash_and_a_tests_registration_is_no_fix() {
    let place = Place::new();
    place.host(&format!(
        "{HISTORY}git branch local; echo 'TESTS += b' >> Makefile; change 'Only a test (#1)' tests/b.sh
        echo 'TESTS += c' >> Makefile; change 'Mend it (#2)' tests/c.sh calc.c
        git checkout -q local; change Words README; git merge -q main -m \"Merge branch 'main' of forge.test:acme/calc\""
    ));
    collect(&place, &["-v"])
        .expect(0)
        .saying("1: changes only tests")
        .saying("wrote 1 rows");
    let row = rows(&place, "rows.jsonl").remove(0);
    assert!(row["test_patch"].as_str().unwrap().contains("+TESTS += c") && row["files_edited"] == 1);
}

fn collect_refuses_mistakes_before_any_work() {
    let place = Place::new();
    place.host(HISTORY);
    place.write("recipe.toml", "format = 1\nrepos = ['acme/other']\n");
    collect(&place, &["--recipe", "recipe.toml"])
        .expect(2)
        .saying("do not name acme/calc");
    for (arguments, words) in [
        (&["../calc", "-o", "a.jsonl"][..], "should be written owner/name"),
        (
            &["acme/none", "-o", "a.jsonl", "--repos", "repos"],
            "clone acme/none there",
        ),
        (&["acme/none", "-o", "a.jsonl"], "name its folder with --repos"),
        (&["acme/calc", "-o", "repos", "--repos", "repos"], "is not a plain file"),
    ] {
        place
            .run(&[&["collect", "--offline"], arguments].concat())
            .expect(2)
            .saying(words);
    }
    assert_eq!(place.host("ls -A"), "recipe.toml\nrepos\n");
}
