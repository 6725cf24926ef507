//! Finding the paths of a tree that a glob names.

use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::directory::confined;
use super::limits::{check_depth, refusal};
use super::overlay::Node;

const MAX_MATCHES: usize = 100_000;
const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// Returns the sorted paths below `root` that `pattern` matches, and none that lies in another.
///
/// A pattern that is the very name of a file matches only that. No link is followed.
pub fn matching(root: &Node, pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let parts = confined(pattern)?;
    let mut exact = Some(root.clone());
    for part in &parts {
        exact = exact.and_then(|folder| folder.child(part).ok()?);
    }
    if exact.is_some() {
        return Ok(vec![parts.iter().collect()]);
    }
    let compile = |text: &Path| Pattern::new(&text.to_string_lossy()).map_err(|error| refusal(pattern, error.msg));
    let fixed_parts = parts.iter().take_while(|part| **part != "**");
    let mut search = Search {
        whole: compile(&PathBuf::from_iter(&parts))?,
        fixed_parts: fixed_parts
            .map(|part| compile(part.as_ref()))
            .collect::<io::Result<_>>()?,
        is_recursive: parts.iter().any(|part| *part == "**"),
        found: Vec::new(),
    };
    search.folder(Path::new(""), root, 0)?;
    Ok(search.found)
}

struct Search {
    whole: Pattern,
    /// The parts before the first `**`, which spare the search most folders.
    fixed_parts: Vec<Pattern>,
    is_recursive: bool,
    found: Vec<PathBuf>,
}

impl Search {
    fn folder(&mut self, parent: &Path, folder: &Node, depth: usize) -> io::Result<()> {
        check_depth(parent, depth)?;
        for name in folder.names()? {
            let may_lead_to_a_match = match self.fixed_parts.get(depth) {
                Some(part) => part.matches_with(&name.to_string_lossy(), AS_IN_A_SHELL),
                None => self.is_recursive,
            };
            if !may_lead_to_a_match {
                continue;
            }
            let path = parent.join(&name);
            if self.whole.matches_with(&path.to_string_lossy(), AS_IN_A_SHELL) {
                if self.found.len() == MAX_MATCHES {
                    return Err(refusal(
                        &path,
                        "is past the limit of 100,000 matches; name their folder",
                    ));
                }
                self.found.push(path);
            } else if let Some(child) = folder.child(&name)?.filter(Node::is_folder) {
                self.folder(&path, &child, depth + 1)?;
            }
        }
        Ok(())
    }
}
