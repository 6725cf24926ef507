//! Quotes words for a job script. They stay on one line, since sbatch looks for directives at the start of any line,
//! and refuses CRLF.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::base::text::{printable, shell_quote};

/// Returns one line from which bash reads back exactly these words.
pub fn words(words: &[OsString]) -> String {
    words.iter().map(word).collect::<Vec<_>>().join(" ")
}

pub fn word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let is_plain = |text: &&str| !text.contains('\n') && printable(text) == *text;
    let Some(text) = word.to_str().filter(is_plain) else {
        return format!("$'{}'", word.as_bytes().escape_ascii());
    };
    match text.strip_prefix("--").and_then(|flag| flag.split_once('=')) {
        Some((name, value)) => format!("--{}={}", shell_quote(name), shell_quote(value)),
        None => shell_quote(text),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..crate::base::seeded() })]

        #[test]
        fn bash_reads_back_any_words(
            bytes in prop::collection::vec(prop::collection::vec(1u8.., 0..12), 8),
            texts in prop::collection::vec("(--)?[a=$'\"\\\\%!*~ \n\r\té`;#]{0,8}", 24),
        ) {
            let given: Vec<Vec<u8>> = bytes.into_iter().chain(texts.into_iter().map(String::into_bytes)).collect();
            let line = words(&given.iter().cloned().map(OsString::from_vec).collect::<Vec<_>>());
            prop_assert!(!line.contains(['\n', '\r', '\x1b']));
            let output = Command::new("bash").arg("-c").arg(format!("printf '%s\\0' {line}")).output().unwrap();
            prop_assert_eq!(output.stdout, [given.join(&0), vec![0]].concat());
        }
    }
}
