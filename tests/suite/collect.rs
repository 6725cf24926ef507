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
        a_version_is_the_latest_release_that_had_forked,
        rebased_pull_requests_are_found_by_their_refs,
        statements_are_cleaned_taken_from_a_dump_and_marked,
        a_change_to_housekeeping_among_the_tests_is_dropped,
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
        json!({"format": 1, "considered": 9, "dropped": dropped, "collected": 3, "marked": {"thin": 3, "quotes_fix": 1}})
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
        "pull_number": 1, "problem_statement": "Add sums\n\nhello world, fixes #9\n", "issue_numbers": ["9"],
        "statement_source": "commit_message", "hints_text": "", "problem_statement_tokens": 10,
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

fn a_version_is_the_latest_release_that_had_forked() {
    let place = Place::new();
    place.host(&format!(
        "{HISTORY}fix() {{ change \"Mend (#$1)\" calc.c tests/a.sh; }}
        release() {{ change \"Release $1\" NEWS; git tag -a $1 -m $1; }}
        fix 1; git tag 1.0-alpha0; fix 2
        git checkout -qb one; release 1.0.0; fix 20; release 1.0.10; git checkout -q main
        fix 3; git tag v0.0.29; fix 4; fix 5
        git checkout -qb two 1.0-alpha0; git merge -q --no-ff main -m 'Merge dev'; git tag v2.0-rc1; release v2.0
        git checkout -q main; fix 6; fix 7
        git checkout -qb three; release 3.0; git checkout -q main"
    ));
    collect(&place, &["--all-refs"]).expect(0);
    let mut found = rows(&place, "rows.jsonl");
    found.sort_by_key(|row| row["pull_number"].as_u64());
    assert_eq!(
        column(&found, "version"),
        ["", "1.0-alpha0", "1.0.10", "1.0.10", "1.0.10", "v2.0", "v2.0", "1.0.0"]
    );
}

fn rebased_pull_requests_are_found_by_their_refs() {
    let place = Place::new();
    place.host(&format!(
        "{HISTORY}clock=1700000000
        tick() {{ clock=$((clock + 60)); export GIT_COMMITTER_DATE=\"$clock +0000\"; }}
        write() {{ tick; GIT_AUTHOR_DATE=\"$clock +0000\" change \"$@\"; unset GIT_AUTHOR_DATE; }}
        propose() {{ git update-ref refs/pull/$1/head HEAD; git checkout -q main; }}
        rebase() {{ tick; git cherry-pick start..refs/pull/$1/head; }}
        git tag start; git checkout -q --detach start; write 'Mend a' a.c; propose 9
        git checkout -q --detach refs/pull/9/head; write 'Test a' tests/a.sh; propose 10
        git checkout -q --detach start; write 'Mend b (#3)' b.c tests/b.sh; propose 11
        git checkout -q --detach start; write 'Never merged' c.c tests/c.sh; propose 12
        git checkout -q --detach start; write wip d.c tests/d.sh; write fixup d.c; propose 13
        git checkout -q --detach start; write 'Mend e' e.c tests/e.sh; propose 14
        write 'Pushed straight' calc.c tests/calc.sh; rebase 10; rebase 11
        git merge -q --squash refs/pull/13/head; git commit -qC refs/pull/13/head~; git commit -q --amend -m 'Mend d'
        git merge -q --no-ff refs/pull/14/head -m \"Merge branch 'e'\""
    ));
    for flags in [&[][..], &["--all-refs"]] {
        collect(&place, flags).expect(0);
        let found = rows(&place, "rows.jsonl");
        let numbers = Value::from_iter(found.iter().map(|row| row["pull_number"].clone()));
        assert_eq!(numbers, json!([14, 13, 11, 10]));
        assert_eq!(
            column(&found, "problem_statement"),
            ["Mend e\n", "Mend d\n", "Mend b\n", "Mend a\n\nTest a\n"]
        );
        let base = place.host("git -C repos/acme/calc rev-parse main~5");
        assert_eq!(found[3]["base_commit"], base.trim());
    }
    collect(&place, &["--all-refs", "--all-commits"])
        .expect(0)
        .saying("wrote 5 rows");
}

fn statements_are_cleaned_taken_from_a_dump_and_marked() {
    let place = Place::new();
    place.host(&format!(
        "{HISTORY}git checkout -qb topic; change 'Mend it, and fix #5' calc.c tests/a.sh; git checkout -q main
        git merge -q --no-ff topic -m 'Merge pull request #7 from x/topic\n\nMend sums\n\nSigned-off-by: A <a@example.invalid>'
        echo '    return a + b;' >> calc.c; change 'Mend more (#8)' tests/a.sh"
    ));
    collect(&place, &[]).expect(0).saying("too thin to work from: 2");
    assert_eq!(rows(&place, "rows.jsonl")[1]["problem_statement"], "Mend sums\n");

    let body = "Adding two and three gives minus one, although anyone would expect five.";
    let comments = json!([
        {"body": "Early", "createdAt": "2001-01-01T00:00:00Z"},
        {"body": "Late", "createdAt": "2999-01-01T00:00:00Z"},
    ]);
    let dump = json!([
        {"number": 5, "title": "Sums are wrong", "body": body, "comments": comments},
        {"number": 6, "title": "Typo", "body": format!("{body} It should be `return a+b`."), "comments": 0},
        {"number": 8, "title": "Mend more", "body": "Closes #6", "pull_request": {}},
    ]);
    place.write("issues.json", format!("\u{feff}{dump:#}").replace('\n', "\r\n"));
    collect(&place, &["--issues", "issues.json"]).expect(0);
    let found = rows(&place, "rows.jsonl");
    assert_eq!(found[1]["problem_statement"], format!("Sums are wrong\n{body}\n"));
    let facts = |row: &Value| json!([row["statement_source"], row["statement_marks"], row["hints_text"]]);
    assert_eq!(facts(&found[0]), json!(["issue", ["quotes_fix"], ""]));
    assert_eq!(facts(&found[1]), json!(["issue", [], "Early\n"]));

    place.write("issues.json", "{\"number\": 5, \"title\": \"a\"}\n{\"title\": \"b\"}\n");
    collect(&place, &["--issues", "issues.json"])
        .expect(2)
        .saying("issues.json:2: `number` is missing");
}

fn a_change_to_housekeeping_among_the_tests_is_dropped() {
    let place = Place::new();
    place.host(&format!(
        "{HISTORY}change 'Ignore (#1)' calc.c tests/.gitignore tests/README.md
        change 'Mend (#2)' calc.c tests/.gitignore tests/readme_examples.c"
    ));
    collect(&place, &["-v"])
        .expect(0)
        .saying("1: changes no test")
        .saying("wrote 1 rows");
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
