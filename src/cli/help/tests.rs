//! Checks the help, the page that is made from it, and the command lines that the manual shows.

use std::ffi::OsString;
use std::sync::LazyLock;

use clap::error::ErrorKind;
use clap::{ArgMatches, Command, CommandFactory};
use regex::Regex;

use super::contents::{EXAMPLES, GROUPS, summary};
use super::markdown::{whole_name, with_descendants};
use super::{headings, markdown};
use crate::cli::{Arguments, program, upstream};

fn built_program() -> Command {
    let mut program = program();
    program.build();
    program
}

/// Returns the words of each call of proofbox in a piece of shell, up to the first operator, comment or `[OPTIONAL]`.
fn calls_in(shell: &str) -> Vec<Vec<String>> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let before = r"(?:^ *(?:\$ |- (?:run: )?)?(?:\w+=\S* +)*(?:srun )?|\$\(|[|&;] )";
        let word = r#"(?:'[^'\n]*'|"[^"\n]*"|[^\s|<>&;()\[#'"])+"#;
        Regex::new(&format!("(?m){before}(proofbox(?: +{word})+)(>?)")).unwrap()
    });
    let joined = shell.replace("\\\n", " ");
    let words_of = |call: regex::Captures| {
        let mut words = shlex::split(&call[1]).unwrap();
        // The last word was the 2 of `2> errors`.
        if !call[2].is_empty() {
            words.pop();
        }
        words
    };
    CALL.captures_iter(&joined).map(words_of).collect()
}

/// Returns the lines of a page's code blocks, and each piece of its inline code as a line.
fn code_in(page: &str) -> String {
    let mut code = Vec::new();
    let mut is_fenced = false;
    for line in page.lines() {
        if line.trim_start().starts_with("```") {
            is_fenced = !is_fenced;
        } else if is_fenced || line.starts_with("    ") {
            code.push(line);
        } else {
            code.extend(line.split('`').skip(1).step_by(2));
        }
    }
    code.join("\n")
}

/// Returns clap's complaint if a call names a command or a flag that does not exist. Placeholders are let through.
fn unknown_name(words: &[String]) -> Option<String> {
    let is_placeholder = |word: &String| word.contains("...") || word.contains('…') || word == "COMMAND";
    let words = words.iter().take_while(|word| !is_placeholder(word));
    // This fails for a `--config` whose file is not there, which says nothing of the names.
    let words = upstream::translate(words.map(OsString::from).collect(), Arguments::command).ok()?;
    let error = Arguments::command().try_get_matches_from(words).err()?;
    matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand).then(|| error.to_string())
}

/// Returns the whole name of the command that was called.
fn called(mut matches: &ArgMatches) -> String {
    let mut name = String::from("proofbox");
    while let Some((word, inner)) = matches.subcommand() {
        name = format!("{name} {word}");
        matches = inner;
    }
    name
}

#[test]
fn every_command_is_in_one_group() {
    let program = Arguments::command();
    let mut commands: Vec<&str> = program.get_subcommands().map(Command::get_name).collect();
    let mut grouped: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
    commands.sort_unstable();
    grouped.sort_unstable();
    assert_eq!(grouped, commands, "list each command once in GROUPS");
}

#[test]
fn every_command_has_examples_that_parse() {
    let program = built_program();
    let mut names: Vec<&str> = with_descendants(&program).into_iter().map(whole_name).collect();
    names.sort_unstable();
    assert_eq!(Vec::from_iter(EXAMPLES.keys()), names, "see examples.toml");

    for (name, examples) in EXAMPLES.iter() {
        let mut shows_the_command = false;
        for words in calls_in(examples) {
            match Arguments::command().try_get_matches_from(&words) {
                Ok(matches) => shows_the_command |= called(&matches).starts_with(name),
                Err(error) => assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{words:?}: {error}"),
            }
        }
        assert!(shows_the_command, "no example of `{name}` calls it");
        assert!(examples.lines().all(|line| line.len() <= 80), "{name}: too wide");
    }
}

#[test]
fn every_command_and_flag_is_described_under_a_known_heading() {
    let program = built_program();
    for command in with_descendants(&program) {
        let name = whole_name(command);
        assert!(summary(command).starts_with(char::is_uppercase), "{name} has no help");
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.starts_with(char::is_uppercase), "{name} {argument} has no help");
            assert_eq!(
                argument.get_help_heading().is_some(),
                headings::rank(argument).is_some(),
                "{name} {argument}: add its heading to headings.rs"
            );
        }
    }
}

#[test]
fn the_command_reference_is_current() {
    assert!(
        markdown(program()) == fs_err::read_to_string("docs/reference/commands.md").unwrap(),
        "run `cargo run -- manual --markdown > docs/reference/commands.md`"
    );
}

#[test]
fn the_manual_shows_only_real_commands_and_flags() {
    let pages = glob::glob("docs/**/*.md").unwrap().map(Result::unwrap);
    let mut checked = 0;
    let mut faults = Vec::new();
    for page in pages.chain(["README.md".into(), "CONTRIBUTING.md".into()]) {
        for words in calls_in(&code_in(&fs_err::read_to_string(&page).unwrap())) {
            checked += 1;
            if let Some(complaint) = unknown_name(&words) {
                faults.push(format!("{}: {}\n{complaint}", page.display(), words.join(" ")));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(checked > 100, "only {checked} command lines were found");
}

#[test]
fn a_wrong_name_in_a_page_is_noticed() {
    let has_a_fault = |page| calls_in(&code_in(page)).iter().any(|it| unknown_name(it).is_some());
    for page in [
        "    proofbox evaluate rows.jsonl",
        "```\n$ proofbox eval rows.jsonl \\\n  --golden\n```",
        "    name=$(proofbox workspace begin)",
        "    cat rows | A=1 true && proofbox store gc --weeks 2",
        "Run `proofbox run --copy-in x -- make` first.",
    ] {
        assert!(has_a_fault(page), "{page}");
    }
    for page in [
        "proofbox needs git.",
        "    proofbox eval --dataset_name rows.jsonl -p gold --max_workers 2",
        "    proofbox doctor 2> errors  # --no-such-flag",
        "    proofbox run -- make --no-such-flag",
    ] {
        assert!(!has_a_fault(page), "{page}");
    }
}
