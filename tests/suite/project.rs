//! A small C project with a bug, as a repository and as a row of each benchmark.

use serde_json::{Value, json};

use crate::support::{Place, Ran};

pub const FIX: &str = "sed -i 's/a - b/a + b/' calc.c";

/// No header has a dependency rule, and `tool` is compiled and linked by one command.
const MAKEFILE: &str = "CFLAGS = -Ifirst -Iinclude -DBONUS=0
all: check tool
check: check.o calc.o stamp.o
\t$(CC) -o $@ $^
calc.o: table.inc
table.inc: table.txt
\tsed 's/$$/,/' $< > $@
tool: tool.c warns.c
\t$(CC) $(CFLAGS) -pipe -o $@ $^
distclean:
\trm check
";

const CHECK: &str = r#"#include <stdio.h>
#include <stdlib.h>
int add(int, int);
int main(int count, char **words) {
    int ok = add(atoi(words[2]), atoi(words[3])) == atoi(words[4]);
    printf("%s: %s\n", ok ? "PASS" : "FAIL", words[1]);
    return !ok;
}
"#;

pub const RECIPE: &str =
    "format = 1\n[defaults]\nbuild = ['make']\ntest = 'sh run-tests'\nparser = 'automake'\nmemory = '512M'\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Benchmark {
    Multilingual,
    SweBenchC,
    MultiSweBench,
}

pub struct Project {
    pub place: Place,
    pub base: String,
    pub test_patch: String,
}

impl Project {
    pub fn new() -> Self {
        Self::at(Place::new())
    }

    pub fn at(place: Place) -> Self {
        Self::build(place, &[])
    }

    /// With more files in its base, or other ones.
    pub fn with(files: &[(&str, &str)]) -> Self {
        Self::build(Place::new(), files)
    }

    /// A file named `set-up` is run as a script before the base is committed.
    pub fn build(place: Place, files: &[(&str, &str)]) -> Self {
        let write = |name: &str, text: &str| place.write(&format!("repos/acme/calc/{name}"), text);
        write("Makefile", MAKEFILE);
        write("check.c", CHECK);
        write(
            "calc.c",
            "#include \"offset.h\"\nstatic const int table[] = {\n#include \"table.inc\"\n};\n\nint add(int a, int b) {\n    return a - b + OFFSET + BONUS + table[0];\n}\n",
        );
        write(
            "include/offset.h",
            "#define OFFSET 0\n#if __has_include(\"optional.h\")\n#include \"optional.h\"\n#endif\n",
        );
        write("table.txt", "0\n");
        write("stamp.c", "const char *built = __TIME__;\n");
        write("tool.c", "int status(void);\nint main(void) { return status(); }\n");
        write("warns.c", "#warning this is recorded\nint status(void) { return 0; }\n");
        // Before the test patch, `adds` passes even with the bug.
        write(
            "run-tests",
            "./tool && echo 'PASS: tool' || echo 'FAIL: tool'\n./check adds 2 0 2\n./check zero 0 0 0\n. ./more-tests\n",
        );
        // Unlike any other test's, so that no stored result is shared.
        write("README", &place.path("").display().to_string());
        files.iter().for_each(|(name, text)| write(name, text));
        let base = place
            .host("cd repos/acme/calc; [ ! -f set-up ] || sh -e set-up; git init -q; git add .; git commit -qm base; git tag v1; git rev-parse HEAD");
        let mut project = Self {
            place,
            base: base.trim().to_owned(),
            test_patch: String::new(),
        };
        project.test_patch = project.patch("sed -i 's/2 0 2/2 3 5/' run-tests; echo './check five 5 0 5' > more-tests");
        project.place.write("recipe.toml", RECIPE);
        project
    }

    /// The change that a shell command makes to the base.
    pub fn patch(&self, edit: &str) -> String {
        self.place.host(&format!(
            "cd repos/acme/calc\n{edit}\ngit add -A; git diff --cached; git reset -q --hard"
        ))
    }

    pub fn row(&self, benchmark: Benchmark) -> Value {
        let (base, gold) = (&self.base, self.patch(FIX));
        let mut row = json!({
            "instance_id": "acme__calc-7", "repo": "acme/calc", "base_commit": base, "version": "1", "patch": gold,
            "test_patch": self.test_patch, "FAIL_TO_PASS": ["adds"], "PASS_TO_PASS": "[\"zero\", \"five\", \"tool\"]",
        });
        match benchmark {
            Benchmark::SweBenchC => row["FAIL_TO_FAIL"] = json!([]),
            Benchmark::Multilingual => {
                row["log_parser"] = "parse_log_jq".into();
                row["eval_script"] = format!(
                    "#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit status\ngit show\ngit diff {base}\ngit checkout {base} run-tests\n\
                     git apply -v - <<'EOF'\n{}\nEOF\nmake distclean\nmake\n: '>>>>> Start Test Output'\n(sh run-tests) | cat\n: '>>>>> End Test Output'\n",
                    self.test_patch
                )
                .into();
            }
            Benchmark::MultiSweBench => {
                let stage = |passed: &[&str], failed: &[&str]| json!({"passed_tests": passed, "failed_tests": failed});
                row = json!({
                    "org": "acme", "repo": "calc", "number": 7, "base": {"sha": base}, "fix_patch": gold, "test_patch": self.test_patch,
                    "f2p_tests": {"adds": {}}, "p2p_tests": {"zero": {}, "five": {}}, "s2p_tests": {}, "n2p_tests": {},
                    "run_result": stage(&["adds", "zero", "tool"], &[]), "test_patch_result": stage(&["zero", "five", "tool"], &["adds"]),
                });
            }
        }
        row
    }

    /// Returns a row of the repository `acme/NAME`. With a name of its own, no other test's build is replayed for it.
    pub fn row_of_repository(&self, name: &str) -> Value {
        self.place.host(&format!("ln -sfn calc repos/acme/{name}"));
        let mut row = self.row(Benchmark::SweBenchC);
        row["repo"] = format!("acme/{name}").into();
        row
    }

    /// Writes the dataset and the predictions, and returns the arguments that grade them.
    pub fn arguments(&self, row: &Value, patches: &[String]) -> Vec<&'static str> {
        self.place.write("rows.jsonl", format!("{row}\n"));
        let prediction = |patch| {
            format!(
                "{}\n",
                json!({"instance_id": "acme__calc-7", "model_name_or_path": "org/model", "model_patch": patch})
            )
        };
        self.place
            .write("patches.jsonl", patches.iter().map(prediction).collect::<String>());
        let recipe: &[&str] = if row.get("eval_script").is_some() {
            &[]
        } else {
            &["--recipe", "recipe.toml"]
        };
        [
            &[
                "eval",
                "rows.jsonl",
                "-p",
                "patches.jsonl",
                "--repos",
                "repos",
                "--json",
            ],
            recipe,
        ]
        .concat()
    }

    pub fn eval(&self, row: &Value, patches: &[String], flags: &[&str]) -> Ran {
        self.place.run(&[&self.arguments(row, patches), flags].concat())
    }

    /// A patch that fixes the bug and runs `command` in the build.
    pub fn fix_that_runs(&self, command: &str) -> String {
        self.patch(&format!(
            "{FIX}; sed -i '/^all:/a\\\\tbash extra' Makefile\ncat > extra <<'EOF'\n{command}\nEOF"
        ))
    }
}

pub fn column<'a>(records: &'a [Value], key: &str) -> Vec<&'a str> {
    records.iter().map(|record| record[key].as_str().unwrap()).collect()
}
