//! A row's own commands for installing its project, run on a root filesystem of ours in place of the benchmark's image.

use std::path::Path;

use anyhow::Result;

use crate::rootfs::{self, LockFile, PackageName, Rootfs};

/// SWE-rebench's base image for C and C++ has these, and our toolchain does not.
const BASE_PACKAGES: [&str; 6] = [
    "ca-certificates",
    "libffi-dev",
    "pkg-config",
    "python3-pip",
    "python3-venv",
    "wget",
];

/// Returns the default toolchain with the packages that `commands` ask apt for. It has no apt, and needs none then.
pub fn toolchain_for(commands: &[String]) -> Result<Rootfs> {
    let in_store = LockFile::Shipped(None);
    let base_packages: Vec<PackageName> = BASE_PACKAGES.into_iter().filter_map(package_name).collect();
    let packages: Vec<PackageName> = commands.iter().flat_map(|command| apt_packages(command)).collect();
    let toolchain = Rootfs::load(rootfs::DEFAULT, Path::new(""))?;
    Ok(toolchain
        .with_packages(&base_packages, &in_store)
        .with_packages(&packages, &in_store))
}

fn package_name(word: &str) -> Option<PackageName> {
    PackageName::try_from(word.to_owned()).ok()
}

fn apt_packages(command: &str) -> Vec<PackageName> {
    let mut packages = Vec::new();
    for simple_command in command.replace("\\\n", " ").split([';', '&', '|', '\n', '(', ')']) {
        let before_redirection = simple_command.split(['>', '<', '#']).next().unwrap_or_default();
        let words = before_redirection
            .split_whitespace()
            .map(|word| word.trim_matches(['"', '\'']));
        let arguments = words.skip_while(|word| !matches!(*word, "apt" | "apt-get"));
        let names = arguments.skip_while(|word| *word != "install").skip(1);
        // The lock chooses the version. A lone digit is the descriptor of a redirection.
        let without_versions = names.filter_map(|word| word.split('=').next());
        packages.extend(without_versions.filter(|name| name.len() > 1).filter_map(package_name));
    }
    packages
}

#[cfg(test)]
mod tests {
    #[test]
    fn packages_are_found_wherever_apt_installs_them() {
        for (command, packages) in [
            (
                "apt-get install -y -qq libhdf5-dev pkg-config",
                "libhdf5-dev pkg-config",
            ),
            (
                "apt-get update && sudo A=b apt -y install g++ 'bc=1.0' 2>&1; make install all",
                "g++ bc",
            ),
            (
                "apt-get install -o Dpkg::Options::=--force-confold \\\n  zip > /dev/null # more",
                "zip",
            ),
            ("pip install apt six", ""),
            ("apt-get update -qq", ""),
        ] {
            let found = super::apt_packages(command);
            let found: Vec<&str> = found.iter().map(|name| name.as_str()).collect();
            assert_eq!(found.join(" "), packages, "{command}");
        }
    }
}
