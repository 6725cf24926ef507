//! Takes the patch out of a model's whole answer.

/// A part of an answer that is set off by tags or by a fence.
struct Block<'t> {
    /// The element's name, or the fence's language.
    label: String,
    text: &'t str,
}

/// Returns the patch in `answer`: the first block that holds a diff, or else the whole text.
///
/// A block that is labelled `patch` or `diff` goes before the others. The patch itself is not repaired.
pub fn patch_in(answer: &str) -> String {
    // A model that reasons aloud writes drafts before its answer.
    let answer = answer.rsplit_once("\n</think>").map_or(answer, |(_, rest)| rest);
    let mut blocks = elements(answer);
    blocks.extend(fences(answer));
    blocks.retain(|block| has_diff(block.text));
    blocks.sort_by_key(|block| !matches!(&block.label[..], "patch" | "diff"));
    let mut patch = blocks.first().map_or(answer, |block| block.text);
    // Models often put a fence inside the element that they were asked for.
    if patch.trim_start().starts_with("```") {
        patch = fences(patch).first().map_or(patch, |block| block.text);
    }
    let mut patch = patch.trim_start().to_owned();
    if !patch.is_empty() && !patch.ends_with('\n') {
        patch.push('\n');
    }
    patch
}

fn has_diff(text: &str) -> bool {
    let mut lines = text.trim_start().lines();
    lines.any(|line| line.starts_with("diff --git ") || line.starts_with("+++ "))
}

/// Returns the `<patch>` and `<diff>` elements. One that is never closed runs to the end.
fn elements(answer: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    for label in ["patch", "diff"] {
        let opening = format!("<{label}>");
        let closing = format!("</{label}>");
        // Prose may mention the tag, so the element is the one that a diff or a fence follows at once.
        let begins_a_diff = |rest: &&str| {
            let starts = ["diff ", "--- ", "Index: ", "```"];
            starts.iter().any(|start| rest.trim_start().starts_with(start))
        };
        let mut after_openings = answer
            .match_indices(&opening)
            .map(|(at, _)| &answer[at + opening.len()..]);
        let Some(rest) = after_openings.find(begins_a_diff) else {
            continue;
        };
        // A diff may hold the closing tag too, but never at the start of a line.
        let at_line_start = rest.find(&format!("\n{closing}")).map(|newline| newline + 1);
        let end = at_line_start.or_else(|| rest.rfind(&closing)).unwrap_or(rest.len());
        blocks.push(Block {
            label: label.to_owned(),
            text: &rest[..end],
        });
    }
    blocks
}

/// Returns Markdown's fenced blocks. No line of a diff begins with a backtick, so none of them can close one.
fn fences(answer: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    let mut open: Option<(String, usize)> = None;
    let mut offset = 0;
    for line in answer.split_inclusive('\n') {
        if line.starts_with("```") {
            match open.take() {
                Some((label, start)) => blocks.push(Block {
                    label,
                    text: &answer[start..offset],
                }),
                None => open = Some((line.trim_start_matches('`').trim().to_lowercase(), offset + line.len())),
            }
        }
        offset += line.len();
    }
    blocks.extend(open.map(|(label, start)| Block {
        label,
        text: &answer[start..],
    }));
    blocks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::patch_in;

    const PATCH: &str = "--- a/README.md\n+++ b/README.md\n@@ -1,3 +1,3 @@\n ```\n-</patch>\n+<patch>\n \n";

    #[test]
    fn the_patch_is_found_however_it_is_wrapped() {
        for wrapping in [
            "@",
            "I put it in <patch> tags.\n<patch>\n@</patch>\nDone.",
            "<diff>@</diff>",
            "<patch>\n```diff\n@```\n</patch>",
            "The bug:\n```c\nreturn a - b;\n```\nThe fix:\n```Diff\n@```\n",
            "```\n@```",
            "Cut short:\n<patch>\n@\n</patch>",
            "```diff\n@",
            "<think>\n<patch>\n--- a/x\n+++ b/x\n</patch>\n</think>\n```diff\n@```",
        ] {
            let found = patch_in(&wrapping.replace('@', PATCH));
            assert_eq!(found.trim_end_matches('\n'), PATCH.trim_end_matches('\n'), "{wrapping}");
        }
        assert_eq!(
            patch_in("<patch>--- a/x\n+++ b/x\n+y</patch>"),
            "--- a/x\n+++ b/x\n+y\n"
        );
        assert_eq!(patch_in(" \n"), "");
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]
        #[test]
        fn a_patch_is_always_a_piece_of_the_answer(answer in "(<patch>|</patch>|<diff>|```|\n|\\+\\+\\+ |--- |é| ){0,24}") {
            prop_assert!(answer.contains(patch_in(&answer).trim_end_matches('\n')));
        }
    }
}
