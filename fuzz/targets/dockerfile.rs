//! The Dockerfile parser, and the expansion of words, on any text.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/rootfs/dockerfile/syntax/mod.rs"]
mod syntax;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let lines = 1..=text.lines().count();
    match syntax::parse(&text) {
        Ok(parsed) => assert!(parsed.instructions.iter().all(|it| lines.contains(&it.line))),
        Err(mistake) => assert!(lines.contains(&mistake.line)),
    }

    let variables = syntax::Variables {
        escape: '\\',
        lookup: &|name| Some(name.repeat(3)),
    };
    let _ = variables.expand(&text);
    let _ = syntax::path_regex(&text);
    let escaped: String = text.chars().flat_map(|c| ['\\', c]).collect();
    assert_eq!(variables.expand_heredoc(&escaped).as_deref(), Ok(&*text));
});
