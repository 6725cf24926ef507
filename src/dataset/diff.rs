//! Tells which files and lines a patch touches. Applying it is left to git, in the sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Returns every path that `patch` changes, adds, deletes or renames, from the top of the tree.
pub fn touched_files(patch: &str) -> BTreeSet<OsString> {
    let mut files = BTreeSet::new();
    // A hunk's lines are counted off, since a removed `-- x` reads like a header.
    let mut remaining = LineCounts::default();
    let mut is_copy = false;
    for line in patch.lines() {
        if !remaining.is_empty() {
            remaining.count_off(sign_of(line));
        } else if let Some(counts) = LineCounts::from_header(line) {
            remaining = counts;
        } else if let Some(names) = line.strip_prefix("diff --git ") {
            is_copy = false;
            files.extend(unchanged_name(names));
        } else if line.starts_with("copy from ") {
            is_copy = true;
        } else if let Some(name) = ["rename from ", "rename to ", "copy to "]
            .iter()
            .find_map(|start| line.strip_prefix(start))
        {
            files.insert(unquoted(name));
        } else if let Some(name) = line.strip_prefix("--- ") {
            // The source of a copy stays as it is.
            if !is_copy {
                files.extend(path_in_header(name));
            }
        } else if let Some(name) = line.strip_prefix("+++ ") {
            files.extend(path_in_header(name));
            // The next file may have no `diff --git` line.
            is_copy = false;
        }
    }
    files
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(OsString::from_vec)
        .collect()
}

/// Returns those of [`touched_files`] that exist before `patch` is applied. The patch must have git's headers.
pub fn old_files(patch: &str) -> BTreeSet<OsString> {
    let mut files = BTreeSet::new();
    for section in sections(patch.as_bytes()) {
        let section = String::from_utf8_lossy(section);
        let head = head(&section);
        if let Some(name) = head.lines().find_map(|line| line.strip_prefix("rename from ")) {
            files.insert(OsString::from_vec(unquoted(name)));
        } else if !head.contains("\nnew file mode ") && !head.contains("\ncopy from ") {
            files.extend(touched_files(head));
        }
    }
    files
}

/// Returns one of [`sections`] up to its first hunk.
pub fn head(section: &str) -> &str {
    section.split("\n@@ ").next().unwrap_or(section)
}

/// Cuts `patch` before each `diff --git` line. No line of a hunk can begin in that way.
pub fn sections(patch: &[u8]) -> Vec<&[u8]> {
    let header_starts = memchr::memmem::find_iter(patch, b"\ndiff --git ").map(|newline| newline + 1);
    let cuts: Vec<usize> = [0].into_iter().chain(header_starts).chain([patch.len()]).collect();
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

impl Binary {
    /// Reads the line that marks a file as binary. No line of a hunk can begin in the same way.
    fn marked_by(line: &str) -> Option<Self> {
        match line.trim_end() {
            "GIT binary patch" => Some(Self::Included),
            line if line.starts_with("Binary files ") && line.ends_with(" differ") => Some(Self::Omitted),
            _ => None,
        }
    }
}

/// Returns the binary files among [`touched_files`].
pub fn binary_files(patch: &str) -> BTreeMap<OsString, Binary> {
    let mut files = BTreeMap::new();
    let mut header_start = None;
    let mut offset = 0;
    for line in patch.split_inclusive('\n') {
        if line.starts_with("diff --git ") {
            header_start = Some(offset);
        } else if let Some(kind) = Binary::marked_by(line)
            && let Some(start) = header_start.take()
        {
            for file in touched_files(&patch[start..offset]) {
                files.insert(file, kind);
            }
        }
        offset += line.len();
    }
    files
}

/// The changes to one file's text.
pub struct Edit<'p> {
    /// The file's path before the patch, unless the file is new.
    pub path: String,
    pub is_new: bool,
    pub hunks: Vec<Hunk<'p>>,
}

impl Edit<'_> {
    /// Starts an edit if `lines` begin with a `---` line, a `+++` line and a hunk's header.
    fn starting(lines: &[&str]) -> Option<Self> {
        let [old, new, hunk, ..] = lines else { return None };
        if !hunk.starts_with("@@") {
            return None;
        }
        let old = path_in_header(old.strip_prefix("--- ")?);
        let new = path_in_header(new.strip_prefix("+++ ")?);
        Some(Self {
            is_new: old.is_none(),
            path: String::from_utf8_lossy(&old.or(new).unwrap_or_default()).into_owned(),
            hunks: Vec::new(),
        })
    }
}

pub struct Hunk<'p> {
    /// How many lines of the old file it claims to follow.
    pub offset: Option<usize>,
    /// Git's guess at the function, after the second `@@`.
    pub heading: &'p str,
    /// Each line's sign, which is `-`, `+` or a space, and its text.
    pub lines: Vec<(u8, &'p str)>,
}

