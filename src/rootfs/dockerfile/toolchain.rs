//! A shipped root filesystem as a stage's base.

use std::path::Path;

use anyhow::Result;

use super::build::Build;
use super::destination::Target;
use super::syntax::{Action, CommandLine, Instruction};
use crate::debian::{LockFile, PackageName};
use crate::rootfs::built::Built;
use crate::rootfs::description::{NotBuilt, Rootfs};
use crate::rootfs::steps::Mode;

const APT_PACKAGES: [&str; 2] = ["apt", "ca-certificates"];
/// Downloaded packages would otherwise stay in the step's layer.
const APT_SETTINGS: &str = "DPkg::Post-Invoke { \"rm -f /var/cache/apt/archives/*.deb\"; };\n\
                            Dir::Cache::pkgcache \"\";\n\
                            Dir::Cache::srcpkgcache \"\";\n\
                            Acquire::Languages \"none\";\n";

impl Build<'_> {
    /// Returns the shipped toolchain `name`. None has apt, so it is added for a Dockerfile that calls it.
    pub(super) fn toolchain(&self, name: &str) -> Result<Built> {
        let mut rootfs = Rootfs::load(name, Path::new(""))?;
        let mut instructions = self.dockerfile.stages.iter().flat_map(|stage| &stage.instructions);
        let needs_apt = instructions.any(calls_apt);
        if needs_apt {
            let packages = APT_PACKAGES.map(|name| PackageName::try_from(name.to_owned()).expect("the name is valid"));
            rootfs = rootfs.with_packages(&packages, &LockFile::Shipped(None));
        }
        let mut built = match self.mode {
            Mode::Find => self.builder.find(&rootfs)?.ok_or(NotBuilt)?,
            _ => self.builder.build(&rootfs)?,
        };
        if needs_apt {
            let sources = format!("deb http://deb.debian.org/debian {} main\n", rootfs.suite);
            let layer = self.add_files(&built.layers, &(&sources, APT_SETTINGS), |to| {
                to.add_text("sources.list".as_ref(), &sources, &Target::folder("/etc/apt"))?;
                to.add_text(
                    "10proofbox".as_ref(),
                    APT_SETTINGS,
                    &Target::folder("/etc/apt/apt.conf.d"),
                )
            })?;
            built.layers.push(layer);
        }
        Ok(built)
    }
}

fn calls_apt(instruction: &Instruction) -> bool {
    let has_call = |text: &String| {
        let mut words = text.split(|c: char| c.is_whitespace() || ";&|(\"'".contains(c));
        words.any(|word| ["apt", "apt-get", "/usr/bin/apt-get"].contains(&word))
    };
    match &instruction.action {
        Action::Run(run) => match &run.command {
            CommandLine::Exec(words) => words.iter().any(has_call),
            CommandLine::Shell(text) => has_call(text),
        },
        _ => false,
    }
}
