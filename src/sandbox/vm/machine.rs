//! Finds the host's QEMU, and the kind of machine that it can emulate.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

pub const USUAL_PROGRAM: &str = "qemu-system-x86_64";
/// RHEL and Rocky keep QEMU off the PATH.
const RHEL_PROGRAM: &str = "/usr/libexec/qemu-kvm";

/// A kind of machine.
pub struct Board {
    pub arguments: &'static [&'static str],
    /// The ending of the names of its virtio devices.
    pub bus: &'static str,
}

const MICROVM: Board = Board {
    arguments: &[
        "-M",
        "microvm,acpi=on,rtc=on",
        "-global",
        "virtio-mmio.force-legacy=false",
    ],
    bus: "device",
};
/// An ordinary PC boots more slowly, but RHEL's QEMU has nothing else.
const Q35: Board = Board {
    arguments: &["-M", "q35"],
    bus: "pci",
};

pub fn program() -> &'static str {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_on_path = std::env::split_paths(&path).any(|folder| folder.join(USUAL_PROGRAM).exists());
    if !is_on_path && Path::new(RHEL_PROGRAM).exists() {
        return RHEL_PROGRAM;
    }
    USUAL_PROGRAM
}

pub fn board() -> &'static Board {
    static HAS_MICROVM: LazyLock<bool> = LazyLock::new(|| {
        let listed = output_of(&["-M", "help"]).unwrap_or_default();
        listed.lines().any(|line| line.starts_with("microvm "))
    });
    if *HAS_MICROVM { &MICROVM } else { &Q35 }
}

/// Returns the first line of QEMU's `--version`, if it is installed.
pub fn version() -> Option<String> {
    output_of(&["--version"])?.lines().next().map(str::to_owned)
}

fn output_of(arguments: &[&str]) -> Option<String> {
    let output = Command::new(program()).args(arguments).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}