impl<'p> Hunk<'p> {
    /// Starts a hunk if `line` begins with `@@`, even if it has no numbers.
    fn starting(line: &'p str) -> Option<Self> {
        let rest = line.strip_prefix("@@")?;
        let start = rest
            .strip_prefix(" -")
            .and_then(|range| range.split([',', ' ']).next()?.parse::<usize>().ok());
        // A hunk names its first old line or, if it has none, the line before it.
        let has_old_lines = LineCounts::from_header(line).is_none_or(|counts| counts.old > 0);
        Some(Self {
            offset: start.map(|start| start.saturating_sub(usize::from(has_old_lines))),
            heading: rest.split_once("@@").map_or("", |(_, heading)| heading.trim()),
            lines: Vec::new(),
        })
    }
}

/// Returns the edits of `patch`, even if it would not apply: models often miscount a hunk's lines, or give no numbers.
pub fn edits(patch: &str) -> Vec<Edit<'_>> {
    let lines: Vec<&str> = patch.lines().collect();
    let mut edits = Vec::<Edit>::new();
    // This is `None` outside a hunk.
    let mut remaining: Option<LineCounts> = None;
    for (index, &line) in lines.iter().enumerate() {
        // A hunk's own last two lines can read like a file's header.
        let ends_a_hunk = remaining == Some(LineCounts { old: 1, new: 1 });
        if !ends_a_hunk && let Some(edit) = Edit::starting(&lines[index..]) {
            edits.push(edit);
            remaining = None;
            continue;
        }
        let Some(edit) = edits.last_mut() else { continue };
        if let Some(hunk) = Hunk::starting(line) {
            edit.hunks.push(hunk);
            remaining = Some(LineCounts::from_header(line).unwrap_or_default());
        } else if let Some(counts) = &mut remaining
            && let Some(hunk) = edit.hunks.last_mut()
        {
            // A mail's signature follows the last hunk.
            let is_signature = line == "-- " && counts.old == 0;
            match sign_of(line) {
                b'\\' => {}
                sign @ (b' ' | b'-' | b'+') if !is_signature => {
                    hunk.lines.push((sign, line.get(1..).unwrap_or_default()));
                    counts.count_off(sign);
                }
                _ => remaining = None,
            }
        }
    }
    edits.retain(|edit| !edit.path.is_empty());
    edits
}

/// How many lines of a hunk belong to the old file, and how many to the new.
#[derive(Clone, Copy, Default, PartialEq)]
struct LineCounts {
    old: u32,
    new: u32,
}

impl LineCounts {
    /// Reads `@@ -3,7 +3 @@`, where a missing count is 1.
    fn from_header(line: &str) -> Option<Self> {
        let (old, rest) = line.strip_prefix("@@ -")?.split_once(" +")?;
        let (new, _) = rest.split_once(" @@")?;
        let count = |range: &str| match range.split_once(',') {
            Some((_, count)) => count.parse().ok(),
            None => Some(1),
        };
        Some(Self {
            old: count(old)?,
            new: count(new)?,
        })
    }

    fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Takes off one line. A line with a backslash is only a remark.
    fn count_off(&mut self, sign: u8) {
        if !matches!(sign, b'+' | b'\\') {
            self.old = self.old.saturating_sub(1);
        }
        if !matches!(sign, b'-' | b'\\') {
            self.new = self.new.saturating_sub(1);
        }
    }
}

/// Returns the first byte of a hunk's line. An empty line is context that has lost its space.
fn sign_of(line: &str) -> u8 {
    line.bytes().next().unwrap_or(b' ')
}

/// Returns the path in `a/x b/x` if both halves agree. An empty file, a binary one or a change of mode has no other.
fn unchanged_name(names: &str) -> Option<Vec<u8>> {
    let (old, new) = names.split_at_checked(names.len() / 2)?;
    let old = below_prefix(old)?;
    let new = below_prefix(new.strip_prefix(' ')?)?;
    if old == new { Some(old) } else { None }
}

/// Returns the path after `--- ` or `+++ `, which a tab and a date may follow.
fn path_in_header(rest: &str) -> Option<Vec<u8>> {
    match rest.split('\t').next()? {
        "/dev/null" => None,
        name => below_prefix(name),
    }
}

/// Returns a path without its first component, as `-p1` takes it.
fn below_prefix(name: &str) -> Option<Vec<u8>> {
    let name = unquoted(name);
    let slash = name.iter().position(|&byte| byte == b'/')?;
    Some(name[slash + 1..].to_vec())
}

/// Undoes the C quoting that git gives an unusual name.
fn unquoted(name: &str) -> Vec<u8> {
    let [b'"', quoted @ .., b'"'] = name.as_bytes() else {
        return name.into();
    };
    let mut rest = quoted;
    let mut bytes = Vec::new();
    loop {
        rest = match rest {
            [] => return bytes,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                bytes.push((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'));
                after
            }
            [b'\\', letter, after @ ..] => {
                bytes.push(escaped_by(*letter));
                after
            }
            [byte, after @ ..] => {
                bytes.push(*byte);
                after
            }
        };
    }
}

fn escaped_by(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        other => other,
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
