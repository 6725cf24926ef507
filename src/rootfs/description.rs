//! What a root filesystem consists of, before anything is locked or built.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::compiler::Compiler;
use super::dockerfile::{Dockerfile, DockerfileRequest};
use super::downloads::Downloads;
use crate::debian::{Locations, LockFile, PackageName, Source};
use crate::oci::Reference;

/// An image, a Dockerfile, or a set of packages by itself or on top of a base.
///
/// It forms a chain with its bases. Each link of the chain is called a level, and has a lock and a layer of its own.
#[derive(Clone)]
pub struct Rootfs {
    pub name: String,
    pub description: String,
    /// The suite of the first source. It is empty on an image, unless a definition names one.
    pub suite: String,
    /// The base's sources, and then this level's.
    pub(super) sources: Vec<Source>,
    /// The packages that this level asks for, sorted.
    pub(super) packages: Vec<String>,
    /// The shell commands that this level runs, once its packages are installed.
    pub(super) commands: Vec<String>,
    pub(super) base: Option<Box<Rootfs>>,
    pub(super) lock_file: LockFile,
    /// The compiler that `gcc` and the other usual names are pointed at, if it is not Debian's default.
    pub(super) linked_compiler: Option<Compiler>,
    pub(super) downloads: Downloads,
    /// Only the lowest level can have this, and then it has no packages.
    pub(super) bottom: Option<Bottom>,
}

#[derive(Clone)]
pub(super) enum Bottom {
    Image(Reference),
    Dockerfile(Arc<Dockerfile>),
}

/// The store lacks a part of a root filesystem that was only to be looked up.
#[derive(Debug, thiserror::Error)]
#[error("it is not built")]
pub(super) struct NotBuilt;

impl Rootfs {
    /// Describes the image that the store has under this name, or else its registry. Nothing is read yet.
    pub fn of_image(reference: &str) -> Result<Self> {
        Reference::parse(reference).map(Self::of_reference)
    }

    pub(super) fn of_reference(name: Reference) -> Self {
        Self::of_bottom(name.to_string(), Bottom::Image(name))
    }

    /// Reads and checks a Dockerfile. No step is run yet.
    pub fn of_dockerfile(request: &DockerfileRequest) -> Result<Self> {
        let dockerfile = Arc::new(Dockerfile::load(request)?);
        Ok(Self::of_bottom(
            request.file.display().to_string(),
            Bottom::Dockerfile(dockerfile),
        ))
    }

    fn of_bottom(name: String, bottom: Bottom) -> Self {
        Self {
            name,
            commands: Vec::new(),
            description: String::new(),
            suite: String::new(),
            sources: Vec::new(),
            packages: Vec::new(),
            base: None,
            lock_file: LockFile::Shipped(None),
            linked_compiler: None,
            downloads: Downloads::default(),
            bottom: Some(bottom),
        }
    }

    /// Adds a level with a recipe's packages, which are locked in `lock_file`.
    pub fn with_packages(self, packages: &[PackageName], lock_file: &LockFile) -> Self {
        if packages.is_empty() {
            return self;
        }
        let packages = sorted_names(packages);
        Self {
            name: format!("{} + {}", self.name, packages.join(", ")),
            description: String::new(),
            suite: self.suite.clone(),
            sources: self.sources.clone(),
            packages,
            linked_compiler: self.linked_compiler,
            downloads: self.downloads.clone(),
            base: Some(Box::new(self)),
            lock_file: lock_file.clone(),
            commands: Vec::new(),
            bottom: None,
        }
    }

    /// Makes `compiler` the default one. If that takes more packages, they are locked in `lock_file`.
    pub fn with_compiler(self, compiler: Option<Compiler>, lock_file: &LockFile) -> Self {
        match compiler {
            Some(compiler) if self.compiler() != Some(compiler) => Self {
                linked_compiler: Some(compiler),
                ..self.with_packages(&compiler.packages(), lock_file)
            },
            _ => self,
        }
    }

    pub fn with_downloads(self, downloads: Downloads) -> Self {
        Self { downloads, ..self }
    }

    pub(super) fn bottom(&self) -> Option<&Bottom> {
        self.bottom.as_ref().or_else(|| self.base.as_ref()?.bottom())
    }

    /// Returns the image at the bottom, if there is one.
    pub fn image(&self) -> Option<&Reference> {
        match self.bottom()? {
            Bottom::Image(name) => Some(name),
            Bottom::Dockerfile(_) => None,
        }
    }

    /// Returns the Dockerfile at the bottom, if there is one.
    pub fn dockerfile(&self) -> Option<&DockerfileRequest> {
        match self.bottom()? {
            Bottom::Image(_) => None,
            Bottom::Dockerfile(dockerfile) => Some(&dockerfile.request),
        }
    }

    /// Returns whether building it runs the user's own steps, which may need a network.
    pub fn has_steps(&self) -> bool {
        self.dockerfile().is_some() || self.levels().iter().any(|level| !level.commands.is_empty())
    }

    /// Returns what `gcc` runs, or `None` if there is no such package or no lock yet to tell its version.
    pub fn compiler(&self) -> Option<Compiler> {
        let in_base = || self.base.as_ref()?.compiler();
        let in_own_lock = || Compiler::among(&self.lock_file.find_in_file(&self.suite, &self.packages)?.packages);
        self.linked_compiler.or_else(in_base).or_else(in_own_lock)
    }

    /// Returns the user's definitions and locks that it is read from.
    pub fn users_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for level in self.levels() {
            if let LockFile::Path(lock) = &level.lock_file {
                files.push(lock.clone());
                // A definition lies beside its lock, and its name need not end in `.toml`.
                files.push(lock.with_file_name(format!("{}.toml", level.name)));
                files.push(lock.with_file_name(&level.name));
            }
        }
        files.retain(|path| path.is_file());
        files
    }

    /// Returns this level and its bases, lowest first.
    pub(super) fn levels(&self) -> Vec<&Self> {
        let mut levels: Vec<&Self> = std::iter::successors(Some(self), |level| level.base.as_deref()).collect();
        levels.reverse();
        levels
    }

    /// Returns the levels that have a lock, lowest first.
    pub(super) fn levels_to_lock(&self) -> Vec<&Self> {
        let mut levels = self.levels();
        levels.retain(|level| level.needs_lock());
        levels
    }

    /// Returns whether this level installs anything. Without an image, even one that asks for nothing may.
    pub(super) fn needs_lock(&self) -> bool {
        let only_runs_commands = !self.commands.is_empty() && self.base.is_some();
        !self.packages.is_empty() || (self.bottom().is_none() && !only_runs_commands)
    }

    /// Returns the archives that may have this level's packages. On an image, Debian's is used without being named.
    pub(super) fn locations(&self) -> Locations {
        let archives = self.sources.iter().rev().filter_map(|source| source.archive.as_ref());
        let mut urls: Vec<String> = archives.map(|archive| archive.url.clone()).collect();
        urls.dedup();
        Locations {
            urls,
            in_debian: self.bottom().is_some() || self.sources.iter().any(Source::is_debian),
        }
    }
}

/// Returns the names of `packages`, sorted and each once.
pub fn sorted_names(packages: &[PackageName]) -> Vec<String> {
    let names: BTreeSet<&str> = packages.iter().map(PackageName::as_str).collect();
    names.into_iter().map(str::to_owned).collect()
}
