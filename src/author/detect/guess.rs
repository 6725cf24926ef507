//! One guess at a project's recipe, and the text of its file.

use std::collections::BTreeMap;

use super::frameworks::Framework;
use super::systems::BuildSystem;
use crate::author::Project;
use crate::base::text::one_line;

#[derive(Clone)]
pub struct Guess {
    pub system: BuildSystem,
    pub rootfs: &'static str,
    /// The framework that the test programs use.
    pub framework: Option<&'static Framework>,
    /// Whether its parser reads cases within the tests.
    pub has_cases: bool,
    /// The packages that were added after a failure, each with the name of what was missing.
    pub added_packages: BTreeMap<String, String>,
}

impl Guess {
    pub fn has_package(&self, name: &str) -> bool {
        self.system.packages.contains(name) || self.added_packages.contains_key(name)
    }

    /// Returns the recipe as TOML. `outcome` is a sentence on how it did, which goes into a comment.
    pub fn to_toml(&self, project: &Project, outcome: &str) -> String {
        let repos = match &project.repo {
            Some(repo) => format!("repos = [{}]", quote(repo)),
            None => "# Without this, the recipe is for every row.\n# repos = [\"owner/name\"]".to_owned(),
        };
        format!(
            include_str!("recipe.toml.in"),
            system = self.system.name,
            outcome = one_line(outcome, 300),
            repos = repos,
            rootfs = quote(self.rootfs),
            packages = self.packages_array(),
            build = array(self.system.build.iter().map(|command| quote(command) + ",")),
            test = quote(&self.test_command()),
            parser = self.parser_settings() + &self.cases_setting(),
        )
    }

    fn test_command(&self) -> String {
        match self.framework.and_then(|framework| framework.variables) {
            Some(variables) => format!("export {variables}; {}", self.system.test),
            None => self.system.test.clone(),
        }
    }

    fn cases_setting(&self) -> String {
        let Some(framework) = self.framework.filter(|_| self.has_cases) else {
            return String::new();
        };
        let command = self
            .system
            .print_logs
            .map(|command| format!(", command = {}", quote(command)));
        format!(
            "\n# A test above is a whole program, which an early exit(0) passes, so `validate` lists its cases too.\n\
             cases = {{ parser = {}{}, listed = true }}",
            quote(framework.parser),
            command.unwrap_or_default()
        )
    }

    fn packages_array(&self) -> String {
        let mut lines = Vec::from_iter(self.system.packages.iter().map(|package| quote(package) + ","));
        for (package, missing) in &self.added_packages {
            lines.push(format!("{}, # {}", quote(package), one_line(missing, 80)));
        }
        array(lines)
    }

    fn parser_settings(&self) -> String {
        let parser = quote(self.system.parser.name());
        if !self.system.parser.is_exit_status() {
            return format!("# `proofbox recipe parse LOG` previews the names.\nparser = {parser}");
        }
        let test_name = quote(&self.system.test.replace(" -k", ""));
        format!(
            "# No parser knows its output, so all of it is one test. For more, give patterns:\n\
             # parser = {{ passed = '^ok (.+)', failed = '^not ok (.+)' }}\n\
             parser = {parser}\n\
             test_name = {test_name}"
        )
    }
}

fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// Returns a TOML array that holds `lines`, each of which brings its own comma.
fn array(lines: impl IntoIterator<Item = String>) -> String {
    let body: String = lines.into_iter().map(|line| format!("    {line}\n")).collect();
    if body.is_empty() {
        "[]".into()
    } else {
        format!("[\n{body}]")
    }
}
