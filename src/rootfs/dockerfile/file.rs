//! A Dockerfile with its context and arguments, and the stages that its build needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files::Files;
use super::ignore::Ignore;
use super::syntax::{self, Action, Instruction, MountKind, Source, Variables};
use crate::base::error::bad_input;
use crate::base::text::{self, one_line};
use crate::oci::Reference;
use crate::rootfs::proxies;
use crate::rootfs::shipped::shipped_names;
use crate::tree::Node;

const USUAL_NAMES: [&str; 3] = ["Dockerfile", "Containerfile", "dockerfile"];
const MAX_FILE_SIZE: u64 = 1 << 20;
const PLATFORM: [(&str, &str); 4] = [
    ("PLATFORM", "linux/amd64"),
    ("OS", "linux"),
    ("ARCH", "amd64"),
    ("VARIANT", ""),
];

/// What the user asks to be built.
#[derive(Clone, Debug)]
pub struct DockerfileRequest {
    pub file: PathBuf,
    /// The folder that `COPY` reads.
    pub context: PathBuf,
    /// Values for `ARG`. Later ones win.
    pub arguments: Vec<(String, String)>,
    /// The stage to build, if it is not the last.
    pub target: Option<String>,
    /// Whether every step is run again, and replaces its cached result.
    pub no_cache: bool,
}

impl DockerfileRequest {
    /// Asks for the Dockerfile at `path`, or in that folder. Returns `None` if `path` is neither.
    pub fn at(path: &Path) -> Option<Self> {
        let file = if path.is_dir() {
            USUAL_NAMES
                .iter()
                .map(|name| path.join(name))
                .find(|file| file.is_file())?
        } else if path.is_file() && is_dockerfile(path) {
            path.to_owned()
        } else {
            return None;
        };
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty());
        Some(Self {
            context: folder.unwrap_or(Path::new(".")).to_owned(),
            file,
            arguments: Vec::new(),
            target: None,
            no_cache: false,
        })
    }

    pub(super) fn argument(&self, name: &str) -> Option<&String> {
        let (_, value) = self.arguments.iter().rfind(|(own, _)| own == name)?;
        Some(value)
    }
}

/// Tells a Dockerfile from a definition, by its name or else by its first word.
fn is_dockerfile(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if name.ends_with(".toml") {
        return false;
    }
    if name.contains("dockerfile") || name.contains("containerfile") {
        return true;
    }
    let text = read_text(path, File::open(path)).unwrap_or_default();
    let mut lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let first_word = lines.find_map(|line| line.split_whitespace().next());
    first_word.is_some_and(|word| ["FROM", "ARG"].contains(&word.to_ascii_uppercase().as_str()))
}

/// What a `FROM` or a `--from` names.
#[derive(Clone, PartialEq)]
pub(super) enum Origin {
    Scratch,
    Stage(usize),
    Shipped(&'static str),
    Image(Reference),
}

pub(super) struct WrittenStage {
    /// Its `FROM`, and then the others.
    pub instructions: Vec<Instruction>,
    pub name: Option<String>,
}

pub struct Dockerfile {
    pub request: DockerfileRequest,
    pub text: String,
    pub(super) escape: char,
    pub(super) ignore: Ignore,
    /// The values of the `ARG`s before the first `FROM`.
    pub(super) globals: BTreeMap<String, String>,
    pub(super) stages: Vec<WrittenStage>,
    /// The stages to build. The last is the target.
    pub(super) needed: BTreeSet<usize>,
    /// The names of `--build-arg` that no `ARG` has.
    pub(super) unused_arguments: Vec<String>,
}

impl Dockerfile {
    /// Reads a Dockerfile, and checks all that can be known before its first step runs.
    pub fn load(request: &DockerfileRequest) -> Result<Self> {
        let text = read_text(&request.file, File::open(&request.file))?;
        let place = |line: usize| format!("{}:{line}", request.file.display());
        let parsed = syntax::parse(&text)
            .map_err(|mistake| bad_input!("{}: {}", place(mistake.line), one_line(&mistake.message, 300)))?;
        let platform = |side| PLATFORM.map(|(part, value)| (format!("{side}{part}"), value.to_owned()));
        let mut dockerfile = Self {
            request: request.clone(),
            text,
            escape: parsed.escape,
            ignore: read_ignore(request)?,
            globals: ["BUILD", "TARGET"].into_iter().flat_map(platform).collect(),
            stages: Vec::new(),
            needed: BTreeSet::new(),
            unused_arguments: request.arguments.iter().map(|(name, _)| name.clone()).collect(),
        };
        dockerfile.unused_arguments.retain(|name| !proxies::is_variable(name));
        for instruction in parsed.instructions {
            let line = instruction.line;
            dockerfile.add(instruction).with_context(|| place(line))?;
        }
        dockerfile.find_needed_stages()?;
        Ok(dockerfile)
    }

