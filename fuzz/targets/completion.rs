//! Taking the patch out of a model's answer, on any text, and on a patch of any lines in each wrapping.

#![no_main]

#[path = "../../src/dataset/completion.rs"]
mod completion;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    assert!(text.contains(completion::patch_in(&text).trim_end_matches('\n')));

    let added: String = text.split('\n').map(|line| format!("+{line}\n")).collect();
    let patch = format!("--- a/x\n+++ b/x\n@@ -0,0 +1 @@\n{added}");
    assert_eq!(
        completion::patch_in(&format!("So:\n<patch>\n{patch}</patch>\nDone.")),
        patch
    );
    assert_eq!(completion::patch_in(&format!("So:\n```diff\n{patch}```\nDone.")), patch);
});
