//! What each instruction asks for. Words keep their quotes and variables until their stage is built.

use super::flags::{Flags, Mount, RunNetwork};
use super::lines::{self, Heredoc, Line, Mistake, mistake};
use super::mode::ModeChange;
use super::words::{self, Variables};

const MAX_WORDS: usize = 1000;

pub struct Parsed {
    pub escape: char,
    pub instructions: Vec<Instruction>,
}

#[derive(Debug)]
pub struct Instruction {
    pub line: usize,
    /// The instruction as it is written, without its here-documents.
    pub text: String,
    pub action: Action,
    /// What is ignored of it, and why.
    pub notice: Option<&'static str>,
}

#[derive(Debug)]
pub enum Action {
    From {
        image: String,
        name: Option<String>,
        platform: Option<String>,
    },
    Arg(Vec<(String, Option<String>)>),
    Env(Vec<(String, String)>),
    Label(Vec<(String, String)>),
    Expose(String),
    User(String),
    Workdir(String),
    Volume(Vec<String>),
    Shell(Vec<String>),
    Entrypoint(CommandLine),
    Cmd(CommandLine),
    Run(Run),
    Copy(CopyFiles),
    Nothing,
}

#[derive(Debug, PartialEq)]
pub enum CommandLine {
    Exec(Vec<String>),
    Shell(String),
}

#[derive(Debug)]
pub struct Run {
    pub command: CommandLine,
    /// Whether the command is a here-document that names its own interpreter.
    pub is_script: bool,
    pub mounts: Vec<Mount>,
    pub network: RunNetwork,
}

/// A `COPY` or an `ADD`.
#[derive(Debug)]
pub struct CopyFiles {
    /// `ADD` also downloads addresses and unpacks archives.
    pub is_add: bool,
    pub from: Option<String>,
    pub chmod: Option<String>,
    pub checksum: Option<String>,
    pub sources: Vec<Source>,
    pub destination: String,
}

#[derive(Debug)]
pub enum Source {
    Path(String),
    Inline {
        name: String,
        content: String,
        expands: bool,
    },
}

pub fn parse(text: &str) -> Result<Parsed, Mistake> {
    let escape = lines::escape_character(text)?;
    let mut instructions = Vec::new();
    for line in lines::split(text, escape)? {
        let mut parser = Parser {
            line: &line,
            escape,
            notice: None,
        };
        let action = parser.action().map_err(|message| mistake(line.number, message))?;
        instructions.push(Instruction {
            line: line.number,
            text: format!("{} {}", line.keyword, line.rest),
            action,
            notice: parser.notice,
        });
    }
    Ok(Parsed { escape, instructions })
}

struct Parser<'a> {
    line: &'a Line,
    escape: char,
    notice: Option<&'static str>,
}

