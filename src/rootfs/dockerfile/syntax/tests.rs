use proptest::prelude::*;

use super::*;

fn expand(word: &str) -> Result<String, String> {
    let lookup = |name: &str| match name {
        "path" => Some("a/b.tar.gz".to_owned()),
        "empty" => Some(String::new()),
        "long" => Some("x".repeat(100_000)),
        _ => None,
    };
    let variables = Variables {
        escape: '\\',
        lookup: &lookup,
    };
    variables.expand(word)
}

fn shell_commands(text: &str) -> Vec<String> {
    let command = |instruction: Instruction| match instruction.action {
        Action::Run(Run {
            command: CommandLine::Shell(text),
            ..
        }) => text,
        other => panic!("{other:?}"),
    };
    parse(text).unwrap().instructions.into_iter().map(command).collect()
}

#[test]
fn words_are_expanded_as_a_shell_would() {
    for (word, expected) in [
        (
            r#"$path ${path}x $pathx '$path' "$path" \$path"#,
            "a/b.tar.gz a/b.tar.gzx  $path a/b.tar.gz $path",
        ),
        (r#""a\"b\n" a\ b 5$"#, r#"a"b\n a b 5$"#),
        ("${empty:-a},${empty-a},${unset-${path}}", "a,,a/b.tar.gz"),
        ("${empty:+a},${empty+a},${unset+a}", ",a,"),
        ("${path#*.},${path##*.},${path%.*},${path%%.*}", "tar.gz,gz,a/b.tar,a/b"),
        (
            r"${path/./-},${path//./-},${path/\//_}",
            "a/b-tar.gz,a/b-tar-gz,a_b.tar.gz",
        ),
    ] {
        assert_eq!(expand(word).unwrap(), expected, "{word}");
    }
    let nested = "${a:-".repeat(100_000);
    for word in [
        "'a",
        "${path",
        "${}",
        "${path:1}",
        "${empty:?}",
        "$long$long",
        "${long//x/$long}",
        &nested,
    ] {
        assert!(expand(word).is_err(), "{word:.20}");
    }
}

#[test]
fn lines_are_joined_across_comments_and_blank_lines() {
    let text = "  run a \\ \n  # comment\n\n  b # c\nRUN d\\\\\nRUN e\\";
    assert_eq!(shell_commands(text), ["a   b # c", "d\\\\", "e"]);
    assert_eq!(shell_commands("# syntax=x\n#escape = `\nRUN a\\ `\nb"), ["a\\ b"]);
}

#[test]
fn here_documents_are_told_from_shifts_and_quoted_text() {
    let text = "RUN <<-'A'\n\t# a\n\tA\nRUN cat <<A >a; cat << B|wc\n1\nA\n2\nB\nRUN echo $((1 << 2)) '<<A' <<<b\n";
    let expected = [
        "# a\n",
        "cat <<A >a; cat << B|wc\n1\nA\n2\nB",
        "echo $((1 << 2)) '<<A' <<<b",
    ];
    assert_eq!(shell_commands(text), expected);
}

#[test]
fn only_two_stars_cross_folders() {
    for (pattern, path, is_match) in [
        ("*.c", "a.c", true),
        ("*.c", "src/a.c", false),
        ("**/*.c", "a.c", true),
        ("**/*.c", "src/deep/a.c", true),
        ("a/**/b", "a/b", true),
        ("a/**", "a/b/c", true),
        ("?[^a-c].h", "éd.h", true),
        ("?[^a-c].h", "ab.h", false),
        ("a+[[]1]", "a+[1]", true),
    ] {
        assert_eq!(
            path_regex(pattern).unwrap().is_match(path.as_bytes()),
            is_match,
            "{pattern} {path}"
        );
    }
}

#[test]
fn modes_change_as_with_chmod() {
    let apply = |text, mode, is_folder| ModeChange::parse(text).unwrap().apply(mode, is_folder);
    assert_eq!(apply("0750", 0o644, false), 0o750);
    assert_eq!(apply("+x,go-r", 0o644, false), 0o711);
    assert_eq!(apply("u=rwX,go=rX", 0o600, false), 0o644);
    assert_eq!(apply("u=rwX,go=rX", 0o600, true), 0o755);
    for text in ["", "999", "77777", "u+q", "rwx"] {
        assert!(ModeChange::parse(text).is_err(), "{text}");
    }
}

fn dockerfile_like() -> impl Strategy<Value = String> {
    let pieces = [
        "\nRUN ", "\nCOPY ", "\nENV ", "\nARG ", "\nFROM ", "\n", "\\\n", "#", " ", "\u{a0}", "\t", "A", "é", "=",
        "\\", "'", "\"", "$", "${", "}", ":-", "%", "/", "*", "[", "]", ",", "<<", "<<-", "--", "--mount=", "--chmod=",
        "target=",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_text_parses_or_names_one_of_its_lines_and_crlf_changes_nothing(text in dockerfile_like()) {
        let outcome = |text: &str| parse(text).map(|parsed| format!("{:?}", parsed.instructions)).map_err(|it| it.line);
        if let Err(line) = outcome(&text) {
            prop_assert!((1..=text.lines().count()).contains(&line));
        }
        prop_assert_eq!(outcome(&text), outcome(&text.replace('\n', "\r\n")));
    }

    #[test]
    fn escaped_text_expands_to_itself(text in dockerfile_like()) {
        let escaped: String = text.chars().flat_map(|c| ['\\', c]).collect();
        prop_assert_eq!(expand(&escaped), Ok(text));
    }
}
