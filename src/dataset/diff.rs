//! Which files and lines a patch touches. Applying it is left to git, in the sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Every path that `patch` changes, adds, deletes or renames, from the top of the tree.
pub fn touched_files(patch: &str) -> BTreeSet<OsString> {
    let mut files = BTreeSet::new();
    // Lines left in the current hunk, of the old file and of the new. A removed `-- x` reads like a header.
    let (mut old, mut new) = (0usize, 0usize);
    let mut is_copy = false;
    for line in patch.lines() {
        if old + new > 0 {
            match line.bytes().next() {
                Some(b'-') => old = old.saturating_sub(1),
                Some(b'+') => new = new.saturating_sub(1),
                Some(b'\\') => {}
                _ => (old, new) = (old.saturating_sub(1), new.saturating_sub(1)),
            }
        } else if let Some(counts) = hunk_lengths(line) {
            (old, new) = counts;
        } else if let Some(names) = line.strip_prefix("diff --git ") {
            is_copy = false;
            // The only name that an empty file, a binary one or a change of mode has.
            let halves = names
                .split_at_checked(names.len() / 2)
                .and_then(|(a, b)| Some((below_prefix(a)?, below_prefix(b.strip_prefix(' ')?)?)));
            files.extend(halves.filter(|(a, b)| a == b).map(|(a, _)| a));
        } else if line.starts_with("copy from ") {
            is_copy = true;
        } else if let Some(name) = ["rename from ", "rename to ", "copy to "]
            .iter()
            .find_map(|start| line.strip_prefix(start))
        {
            files.insert(unquoted(name));
        } else if let Some(name) = line
            .strip_prefix("+++ ")
            .or(line.strip_prefix("--- ").filter(|_| !is_copy))
        {
            files.extend(
                name.split('\t')
                    .next()
                    .filter(|name| *name != "/dev/null")
                    .and_then(below_prefix),
            );
            // The next file may have no `diff --git` line.
            is_copy &= !line.starts_with("+++ ");
        }
    }
    files
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(OsString::from_vec)
        .collect()
}

/// Those of [`touched_files`] that are there before a patch of git's own is applied.
pub fn old_files(patch: &str) -> BTreeSet<OsString> {
    let old = |section: &[u8]| {
        let section = String::from_utf8_lossy(section);
        let head = head(&section);
        match head.lines().find_map(|line| line.strip_prefix("rename from ")) {
            Some(name) => [OsString::from_vec(unquoted(name))].into(),
            None if head.contains("\nnew file mode ") || head.contains("\ncopy from ") => BTreeSet::new(),
            None => touched_files(head),
        }
    };
    sections(patch.as_bytes()).into_iter().flat_map(old).collect()
}

/// One of [`sections`], up to its first hunk.
pub fn head(section: &str) -> &str {
    section.split("\n@@ ").next().unwrap_or(section)
}

/// Git's own patch, cut before each file's header. No line of a hunk can begin as a header does.
pub fn sections(patch: &[u8]) -> Vec<&[u8]> {
    let later = memchr::memmem::find_iter(patch, b"\ndiff --git ").map(|at| at + 1);
    let cuts: Vec<usize> = [0].into_iter().chain(later).chain([patch.len()]).collect();
    cuts.windows(2)
        .map(|pair| &patch[pair[0]..pair[1]])
        .filter(|section| !section.is_empty())
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Included,
    /// The patch says only that the file differs.
    Omitted,
}

/// The binary files among [`touched_files`]. No line of a hunk can begin as these lines do.
pub fn binary_files(patch: &str) -> BTreeMap<OsString, Binary> {
    let (mut files, mut header, mut offset) = (BTreeMap::new(), None, 0);
    for line in patch.split_inclusive('\n') {
        let kind = match line.trim_end() {
            "GIT binary patch" => Some(Binary::Included),
            line if line.starts_with("Binary files ") && line.ends_with(" differ") => Some(Binary::Omitted),
            _ => None,
        };
        if line.starts_with("diff --git ") {
            header = Some(offset);
        } else if let Some(kind) = kind
            && let Some(start) = header.take()
        {
            files.extend(
                touched_files(&patch[start..offset])
                    .into_iter()
                    .map(|file| (file, kind)),
            );
        }
        offset += line.len();
    }
    files
}

