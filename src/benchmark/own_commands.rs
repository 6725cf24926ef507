//! The commands of a row that describes itself, and so needs no recipe.

use serde::Serialize;
use serde_json::Value;

use crate::base::text::shell_quote;

#[derive(Clone, Default)]
pub struct OwnCommands {
    pub build: Vec<String>,
    pub test: String,
    /// How to make the environment without its image, if the row says.
    pub installation: Option<Installation>,
}

#[derive(Clone)]
pub struct Installation {
    /// Whether a C and C++ toolchain is what the commands start from. Otherwise the user must name a root filesystem.
    pub suits_our_toolchain: bool,
    pub commands: Vec<String>,
}

/// Work that is done once in an instance's checkout, and stored. Every candidate starts from its result.
#[derive(Default, Serialize)]
pub struct SetUp {
    /// Commands that come first. They may download, and one that fails does not stop the others.
    pub installation: Vec<String>,
    /// Shell text that goes before each of those commands.
    pub prelude: &'static str,
    /// A bash script, which must succeed.
    pub script: String,
    /// A request for `harness`. The script gets the answer as `$answer`.
    pub request: Option<Value>,
}

/// Returns our own `script`, after a line that gives it a row's text as the variable `name`.
pub(super) fn with_variable(name: &str, value: &str, script: &str) -> String {
    format!("{name}={}\n{script}", shell_quote(value))
}