    fn add(&mut self, instruction: Instruction) -> Result<()> {
        if let Action::Arg(arguments) = &instruction.action {
            let is_declared = |name: &String| arguments.iter().any(|(own, _)| own == name);
            self.unused_arguments.retain(|name| !is_declared(name));
        }
        if let Action::From { name, .. } = &instruction.action {
            if name.is_some() && self.stages.iter().any(|stage| stage.name == *name) {
                return Err(bad_input!("an earlier stage has this name; choose another"));
            }
            self.stages.push(WrittenStage {
                instructions: Vec::new(),
                name: name.clone(),
            });
        }
        match (self.stages.last_mut(), &instruction.action) {
            (Some(stage), _) => stage.instructions.push(instruction),
            (None, Action::Arg(arguments)) => {
                for (name, default) in arguments {
                    let value = match self.request.argument(name) {
                        Some(given) => Some(given.clone()),
                        None => default.as_ref().map(|word| self.expand(word)).transpose()?,
                    };
                    self.globals.extend(value.map(|value| (name.clone(), value)));
                    check_variables(&self.globals)?;
                }
            }
            (None, _) => return Err(bad_input!("only ARG may come before the first FROM")),
        }
        Ok(())
    }

    /// Expands a word outside any stage.
    fn expand(&self, word: &str) -> Result<String> {
        let variables = Variables {
            escape: self.escape,
            lookup: &|name| self.globals.get(name).cloned(),
        };
        variables.expand(word).map_err(mistake)
    }

    fn stage_named(&self, name: &str) -> Option<usize> {
        let name = name.to_ascii_lowercase();
        self.stages.iter().position(|stage| stage.name.as_ref() == Some(&name))
    }

    /// Returns what `word` names in stage number `stage`.
    pub(super) fn origin(&self, word: &str, stage: usize) -> Result<Origin> {
        let name = self.expand(word)?;
        if name.is_empty() {
            let word = one_line(word, 100);
            return Err(bad_input!(
                "{word} is empty; it needs an ARG before the first FROM, with a value"
            ));
        }
        // A stage may take the name of the image that it starts from.
        match name
            .parse()
            .ok()
            .or(self.stage_named(&name).filter(|&found| found != stage))
        {
            Some(earlier) if earlier < stage => Ok(Origin::Stage(earlier)),
            Some(_) => Err(bad_input!("the stage {name} must come before the one that uses it")),
            None if name == "scratch" => Ok(Origin::Scratch),
            None => match shipped_names().find(|&shipped| shipped == name) {
                Some(shipped) => Ok(Origin::Shipped(shipped)),
                None => Reference::parse(&name).map(Origin::Image),
            },
        }
    }

    pub(super) fn place(&self, instruction: &Instruction) -> String {
        format!("{}:{}", self.request.file.display(), instruction.line)
    }

    pub(super) fn context(&self) -> Result<Files<'_>> {
        Files::of_context(&self.request.context, &self.ignore)
    }

    fn find_needed_stages(&mut self) -> Result<()> {
        let file = self.request.file.display();
        let Some(last) = self.stages.len().checked_sub(1) else {
            return Err(bad_input!("{file}:1: there is no FROM; begin with one"));
        };
        let target = match &self.request.target {
            None => last,
            Some(name) => self.stage_named(name).ok_or_else(|| {
                let names: Vec<&str> = self.stages.iter().filter_map(|stage| stage.name.as_deref()).collect();
                bad_input!("{file} has no stage {name:?} for --target; its named stages are {names:?}")
            })?,
        };
        let mut needed = BTreeSet::from([target]);
        for stage in (0..=target).rev() {
            if !needed.contains(&stage) {
                continue;
            }
            for instruction in &self.stages[stage].instructions {
                let origins = self
                    .check(instruction, stage)
                    .with_context(|| self.place(instruction))?;
                for origin in origins {
                    if let Origin::Stage(earlier) = origin {
                        needed.insert(earlier);
                    }
                }
            }
        }
        self.needed = needed;
        Ok(())
    }