/// The changes to one file's text.
pub struct Edit<'p> {
    /// Before the patch, unless the file is new.
    pub path: String,
    pub is_new: bool,
    pub hunks: Vec<Hunk<'p>>,
}

pub struct Hunk<'p> {
    /// How many lines of the old file it claims to follow.
    pub offset: Option<usize>,
    /// Git's guess at the function, after the second `@@`.
    pub heading: &'p str,
    /// Each with its sign: `-`, `+` or a space.
    pub lines: Vec<(u8, &'p str)>,
}

/// Also of a patch that would not apply: models often miscount a hunk's lines, or give no numbers.
pub fn edits(patch: &str) -> Vec<Edit<'_>> {
    let (lines, mut edits) = (Vec::from_iter(patch.lines()), Vec::<Edit>::new());
    // Inside a hunk, the lines that it says are left.
    let mut left: Option<(usize, usize)> = None;
    for (at, line) in lines.iter().enumerate() {
        let names = match lines[at..] {
            [old, new, hunk, ..] if hunk.starts_with("@@") => old.strip_prefix("--- ").zip(new.strip_prefix("+++ ")),
            _ => None,
        };
        // A hunk's own last two lines can read like a header.
        if let Some(names) = names.filter(|_| left != Some((1, 1))) {
            let name = |name: &str| below_prefix(name.split('\t').next().filter(|name| *name != "/dev/null")?);
            let (old, new) = (name(names.0), name(names.1));
            let is_new = old.is_none();
            let path = String::from_utf8_lossy(&old.or(new).unwrap_or_default()).into_owned();
            edits.push(Edit {
                path,
                is_new,
                hunks: Vec::new(),
            });
            left = None;
        } else if let (Some(rest), Some(edit)) = (line.strip_prefix("@@"), edits.last_mut()) {
            let lengths = hunk_lengths(line);
            let start = rest
                .strip_prefix(" -")
                .and_then(|rest| rest.split([',', ' ']).next()?.parse::<usize>().ok());
            // A hunk without old lines names the line before it.
            let offset = start.map(|start| start.saturating_sub(usize::from(lengths.is_none_or(|(old, _)| old > 0))));
            let heading = rest.split_once("@@").map_or("", |(_, heading)| heading.trim());
            edit.hunks.push(Hunk {
                offset,
                heading,
                lines: Vec::new(),
            });
            left = Some(lengths.unwrap_or_default());
        } else if let (Some((old, new)), Some(hunk)) = (left, edits.last_mut().and_then(|edit| edit.hunks.last_mut())) {
            // A mail's signature follows the last hunk.
            let is_signature = *line == "-- " && old == 0;
            match line.bytes().next().unwrap_or(b' ') {
                b'\\' => {}
                sign @ (b' ' | b'-' | b'+') if !is_signature => {
                    hunk.lines.push((sign, line.get(1..).unwrap_or_default()));
                    let (is_old, is_new) = (usize::from(sign != b'+'), usize::from(sign != b'-'));
                    left = Some((old.saturating_sub(is_old), new.saturating_sub(is_new)));
                }
                _ => left = None,
            }
        }
    }
    edits.retain(|edit| !edit.path.is_empty());
    edits
}

/// From `@@ -3,7 +3 @@`, where a missing length is 1.
fn hunk_lengths(line: &str) -> Option<(usize, usize)> {
    let (old, rest) = line.strip_prefix("@@ -")?.split_once(" +")?;
    let length = |range: &str| {
        range
            .split_once(',')
            .map_or(Some(1), |(_, length)| length.parse::<u32>().ok())
    };
    Some((length(old)? as usize, length(rest.split_once(" @@")?.0)? as usize))
}

/// Without its first part, as `-p1` takes it.
fn below_prefix(name: &str) -> Option<Vec<u8>> {
    let name = unquoted(name);
    Some(name[name.iter().position(|&byte| byte == b'/')? + 1..].to_vec())
}

