//! A commit's message without what git, the forge and the reviewers added to it.

use std::sync::LazyLock;

use regex::Regex;

/// Lines that say nothing about the change.
const BOILERPLATE: [&str; 7] = [
    r"Merge (?:pull request #[0-9]+|(?:remote-tracking |remote )?(?:branch(?:es)?|tag|commit) ').*",
    r"Merged in \S+ \(pull request #[0-9]+\)",
    r"See merge request \S*![0-9]+",
    r"\(cherry picked from commit \w+\)",
    r"(?i:[a-z-]+-(?:by|with)|cc|change-id|git-svn-id|reviewed-on|former-commit-id|pr-url|pull-request): .*",
    // Any other trailer that holds an address.
    r"[A-Za-z-]+: [^<>]*<[^<>\s]+@[^<>\s]+>",
    // GitHub draws this above the authors of a squash.
    r"-{9}",
];

/// Returns `message` without the names of merges, the number of its pull request, trailers and people's addresses.
pub fn cleaned(message: &str) -> String {
    static DROPPED_LINE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r"^\s*(?:{})\s*$", BOILERPLATE.join("|"))).unwrap());
    static CONFLICTS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^(?:# )?Conflicts:\s*?(?:\n#?[\t ]+\S.*)+").unwrap());
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" *\((?:pull request )?#[0-9]+\)\.?$").unwrap());
    // An address that is given to nobody's credit may be the bug's input.
    static CREDIT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)\b(?:by|thanks|credits?)\b").unwrap());
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" *<[^<>\s]+@[^<>\s]+>").unwrap());

    let message = CONFLICTS.replace_all(message, "");
    let mut text = String::new();
    for line in message.lines().map(str::trim_end) {
        let is_second_blank = line.is_empty() && (text.is_empty() || text.ends_with("\n\n"));
        if is_second_blank || DROPPED_LINE.is_match(line) {
            continue;
        }
        let mut line = line.to_owned();
        if text.is_empty() {
            line = NUMBER.replace(&line, "").into_owned();
        }
        if CREDIT.is_match(&line) {
            line = ADDRESS.replace_all(&line, "").into_owned();
        }
        text += &line;
        text.push('\n');
    }
    text.trim().to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_describes_the_change_is_left() {
        for (message, expected) in [
            ("Merge pull request #7 from a/b\r\n\r\nMend sums", "Mend sums"),
            (
                "Merge branch 'b' into 'main'\n\nMend\n\nSee merge request a/b!7",
                "Mend",
            ),
            ("Merge branch 'b'\n\n# Conflicts:\n#\ta.c\n#\tb.c", ""),
            ("Merge sort loses items (#7)", "Merge sort loses items"),
            (
                "Mend\n\nFound by A <a@example.invalid>.\n\n---------\n\nCo-authored-by: b@example.invalid\nFixes: #3",
                "Mend\n\nFound by A.\n\nFixes: #3",
            ),
            ("Parse <a@b> as an address", "Parse <a@b> as an address"),
        ] {
            assert_eq!(super::cleaned(message), expected);
        }
    }
}
