//! What a benchmark says about its images: their names, and what runs in them.

use crate::sandbox::Limits;
use crate::testlog::Parser;

/// The official harnesses' words for no namespace.
const NO_NAMESPACE: [&str; 3] = ["", "none", "null"];

/// The user's changes to the names of images.
#[derive(Clone, Default)]
pub struct ImageNaming {
    pub namespace: Option<String>,
    pub tag: Option<String>,
}

impl ImageNaming {
    /// Returns the namespace that the user chose, or else `usual`. `None` stands for an image that was built locally.
    pub(super) fn namespace_or<'n>(&'n self, usual: Option<&'n str>) -> Option<&'n str> {
        let Some(chosen) = &self.namespace else {
            return usual;
        };
        let chosen = chosen.trim().trim_end_matches('/');
        let means_none = NO_NAMESPACE.iter().any(|word| chosen.eq_ignore_ascii_case(word));
        if means_none { None } else { Some(chosen) }
    }

    /// Returns `image` in the user's namespace. Its tag is kept, since that may be all that tells instances apart.
    pub(super) fn applied_to(&self, image: &str) -> String {
        let (namespace, name) = split_name(image);
        join_name(self.namespace_or(namespace), name)
    }
}

/// Splits an image's name into its namespace and the rest.
pub(super) fn split_name(image: &str) -> (Option<&str>, &str) {
    match image.rsplit_once('/') {
        Some((namespace, rest)) => (Some(namespace), rest),
        None => (None, image),
    }
}

pub(super) fn join_name(namespace: Option<&str>, rest: &str) -> String {
    match namespace {
        Some(namespace) => format!("{namespace}/{rest}"),
        None => rest.to_owned(),
    }
}

/// What builds and tests an instance on its image, if its row holds no script.
pub enum ImageCommands {
    /// The commands of the project's recipe.
    Recipe,
    /// A script that the benchmark's harness would write for the row.
    Script { script: String, parser: Parser },
    /// Scripts that are inside the image. The parser is `None` where a recipe's serves, or else the instance's own.
    InImage {
        scripts: &'static ImageScripts,
        parser: Option<Parser>,
    },
}

/// The paths of an image's own scripts and patches. Each script applies its patches, builds and tests.
pub struct ImageScripts {
    /// Applies `test_patch` and `fix_patch`.
    pub with_fix: &'static str,
    /// Applies only `test_patch`.
    pub with_tests: &'static str,
    /// Applies nothing.
    pub at_base: &'static str,
    /// Holds the instance's own fix, until a candidate takes its place.
    pub fix_patch: &'static str,
    pub test_patch: &'static str,
    /// Returns the limits that the scripts get where neither a flag nor a recipe sets any.
    pub limits: fn() -> Limits,
}
