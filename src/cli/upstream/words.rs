//! Separates the official harnesses' options from proofbox's own words, as argparse would read them.

use std::ffi::{OsStr, OsString};

use anyhow::Result;

use super::options::{self, Arity, Given};
use crate::base::error::bad_input;

/// The words after `eval`, in two parts.
pub struct Separated {
    /// The options to translate: an official harness's own, and those that we share with it but parse differently.
    pub theirs: Given,
    /// All the other words, in their order.
    pub ours: Vec<OsString>,
}

/// Separates `words`. `is_ours` tells whether proofbox has a long flag of that name.
pub fn separate(words: &[OsString], is_ours: impl Fn(&str) -> bool) -> Result<Separated> {
    let lists_take_many = is_dataset_unambiguous(words);
    let mut theirs = Given::default();
    let mut ours = Vec::new();
    let mut rest = words;
    while let Some((word, following)) = rest.split_first() {
        if word == "--" {
            ours.extend_from_slice(rest);
            break;
        }
        rest = following;
        let text = word.to_string_lossy();
        let (flag, attached) = split_flag(&text);
        let Some((name, arity)) = options::find(flag, &is_ours, lists_take_many) else {
            ours.push(word.clone());
            continue;
        };
        let values = match attached {
            Some(value) => vec![value.into()],
            None => {
                let count = count_values(name, arity, following);
                rest = &following[count..];
                following[..count].to_vec()
            }
        };
        if values.is_empty() && (arity == Arity::One || name == "instance_ids") {
            return Err(bad_input!("{flag} needs a value"));
        }
        theirs.add(name, arity, values);
    }
    Ok(Separated { theirs, ours })
}

/// Returns whether the dataset comes first or has a flag. If it does not, `-i ID DATASET` must take only one id.
fn is_dataset_unambiguous(words: &[OsString]) -> bool {
    let names_a_dataset =
        |word: &OsString| word == "-d" || starts_with(word, "--data") || starts_with(word, "--config");
    words.first().is_some_and(|word| !is_flag(word)) || words.iter().any(names_a_dataset)
}

/// Returns how many of the `following` words are values of the option `name`.
fn count_values(name: &str, arity: Arity, following: &[OsString]) -> usize {
    let available = following.iter().take_while(|word| !is_flag(word)).count();
    match arity {
        Arity::Many => available,
        // SWE-bench-C's `--modal` takes no value, so the next word may be the dataset.
        _ if name == "modal" && available > 0 && options::parse_bool(&following[0]).is_none() => 0,
        Arity::One | Arity::Switch => available.min(1),
    }
}

/// Splits `--flag=value` into its flag and its value. Any other word has no value.
pub fn split_flag(word: &str) -> (&str, Option<&str>) {
    match word.split_once('=') {
        Some((flag, value)) => (flag, Some(value)),
        None => (word, None),
    }
}

pub fn is_flag(word: &OsStr) -> bool {
    starts_with(word, "-")
}

pub fn starts_with(word: &OsStr, prefix: &str) -> bool {
    word.as_encoded_bytes().starts_with(prefix.as_bytes())
}
