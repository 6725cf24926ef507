//! The diff parser, on any text, and on well-formed patches with any names and lines.

#![no_main]

#[allow(dead_code)]
#[path = "../../src/dataset/diff.rs"]
mod diff;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    any_text(&String::from_utf8_lossy(input));
    well_formed(input);
});

fn any_text(text: &str) {
    let files = diff::touched_files(text);
    assert!(files.iter().all(|name| !name.is_empty() && name.len() < text.len()));
    assert!(files.len() <= text.lines().count());
    assert_eq!(diff::sections(text.as_bytes()).concat(), text.as_bytes());
    assert!(diff::old_files(text).len() <= text.lines().count());
    assert!(
        diff::edits(text)
            .iter()
            .all(|edit| !edit.path.is_empty() && !edit.hunks.is_empty())
    );
    let binaries = diff::binary_files(text);
    assert!(binaries.is_empty() || text.contains("GIT binary patch") || text.contains("Binary files "));
    if !text.contains('\r') {
        assert_eq!(
            diff::binary_files(&text.replace('\n', "\r\n")),
            binaries,
            "line endings matter"
        );
        assert_eq!(
            diff::touched_files(&text.replace('\n', "\r\n")),
            files,
            "line endings matter"
        );
    }
    let followed = diff::touched_files(&format!("{text}\n--- a/last\n+++ b/last\n"));
    assert!(
        text.ends_with('\r') || followed.is_superset(&files),
        "later text hides a file"
    );
}

/// Builds a patch and checks what is read from it. NUL bytes part the files, and each is a byte for the kind of change, a name, and lines.
fn well_formed(input: &[u8]) {
    let mut patch = String::new();
    let mut expected = BTreeSet::new();
    let mut binaries = BTreeMap::new();
    for (&kind, file) in input.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
        let mut lines = file.split(|&byte| byte == b'\n');
        let Some(name) = lines.next().filter(|name| !name.is_empty()) else {
            continue;
        };
        let [old, new, bare] = ["a/", "b/", ""].map(|prefix| quoted(prefix, name));
        let hunk = hunk(lines);
        patch += &match kind % 8 {
            0 => format!("diff --git {old} {new}\n--- {old}\n+++ {new}\n{hunk}"),
            1 => format!("--- /dev/null\n+++ {new}\t2020-01-01\n{hunk}"),
            2 => format!("--- {old}\n+++ /dev/null\n{hunk}"),
            3 => format!("diff --git {old} {new}\nold mode 100644\nnew mode 100755\n"),
            4 => format!("diff --git {old} b/to\nrename from {bare}\nrename to to\n"),
            5 => format!("diff --git {old} {new}\nindex 1..2\nGIT binary patch\nliteral 0\nHcmV?d00001\n\n"),
            6 => format!("diff --git {old} {new}\nindex 1..2\nBinary files {old} and {new} differ\n"),
            _ => format!("diff --git a/kept {new}\ncopy from kept\ncopy to {bare}\n--- a/kept\n+++ {new}\n{hunk}"),
        };
        let name = OsString::from_vec(name.to_vec());
        match kind % 8 {
            5 => binaries.insert(name.clone(), diff::Binary::Included),
            6 => binaries.insert(name.clone(), diff::Binary::Omitted),
            _ => None,
        };
        expected.insert(name);
        if kind % 8 == 4 {
            expected.insert("to".into());
        }
    }
    assert_eq!(diff::touched_files(&patch), expected, "{patch}");
    assert_eq!(diff::binary_files(&patch), binaries, "{patch}");
}

fn hunk<'a>(lines: impl Iterator<Item = &'a [u8]>) -> String {
    let signed = |line: &[u8]| format!("{}{}\n", ["+", "-", " "][line.len() % 3], String::from_utf8_lossy(line));
    let lines: Vec<String> = lines.map(signed).collect();
    let length = |other| lines.iter().filter(|line| !line.starts_with(other)).count();
    format!("@@ -1,{} +1,{} @@\n{}", length('+'), length('-'), lines.concat())
}

/// Quotes a name as git does.
fn quoted(prefix: &str, name: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b'\t' => "\\t".to_owned(),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let text: String = name.iter().map(escape).collect();
    if text.len() == name.len() {
        format!("{prefix}{text}")
    } else {
        format!("\"{prefix}{text}\"")
    }
}
