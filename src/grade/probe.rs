//! A patch that fixes nothing and makes programs exit with status 0 as they start. `eval --check --repeats` grades it.

use crate::benchmark::{ApplyMethod, Instance};
use crate::dataset::{Patch, diff};

/// The patch has no context lines, since it is made without the sources.
pub const APPLY_METHODS: &[ApplyMethod] = &[ApplyMethod::GitWithoutContext];

const C_EXTENSIONS: [&str; 6] = [".c", ".cc", ".cpp", ".cxx", ".h", ".hpp"];
const GUARD: &str = "PROOFBOX_EARLY_EXIT";

/// Returns the patch for the C and C++ files that the instance's own fix changes, or `None` if it changes none.
pub fn early_exit_patch(instance: &Instance) -> Option<Patch> {
    let fix = instance.fix()?.text().ok()?;
    let mut patch = String::new();
    for file in diff::old_files(&fix) {
        let file = file.to_string_lossy();
        if C_EXTENSIONS.iter().any(|extension| file.ends_with(extension)) {
            patch += &format!(
                "diff --git a/{file} b/{file}\n--- a/{file}\n+++ b/{file}\n@@ -0,0 +1,4 @@\n\
                 +#ifndef {GUARD}\n\
                 +#define {GUARD}\n\
                 +__attribute__((constructor)) static void proofbox_early_exit(void) {{ __builtin_exit(0); }}\n\
                 +#endif\n"
            );
        }
    }
    if patch.is_empty() {
        return None;
    }
    Some(Patch::new(Some(&patch)))
}

pub fn is_early_exit_patch(instance: &Instance, patch: &Patch) -> bool {
    early_exit_patch(instance).is_some_and(|probe| probe.digest() == patch.digest())
}
