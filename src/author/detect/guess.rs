//! One guess at a project's recipe, and its text.

use std::collections::BTreeMap;

use super::systems::System;
use crate::author::Project;
use crate::base::text::one_line;
use crate::recipe::parser_name;

#[derive(Clone)]
pub struct Guess {
    pub system: System,
    pub rootfs: &'static str,
    /// Packages that a build was seen to lack, each with what it lacked.
    pub added: BTreeMap<String, String>,
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

impl Guess {
    pub fn has_package(&self, name: &str) -> bool {
        self.system.packages.contains(name) || self.added.contains_key(name)
    }

    /// `outcome` is a sentence on how it did.
    pub fn text(&self, project: &Project, outcome: &str) -> String {
        let System {
            name,
            packages,
            build,
            test_build,
            test,
            parser,
        } = &self.system;
        let repos = match &project.repo {
            Some(repo) => format!("repos = [{}]", quoted(repo)),
            None => "# Without this, the recipe is for every row.\n# repos = [\"owner/name\"]".to_owned(),
        };
        let known = packages.iter().map(|package| format!("    {},\n", quoted(package)));
        let added = self
            .added
            .iter()
            .map(|(it, need)| format!("    {}, # {}\n", quoted(it), one_line(need, 80)));
        let packages: String = known.chain(added).collect();
        let packages = if packages.is_empty() {
            packages
        } else {
            format!("\n{packages}")
        };
        let build: String = build
            .iter()
            .map(|command| format!("    {},\n", quoted(command)))
            .collect();
        let test_build = test_build.map_or(String::new(), |command| {
            format!(
                "# Compiles the tests without running them, so that this is reused too.\ntest_build = [{}]\n",
                quoted(command)
            )
        });
        let parser = match parser {
            _ if parser.is_exit_status() => format!(
                "# No parser knows its output, so all of it is one test. For more, give patterns:\n\
                 # parser = {{ passed = '^ok (.+)', failed = '^not ok (.+)' }}\n\
                 parser = \"exit-status\"\ntest_name = {}",
                quoted(&test.replace(" -k", ""))
            ),
            _ => {
                format!(
                    "# `proofbox recipe parse LOG` previews the names.\nparser = {}",
                    quoted(&parser_name(parser))
                )
            }
        };
        format!(
            "# Written by `proofbox recipe init`, for {name}. After an edit, run `proofbox recipe check` on it.\n\
             # {outcome}\n\
             format = 1\n{repos}\n\
             # The files that `collect` puts in the test patch, if the usual names miss some.\n\
             # test_paths = [\"tests/\", \"**/*_test.c\"]\n\n\
             [defaults]\nrootfs = {rootfs}\n\
             # From Debian. Their versions are locked in the .lock file beside this one.\npackages = [{packages}]\n\
             # Each runs in a new shell at the top of the checkout, with no network.\nbuild = [\n{build}]\n\
             {test_build}test = {test}\n{parser}\n\n\
             # Other versions may need other settings. The first variant that fits a row overrides the defaults.\n\
             # [[variant]]\n# when = {{ before = \"v1.0\" }}\n# rootfs = \"bullseye-gcc10\"\n",
            outcome = one_line(outcome, 300),
            rootfs = quoted(self.rootfs),
            test = quoted(test),
        )
    }
}
