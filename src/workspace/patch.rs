//! What has been changed in a workspace, as a patch without build products.

use std::path::Path;

use anyhow::Result;

use super::command::Chore;
use super::{BASE, Reach};
use crate::sandbox::Input;

const LARGEST: u64 = 64 << 20;

pub struct Changes {
    pub patch: String,
    /// Tells of what the patch lacks although it is no build product.
    pub remark: Option<String>,
}

/// The changes in the checkout, or in the copy of it at `tree`. The inner error is the doing of the workspace's user.
pub fn changes(workspace: &impl Reach, tree: Option<&Path>) -> Result<Result<Changes, String>> {
    Ok(match compare(workspace, tree, "all")? {
        // Stray files, by their number or size, must not cost the edits.
        Err(why) => compare(workspace, tree, "tracked")?.map(|changes| Changes {
            remark: Some(format!("all new files are left out: {why}")),
            ..changes
        }),
        whole => whole,
    })
}

fn compare(workspace: &impl Reach, tree: Option<&Path>, which: &str) -> Result<Result<Changes, String>> {
    let about = workspace.about();
    // A prediction is UTF-8. Where the changed lines are not, git is made to encode them.
    for form in ["text", "binary"] {
        let mut arguments = vec![
            Path::new(BASE),
            tree.unwrap_or(&about.directory),
            form.as_ref(),
            which.as_ref(),
        ];
        arguments.extend(about.mounted.iter().map(AsRef::<Path>::as_ref));
        let (script, mut text) = (include_str!("patch.sh"), Vec::new());
        let chore = Chore {
            script,
            arguments: &arguments,
            input: Input::Nothing,
            most_output: LARGEST,
        };
        match (chore.on(workspace, &mut text)?, String::from_utf8(text)) {
            (Err(why), _) => return Ok(Err(why.replace(" (--output)", ""))),
            (Ok(large), Ok(patch)) => {
                let remark = (!large.is_empty()).then(|| format!("new files over 4M are left out: {large}"));
                return Ok(Ok(Changes { patch, remark }));
            }
            (Ok(_), Err(_)) => {}
        }
    }
    Ok(Err("the patch is not UTF-8".into()))
}

/// For a person who has asked for it.
pub fn patch(workspace: &impl Reach, tree: Option<&Path>) -> Result<String> {
    let changes = changes(workspace, tree)?.map_err(|why| anyhow::anyhow!("cannot read the changes: {why}"))?;
    changes.remark.iter().for_each(crate::base::notice::say);
    Ok(changes.patch)
}
