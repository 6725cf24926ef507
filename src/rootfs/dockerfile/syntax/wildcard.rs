//! Wildcards, as regular expressions.

use regex::bytes::Regex;

pub fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// Compiles a pattern for a whole path. Only `**` matches across folders.
pub fn path_regex(pattern: &str) -> Result<Regex, String> {
    let any = "(?-u:[^/])";
    let mut regex = String::from("(?s)^");
    let mut parts = pattern.split("**").peekable();
    let mut follows_folders = false;
    while let Some(mut part) = parts.next() {
        if follows_folders {
            part = &part[1..];
        }
        regex += &translate(part, &format!("{any}*"), "[^/]");
        follows_folders = parts.peek().is_some_and(|next| next.starts_with('/'));
        if follows_folders {
            regex += "(?-u:.*/)?";
        } else if parts.peek().is_some() {
            regex += "(?-u:.*)";
        }
    }
    Regex::new(&(regex + "$")).map_err(|_| format!("{pattern} is not a valid pattern; a literal [ is written [[]"))
}

/// Returns `pattern` as a regular expression, with `star` for each `*` and `one` for each `?`.
pub fn translate(pattern: &str, star: &str, one: &str) -> String {
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let mut regex = String::new();
    let mut is_in_class = false;
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, is_in_class) {
            ('\\', _) => regex += &literal(chars.next().unwrap_or('\\')),
            ('*', false) => regex += star,
            ('?', false) => regex += one,
            ('[', false) => {
                is_in_class = true;
                regex.push('[');
                regex.extend(chars.next_if_eq(&'^'));
            }
            (']', true) => {
                is_in_class = false;
                regex.push(']');
            }
            ('-', true) => regex.push('-'),
            _ => regex += &literal(c),
        }
    }
    regex
}
