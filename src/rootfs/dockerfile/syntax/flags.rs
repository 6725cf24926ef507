//! The flags at the start of an instruction, and the mounts that those of `RUN` describe.

use super::words;

/// The flags that have not been taken yet, each as its name and value.
pub struct Flags<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Flags<'a> {
    /// Splits `text` into its flags and what follows them.
    pub fn split(mut text: &'a str, escape: char) -> (Self, &'a str) {
        let mut flags = Vec::new();
        for word in words::split(text, escape) {
            let Some(flag) = word.strip_prefix("--") else { break };
            text = text[word.len()..].trim_start();
            if flag.is_empty() {
                break;
            }
            flags.push(flag.split_once('=').unwrap_or((flag, "")));
        }
        (Self(flags), text)
    }

    pub fn take_all(&mut self, name: &str) -> Vec<&'a str> {
        let taken = self.0.extract_if(.., |(own, _)| *own == name);
        taken.map(|(_, value)| value).collect()
    }

    /// Takes a flag that needs a value, and may be given once.
    pub fn take(&mut self, name: &str) -> Result<Option<String>, String> {
        match self.take_all(name)[..] {
            [] => Ok(None),
            [""] => Err(format!("--{name} needs a value; write it --{name}=VALUE")),
            [value] => Ok(Some(value.to_owned())),
            _ => Err(format!("--{name} is given twice")),
        }
    }

    /// Refuses any flag that is left.
    pub fn finish(self, keyword: &str) -> Result<(), String> {
        match self.0.first() {
            Some((name, _)) => Err(format!("{keyword} --{name} is not supported; do without it")),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunNetwork {
    Default,
    None,
    Host,
}

impl RunNetwork {
    pub fn parse(value: Option<&str>) -> Result<Self, String> {
        match value {
            None | Some("default") => Ok(Self::Default),
            Some("none") => Ok(Self::None),
            Some("host") => Ok(Self::Host),
            Some(other) => Err(format!("--network={other} should be default, none or host")),
        }
    }
}

#[derive(Debug)]
pub struct Mount {
    pub kind: MountKind,
    pub target: String,
}

#[derive(Debug)]
pub enum MountKind {
    Bind {
        /// A stage or an image. Without one, the source is in the build context.
        from: Option<String>,
        source: String,
        is_writable: bool,
    },
    Cache {
        id: Option<String>,
    },
    Tmpfs,
}

impl Mount {
    /// Parses the value of `--mount`. Returns `None` for a secret or an SSH agent that the step can do without.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        let mut kind = "bind";
        let mut target = None;
        let mut from = None;
        let mut source = ".";
        let mut id = None;
        let mut is_writable = false;
        let mut is_required = false;
        for field in text.trim_matches(['"', '\'']).split(',') {
            let (key, value) = field.split_once('=').unwrap_or((field, "true"));
            let value = value.trim_matches(['"', '\'']);
            match key.to_ascii_lowercase().as_str() {
                "type" => kind = value,
                "target" | "dst" | "destination" => target = Some(value.to_owned()),
                "source" | "src" => source = value,
                "from" => from = Some(value.to_owned()),
                "id" => id = Some(value.to_owned()),
                "rw" | "readwrite" => is_writable = value == "true",
                "ro" | "readonly" => is_writable = value == "false",
                "required" => is_required = value == "true",
                // One uid owns every file, and each step has its own copy of a cache.
                "sharing" | "mode" | "uid" | "gid" | "size" | "env" | "z" => {}
                _ => return Err(format!("--mount has no option {key}")),
            }
        }
        let kind = match kind.to_ascii_lowercase().as_str() {
            "bind" => MountKind::Bind {
                from,
                source: source.to_owned(),
                is_writable,
            },
            "cache" if from.is_some() => return Err("a cache cannot start `from` a stage; use type=bind,rw".into()),
            "cache" => MountKind::Cache { id },
            "tmpfs" => MountKind::Tmpfs,
            "secret" | "ssh" if !is_required => return Ok(None),
            "secret" | "ssh" => return Err("a build gets no secret and no SSH agent; COPY what it needs".into()),
            _ => return Err(format!("--mount=type={kind} should be bind, cache or tmpfs")),
        };
        let target = target.ok_or("--mount needs a target=PATH")?;
        Ok(Some(Self { kind, target }))
    }
}
