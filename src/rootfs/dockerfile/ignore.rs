//! The rules of a `.dockerignore`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use regex::bytes::Regex;

use super::syntax::{has_wildcard, path_regex};
use crate::base::error::bad_input;
use crate::base::text::one_line;

const MAX_RULES: usize = 2000;

#[derive(Default)]
pub struct Ignore(Vec<Rule>);

struct Rule {
    pattern: PathBuf,
    /// A pattern without wildcards needs none.
    regex: Option<Regex>,
    /// Whether it began with `!`, and so brings back what earlier rules left out.
    is_exception: bool,
}

impl Rule {
    /// Returns whether the rule names `path` or a folder that it lies in.
    fn covers(&self, path: &Path) -> bool {
        let Some(regex) = &self.regex else {
            return path.starts_with(&self.pattern);
        };
        let mut paths = path.ancestors().map(|path| path.as_os_str().as_bytes());
        paths.any(|path| !path.is_empty() && regex.is_match(path))
    }
}

impl Ignore {
    /// Parses the file that messages call `origin`.
    pub fn parse(origin: &Path, text: &str) -> Result<Self> {
        let mut rules = Vec::new();
        for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
            let mistake = |why: &str| bad_input!("{}:{number}: {}", origin.display(), one_line(why, 200));
            let exception = line.trim().strip_prefix('!');
            let pattern = cleaned(Path::new(exception.unwrap_or(line).trim()));
            if line.starts_with('#') || pattern.as_os_str().is_empty() {
                continue;
            }
            if rules.len() == MAX_RULES {
                return Err(mistake(&format!(
                    "there are more than {MAX_RULES} rules; use wildcards"
                )));
            }
            let text = pattern.to_string_lossy();
            let mut regex = None;
            if has_wildcard(&text) || text.contains('\\') {
                regex = Some(path_regex(&text).map_err(|why| mistake(&why))?);
            }
            rules.push(Rule {
                pattern,
                regex,
                is_exception: exception.is_some(),
            });
        }
        Ok(Self(rules))
    }

    /// Returns whether `path` is left out. The last rule that covers it decides.
    pub fn excludes(&self, path: &Path) -> bool {
        let last = self.0.iter().rfind(|rule| rule.covers(path));
        last.is_some_and(|rule| !rule.is_exception)
    }

    /// Returns whether `path` is left out with all that may be in it.
    pub fn excludes_all_of(&self, path: &Path) -> bool {
        let may_bring_back = |rule: &Rule| {
            let has_folders = rule.pattern.iter().count() > 1 || rule.pattern.to_string_lossy().contains("**");
            rule.is_exception && has_folders && (rule.regex.is_some() || rule.pattern.starts_with(path))
        };
        self.excludes(path) && !self.0.iter().any(may_bring_back)
    }
}

/// Returns `path` without its root, its `.` and its `..`, which never climbs above the start.
pub fn cleaned(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    clean
}