impl Parser<'_> {
    fn action(&mut self) -> Result<Action, String> {
        let Line { keyword, rest, .. } = self.line;
        let action = match keyword.as_str() {
            "FROM" => self.from()?,
            "ARG" => Action::Arg(self.assignments()?),
            "ENV" => Action::Env(self.pairs()?),
            "LABEL" => Action::Label(self.pairs()?),
            "EXPOSE" => Action::Expose(self.checked(rest)?),
            "USER" if self.words(rest)?.len() > 1 => return Err("USER takes one user, like app or 1000:1000".into()),
            "USER" => Action::User(self.checked(rest)?),
            "WORKDIR" => Action::Workdir(self.checked(rest)?),
            "VOLUME" => {
                self.notice = Some("VOLUME only makes its folder, since a sandbox has no volumes");
                Action::Volume(self.list(rest)?)
            }
            "SHELL" => match command_line(rest) {
                CommandLine::Exec(shell) if !shell.is_empty() => Action::Shell(shell),
                _ => return Err(r#"SHELL takes a JSON list, like ["/bin/bash", "-c"]"#.into()),
            },
            "ENTRYPOINT" => Action::Entrypoint(command_line(rest)),
            "CMD" => Action::Cmd(command_line(rest)),
            "RUN" => Action::Run(self.run()?),
            "COPY" | "ADD" => Action::Copy(self.copy()?),
            "HEALTHCHECK" => self.ignored("HEALTHCHECK is ignored, since no daemon watches a sandbox"),
            "STOPSIGNAL" => self.ignored("STOPSIGNAL is ignored, since it changes no file"),
            "MAINTAINER" => self.ignored("MAINTAINER is ignored, since it changes no file"),
            "ONBUILD" => return Err("ONBUILD is not supported; move its instruction to where this is FROM".into()),
            _ => {
                return Err(format!(
                    "{keyword} is no instruction; does the line above lack a \\ at its end?"
                ));
            }
        };
        if rest.is_empty() {
            return Err(format!("{keyword} needs an argument"));
        }
        Ok(action)
    }

    fn ignored(&mut self, notice: &'static str) -> Action {
        self.notice = Some(notice);
        Action::Nothing
    }

    /// Variables that all have a value. Expanding a word with them finds an open quote or brace before work starts.
    fn stand_ins(&self) -> Variables<'static> {
        Variables {
            escape: self.escape,
            lookup: &|_| Some("0".to_owned()),
        }
    }

    fn checked(&self, word: &str) -> Result<String, String> {
        self.stand_ins().expand(word)?;
        Ok(word.to_owned())
    }

    fn words<'t>(&self, text: &'t str) -> Result<Vec<&'t str>, String> {
        let words = words::split(text, self.escape);
        if words.len() > MAX_WORDS {
            return Err(format!("it has more than {MAX_WORDS} words; split it"));
        }
        Ok(words)
    }

    /// Reads a JSON list, or words.
    fn list(&self, text: &str) -> Result<Vec<String>, String> {
        let words = self.words(text)?;
        match command_line(text) {
            CommandLine::Exec(list) => list.iter().map(|word| self.checked(word)).collect(),
            CommandLine::Shell(_) => words.into_iter().map(|word| self.checked(word)).collect(),
        }
    }

    fn from(&self) -> Result<Action, String> {
        let (mut flags, rest) = Flags::split(&self.line.rest, self.escape);
        let platform = flags.take("platform")?;
        flags.finish("FROM")?;
        let (image, name) = match self.words(rest)?[..] {
            [image] => (image, None),
            [image, word, name] if word.eq_ignore_ascii_case("as") => (image, Some(name.to_ascii_lowercase())),
            _ => return Err("write it FROM IMAGE, or FROM IMAGE AS NAME".into()),
        };
        Ok(Action::From {
            image: self.checked(image)?,
            name,
            platform,
        })
    }

    /// Reads words like `NAME` and `NAME=VALUE`.
    fn assignments(&self) -> Result<Vec<(String, Option<String>)>, String> {
        let assignment = |word: &str| match word.split_once('=') {
            Some(("", _)) => Err(format!("{word} has no name before its =")),
            Some((name, value)) => Ok((self.checked(name)?, Some(self.checked(value)?))),
            None => Ok((self.checked(word)?, None)),
        };
        self.words(&self.line.rest)?.into_iter().map(assignment).collect()
    }

    /// Reads `NAME=VALUE ...`, or the older `NAME VALUE`.
    fn pairs(&self) -> Result<Vec<(String, String)>, String> {
        let Line { keyword, rest, .. } = self.line;
        if let [name, _, ..] = words::split(rest, self.escape)[..]
            && !name.contains('=')
        {
            let value = rest[name.len()..].trim_start();
            return Ok(vec![(self.checked(name)?, self.checked(value)?)]);
        }
        let pair = |(name, value): (String, Option<String>)| match value {
            Some(value) => Ok((name, value)),
            None => Err(format!(
                "{name} has no value; write it {keyword} NAME=VALUE, with quotes around spaces"
            )),
        };
        self.assignments()?.into_iter().map(pair).collect()
    }

    fn run(&mut self) -> Result<Run, String> {
        let (mut flags, rest) = Flags::split(&self.line.rest, self.escape);
        let mut mounts = Vec::new();
        for mount in flags.take_all("mount") {
            match Mount::parse(&self.checked(mount)?)? {
                Some(mount) => mounts.push(mount),
                None => self.notice = Some("a build gets no secret and no SSH agent, so RUN goes without"),
            }
        }
        let network = RunNetwork::parse(flags.take("network")?.as_deref())?;
        flags.finish("RUN")?;

        let mut is_script = false;
        let command = match &self.line.heredocs[..] {
            [] => command_line(rest),
            [only] if is_only_a_marker(rest, only) => {
                is_script = only.content.starts_with("#!");
                CommandLine::Shell(only.content.clone())
            }
            // The shell reads these itself.
            several => {
                let documents = several.iter().map(|it| format!("\n{}{}", it.content, it.name));
                CommandLine::Shell(rest.to_owned() + &documents.collect::<String>())
            }
        };
        if rest.is_empty() || command == CommandLine::Exec(Vec::new()) {
            return Err("RUN needs a command".into());
        }
        Ok(Run {
            command,
            is_script,
            mounts,
            network,
        })
    }

    fn copy(&self) -> Result<CopyFiles, String> {
        let keyword = &self.line.keyword;
        let is_add = keyword == "ADD";
        let (mut flags, rest) = Flags::split(&self.line.rest, self.escape);
        let from = if is_add { None } else { flags.take("from")? };
        let checksum = if is_add { flags.take("checksum")? } else { None };
        let chmod = flags.take("chmod")?;
        if let Some(mode) = chmod.as_ref().filter(|mode| !mode.contains(['$', '"', '\''])) {
            ModeChange::parse(mode)?;
        }
        // A layer records no owners, and `--link` is about Docker's cache.
        flags.take("chown")?;
        flags.take_all("link");
        flags.finish(keyword)?;

        let mut words = self.list(&rest.replace("<< ", "<<"))?;
        let Some(destination) = words.pop().filter(|last| !words.is_empty() && !last.starts_with("<<")) else {
            return Err(format!("write it {keyword} SOURCE... DESTINATION"));
        };
        let mut heredocs = self.line.heredocs.iter();
        let mut sources = Vec::new();
        for word in words {
            let heredoc = if word.starts_with("<<") { heredocs.next() } else { None };
            let Some(heredoc) = heredoc else {
                sources.push(Source::Path(word));
                continue;
            };
            if heredoc.expands {
                self.stand_ins().expand_heredoc(&heredoc.content)?;
            }
            sources.push(Source::Inline {
                name: heredoc.name.clone(),
                content: heredoc.content.clone(),
                expands: heredoc.expands,
            });
        }
        Ok(CopyFiles {
            is_add,
            from,
            chmod,
            checksum,
            sources,
            destination,
        })
    }
}

/// Reads a command. What is not a JSON list of strings is for a shell, even if it looks like one.
fn command_line(text: &str) -> CommandLine {
    match serde_json::from_str(text) {
        Ok(words) => CommandLine::Exec(words),
        Err(_) => CommandLine::Shell(text.to_owned()),
    }
}

/// Returns whether `text` is just the `<<NAME` of `heredoc`.
fn is_only_a_marker(text: &str, heredoc: &Heredoc) -> bool {
    let written = text.strip_prefix("<<-").or(text.strip_prefix("<<"));
    written.is_some_and(|name| name.trim_start().replace(['\'', '"', '\\'], "") == heredoc.name)
}
