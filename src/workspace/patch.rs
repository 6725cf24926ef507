//! Reads what has been changed in a workspace, as a patch without build products.

use std::path::Path;

use anyhow::{Context, Result};

use super::handle::Handle;
use super::script::{Script, ScriptFailure};
use super::spec::BASE_CHECKOUT;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::sandbox::Input;

const MAX_PATCH_SIZE: u64 = 64 << 20;

pub struct Changes {
    pub patch: String,
    /// Names what the patch lacks although it is no build product.
    pub omission: Option<String>,
}

/// Returns the changes in the checkout, or in the copy of it at `tree`, and tells the user what they lack.
pub fn patch(workspace: &impl Handle, tree: Option<&Path>) -> Result<String> {
    if workspace.info().instance_id.is_none() {
        return Err(bad_input!(
            "only the workspace of an instance has a diff; run `git diff` in this one"
        ));
    }
    let changes = changes(workspace, tree)?.context("cannot read the changes")?;
    if let Some(omission) = changes.omission {
        notice::say(omission);
    }
    Ok(changes.patch)
}

/// Returns the changes in the checkout, or in the copy of it at `tree`.
pub fn changes(workspace: &impl Handle, tree: Option<&Path>) -> Result<Result<Changes, ScriptFailure>> {
    let failure = match diff(workspace, tree, "all")? {
        Ok(changes) => return Ok(Ok(changes)),
        Err(failure) => failure,
    };
    // Stray files, by their number or size, must not cost the edits.
    let tracked = diff(workspace, tree, "tracked")?;
    Ok(tracked.map(|changes| Changes {
        patch: changes.patch,
        omission: Some(format!("all new files are left out: {failure}")),
    }))
}

/// Runs patch.sh. `files` is `all` or `tracked`.
fn diff(workspace: &impl Handle, tree: Option<&Path>, files: &str) -> Result<Result<Changes, ScriptFailure>> {
    let info = workspace.info();
    let tree = tree.unwrap_or(&info.directory);
    // A prediction is UTF-8. Where the changed lines are not, git is made to encode them.
    for form in ["text", "binary"] {
        let mut arguments = vec![Path::new(BASE_CHECKOUT), tree, Path::new(form), Path::new(files)];
        arguments.extend(info.mounted.iter().map(|path| path.as_path()));
        let script = Script {
            text: include_str!("patch.sh"),
            arguments: &arguments,
            input: Input::Nothing,
            most_output: MAX_PATCH_SIZE,
        };
        let mut bytes = Vec::new();
        let large_files = match script.run(workspace, &mut bytes)? {
            Ok(stderr) => stderr,
            // That flag does not raise this limit.
            Err(ScriptFailure(why)) => return Ok(Err(ScriptFailure(why.replace(" (--output)", "")))),
        };
        if let Ok(patch) = String::from_utf8(bytes) {
            let omission = match large_files.as_str() {
                "" => None,
                names => Some(format!("new files over 4M are left out: {names}")),
            };
            return Ok(Ok(Changes { patch, omission }));
        }
    }
    Ok(Err(ScriptFailure("the patch is not UTF-8".into())))
}