/// Git quotes an unusual name as C would.
fn unquoted(name: &str) -> Vec<u8> {
    let Some(mut rest) = name
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .map(str::as_bytes)
    else {
        return name.into();
    };
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [] => return bytes,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | (c & 7), 4)
            }
            [b'\\', letter, ..] => (
                b"abtnvfr"
                    .iter()
                    .position(|&known| known == letter)
                    .map_or(letter, |at| 7 + at as u8),
                2,
            ),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names(patch: &str) -> Vec<String> {
        touched_files(patch)
            .into_iter()
            .map(|name| name.into_string().unwrap())
            .collect()
    }

    #[test]
    fn every_kind_of_change_is_found() {
        let patch = "diff --git a/a b.sh b/a b.sh\nold mode 100644\nnew mode 100755\n\
            diff --git c/old i/new\nrename from old\nrename to new\n\
            diff --git a/kept b/copy\ncopy from kept\ncopy to copy\n--- a/kept\n+++ b/copy\n@@ -1 +1 @@\n-x\n+y\n\
            --- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n\
            diff --git \"a/\\303\\251\\t\" \"b/\\303\\251\\t\"\nnew file mode 100644\n\
            --- /dev/null\n+++ b/plain\t2020-01-01\r\n@@ -0,0 +1 @@\n+++ b/not-a-file\n";
        assert!(old_files(patch).iter().eq(["a b.sh", "old"]));
        assert_eq!(names(patch), ["a b.sh", "copy", "gone", "new", "old", "plain", "é\t"]);
    }

    #[test]
    fn binary_files_are_told_from_text_that_mentions_them() {
        let patch = "diff --git a/a.o b/a.o\nindex 1..2\nGIT binary patch\nliteral 0\n\n\
            diff --git a/t b/t\n--- a/t\n+++ b/t\n@@ -0,0 +1 @@\n+Binary files a/t and b/t differ\n\
            diff --git a/dump.rdb b/dump.rdb\r\nBinary files /dev/null and b/dump.rdb differ\r\n";
        assert_eq!(
            binary_files(patch),
            [("a.o".into(), Binary::Included), ("dump.rdb".into(), Binary::Omitted)].into()
        );
    }

    #[test]
    fn miscounted_hunks_keep_their_lines_and_files() {
        let patch = "--- a/f\n+++ b/f\n@@ -3,9 +3,9 @@ int f()\n a\n\n-b\n\\ No newline\n\
            --- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+c\n+d\n@@ ... @@\n-e\n-- \n2.39\n";
        let hunks = |edit: &Edit| {
            let hunk = |it: &Hunk| {
                (
                    it.offset,
                    it.heading.to_owned(),
                    it.lines.iter().map(|it| it.0 as char).collect(),
                )
            };
            (
                edit.path.clone(),
                edit.is_new,
                edit.hunks.iter().map(hunk).collect::<Vec<(_, _, String)>>(),
            )
        };
        assert_eq!(
            edits(patch).iter().map(hunks).collect::<Vec<_>>(),
            [
                ("f".into(), false, vec![(Some(2), "int f()".into(), "  -".into())]),
                (
                    "g".into(),
                    true,
                    vec![(Some(0), "".into(), "++".into()), (None, "".into(), "-".into())]
                ),
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_hunks_text_is_never_taken_for_a_header(lines in prop::collection::vec(r"[-+ ](-- a/x|\+\+ b/x|@@ -1 \+1 @@|diff --git a/x b/x|)", 1..9)) {
            let count = |other| lines.iter().filter(|line| !line.starts_with(other)).count();
            let hunk = format!("@@ -1,{} +1,{} @@\n{}\n", count('+'), count('-'), lines.join("\n"));
            prop_assert_eq!(names(&format!("--- a/f\n+++ b/f\n{hunk}--- a/g\n+++ b/g\n{hunk}")), ["f", "g"]);
            let twice = format!("--- a/f\n+++ b/f\n{hunk}{hunk}--- a/g\n+++ b/g\n{hunk}");
            let lengths = |edit: &Edit| edit.hunks.iter().map(|hunk| hunk.lines.len()).collect::<Vec<_>>();
            prop_assert_eq!(edits(&twice).iter().map(lengths).collect::<Vec<_>>(), [vec![lines.len(); 2], vec![lines.len()]]);
        }

        #[test]
        fn any_text_gives_only_real_names(text in r#"(diff --git |--- |\+\+\+ |@@ -|rename to |[ab/é"\\ ,+1\n]){0,24}"#) {
            prop_assert!(touched_files(&text).iter().all(|name| !name.is_empty() && name.len() < text.len()));
            prop_assert!(edits(&text).iter().all(|edit| !edit.path.is_empty() && !edit.hunks.is_empty()));
        }
    }
}