    /// Checks an instruction of a needed stage, and returns the stages and images that it uses.
    fn check(&self, instruction: &Instruction, stage: usize) -> Result<Vec<Origin>> {
        let mut names = Vec::new();
        match &instruction.action {
            Action::From { image, platform, .. } => {
                if let Some(platform) = platform {
                    check_platform(&self.expand(platform)?)?;
                }
                names.push(image);
            }
            Action::Copy(copy) => match &copy.from {
                Some(from) => names.push(from),
                None => self.check_sources(&copy.sources)?,
            },
            Action::Run(run) => {
                for mount in &run.mounts {
                    if let MountKind::Bind { from: Some(from), .. } = &mount.kind {
                        names.push(from);
                    }
                }
            }
            _ => {}
        }
        names.into_iter().map(|name| self.origin(name, stage)).collect()
    }

    /// Checks that the context has the sources whose names need no variable.
    fn check_sources(&self, sources: &[Source]) -> Result<()> {
        for source in sources {
            if let Source::Path(word) = source
                && !word.contains(['$', ':'])
            {
                self.context()?.select(&self.expand(word)?)?;
            }
        }
        Ok(())
    }
}

fn check_platform(platform: &str) -> Result<()> {
    let platform = platform.to_ascii_lowercase();
    let architecture = platform
        .strip_prefix("linux")
        .unwrap_or(&platform)
        .trim_start_matches('/');
    match architecture.split('/').next() {
        Some("" | "amd64" | "x86_64") => Ok(()),
        _ => Err(bad_input!("it is for {platform:?}, and only linux/amd64 runs here")),
    }
}

/// Refuses more variables, or labels, than the kernel would pass to a program.
pub(super) fn check_variables<'v>(variables: impl IntoIterator<Item = (&'v String, &'v String)>) -> Result<()> {
    let mut bytes = 0;
    for (count, (name, value)) in variables.into_iter().enumerate() {
        bytes += name.len() + value.len();
        if count == 1000 || bytes > 1 << 20 {
            return Err(bad_input!(
                "this makes more than 1,000 values, or 1M of them; put them in a file"
            ));
        }
    }
    Ok(())
}

pub(super) fn mistake(message: String) -> anyhow::Error {
    bad_input!("{}", one_line(&message, 300))
}

/// Reads the ignore file that is named after the Dockerfile, or else the context's.
fn read_ignore(request: &DockerfileRequest) -> Result<Ignore> {
    let mut own_name = request.file.file_name().unwrap_or_default().to_owned();
    own_name.push(".dockerignore");
    let beside = Path::new(".").join(&request.file).with_file_name("");
    let places = [
        (&beside, Path::new(&own_name)),
        (&request.context, Path::new(".containerignore")),
        (&request.context, Path::new(".dockerignore")),
    ];
    for (folder, name) in places {
        let path = folder.join(name);
        if path.symlink_metadata().is_err() {
            continue;
        }
        let node = Node::root(std::slice::from_ref(folder)).and_then(|root| root.resolve(name));
        let Ok(Some(node)) = node.map(|resolved| resolved.node) else {
            return Err(bad_input!(
                "{}: is a link to no file of its folder; copy the file",
                path.display()
            ));
        };
        return Ignore::parse(&path, &read_text(&path, node.open())?);
    }
    Ok(Ignore::default())
}

fn read_text(path: &Path, file: std::io::Result<File>) -> Result<String> {
    let mut bytes = Vec::new();
    file.and_then(|file| text::decoder(file).take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| bad_input!("{}: cannot be read: {error}", path.display()))?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(bad_input!(
            "{}: is over 1M, the limit; is it the right file?",
            path.display()
        ));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
