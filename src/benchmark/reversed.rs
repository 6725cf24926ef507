//! Turns a diff into the one that undoes it.

use std::sync::LazyLock;

use regex::Regex;

/// Pairs of header lines that trade places. Each keeps its own first words, and takes the rest from the other.
const PAIRS: [(&str, &str); 3] = [
    ("old mode ", "new mode "),
    ("rename from ", "rename to "),
    ("--- ", "+++ "),
];

/// Returns `None` if `patch` changes nothing, or holds what cannot be undone from its text: a binary file or a copy.
pub fn reversed(patch: &str) -> Option<String> {
    let mut undoing = String::new();
    let mut lines = patch.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        if ["GIT binary patch", "Binary files ", "copy from "]
            .iter()
            .any(|it| line.starts_with(it))
        {
            return None;
        }
        if let Some((header, old_count, new_count)) = hunk_header(line) {
            undoing += &header;
            undoing += &hunk_body(&mut lines, old_count, new_count);
        } else if let Some((first, second)) = PAIRS.iter().find(|(first, _)| line.starts_with(first))
            && let Some(next) = lines.next_if(|next| next.starts_with(second))
        {
            let is_prefixed = *first == "--- ";
            let old = with_prefix(&line[first.len()..], "a/", "b/", is_prefixed);
            let new = with_prefix(&next[second.len()..], "b/", "a/", is_prefixed);
            undoing += &format!("{first}{}\n{second}{old}", new.trim_end_matches('\n'));
        } else {
            undoing += &other_header(line);
        }
    }
    (undoing != patch || patch.contains("\n@@ ")).then_some(undoing)
}

/// Returns the reversed header of a hunk, and how many old and new lines the hunk has.
fn hunk_header(line: &str) -> Option<(String, u64, u64)> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)^@@ -(\d+(?:,(\d+))?) \+(\d+(?:,(\d+))?) @@(.*)").expect("the pattern is valid")
    });
    let found = HEADER.captures(line)?;
    let count = |group| found.get(group).map_or(Some(1), |count| count.as_str().parse().ok());
    let header = format!("@@ -{} +{} @@{}", &found[3], &found[1], &found[5]);
    Some((header, count(2)?, count(4)?))
}

/// Takes a hunk's lines from `lines`. In each change, the removed lines still come before the added ones.
fn hunk_body<'p>(
    lines: &mut std::iter::Peekable<impl Iterator<Item = &'p str>>,
    mut old_count: u64,
    mut new_count: u64,
) -> String {
    let mut body = String::new();
    let mut added = String::new();
    while old_count > 0 || new_count > 0 {
        let Some(line) = lines.next() else { break };
        let mut line = format!("{}\n", line.strip_suffix('\n').unwrap_or(line));
        // The note that a line has no newline stays with its line.
        if let Some(note) = lines.next_if(|next| next.starts_with('\\')) {
            line += &format!("{}\n", note.trim_end_matches('\n'));
        }
        if let Some(text) = line.strip_prefix('-') {
            old_count = old_count.saturating_sub(1);
            added += &format!("+{text}");
        } else if let Some(text) = line.strip_prefix('+') {
            new_count = new_count.saturating_sub(1);
            body += &format!("-{text}");
        } else {
            old_count = old_count.saturating_sub(1);
            new_count = new_count.saturating_sub(1);
            body += &std::mem::take(&mut added);
            body += &line;
        }
    }
    body + &added
}

fn other_header(line: &str) -> String {
    static SWAPS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (r#"^diff --git ("?)a/(.*) ("?)b/(.*)"#, "diff --git ${3}a/$4 ${1}b/$2"),
            (r"^index (\w+)\.\.(\w+)", "index $2..$1"),
            ("^new file mode ", "deleted file mode "),
            ("^deleted file mode ", "new file mode "),
        ]
        .map(|(pattern, swapped)| (Regex::new(pattern).expect("the pattern is valid"), swapped))
    });
    match SWAPS.iter().find(|(pattern, _)| pattern.is_match(line)) {
        Some((pattern, swapped)) => pattern.replace(line, *swapped).into_owned(),
        None => line.to_owned(),
    }
}

/// Replaces the prefix of a name, which may be in quotes.
fn with_prefix(name: &str, from: &str, to: &str, is_prefixed: bool) -> String {
    if is_prefixed && name.trim_start_matches('"').starts_with(from) {
        return name.replacen(from, to, 1);
    }
    name.to_owned()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::reversed;

    /// Lines that look like a diff's own, so that only the counts can tell where a hunk ends.
    fn text() -> impl Strategy<Value = Option<String>> {
        let lines = [
            "a\n",
            "b\r\n",
            "\n",
            "-- a/x\n",
            "++ b/x\n",
            "@@ -1 +1 @@\n",
            "\\ no\n",
            "é",
        ];
        let file = prop::collection::vec(prop::sample::select(lines.to_vec()), 0..12);
        prop::option::weighted(0.8, file.prop_map(|lines| lines.concat()))
    }

    proptest! {
        #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn git_undoes_a_patch_with_its_reverse(before in [text(), text()], after in [text(), text()]) {
            prop_assume!(before != after);
            let place = tempfile::tempdir().unwrap();
            let git = |script: &str| {
                let output = Command::new("sh").args(["-ec", script]).current_dir(&place).output().unwrap();
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                String::from_utf8(output.stdout).unwrap()
            };
            let mut trees = Vec::new();
            for files in [&before, &after] {
                git("git init -q; rm -f ./*");
                for (name, text) in ["a b", "é"].iter().zip(files) {
                    if let Some(text) = text {
                        std::fs::write(place.path().join(name), text).unwrap();
                    }
                }
                trees.push(git("git add -A; git write-tree").trim().to_owned());
            }
            let patch = git(&format!("git diff-tree -p -M {} {}", trees[0], trees[1]));
            let undoing = reversed(&patch).unwrap();
            prop_assert_eq!(reversed(&undoing), Some(patch));
            std::fs::write(place.path().join(".git/undoing"), undoing).unwrap();
            let undone = git("git apply --index --whitespace=nowarn .git/undoing; git write-tree");
            prop_assert_eq!(undone.trim(), &trees[0]);
        }
    }

    #[test]
    fn what_cannot_be_undone_is_refused() {
        for patch in ["", "words\n", "diff --git a/x b/x\nBinary files a/x and b/x differ\n"] {
            assert_eq!(reversed(patch), None, "{patch}");
        }
    }
}
