//! The guest's first file system: this binary, the libraries that it was loaded with if any, and kernel modules.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;

use super::guest::MODULES;
use crate::sandbox::sys;

/// Writes it into `scratch` unless it is there. Returns its path, and the search path of its libraries.
pub fn write(kernel: &Path, scratch: &Path) -> Result<(PathBuf, String)> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap();
    let (path, libraries) = (scratch.join("initramfs"), sys::loaded_libraries());
    let folders: BTreeSet<_> = libraries.iter().filter_map(|library| library.parent()).collect();
    let search_path = std::env::join_paths(folders)?.to_string_lossy().into_owned();
    if path.exists() {
        return Ok((path, search_path));
    }
    let mut files = vec![(PathBuf::from("/init"), PathBuf::from("/proc/self/exe"))];
    files.extend(libraries.iter().map(|library| (library.clone(), library.clone())));
    for module in fs_err::read_dir(kernel.join(MODULES))? {
        let module = module?;
        files.push((Path::new("/").join(MODULES).join(module.file_name()), module.path()));
    }
    let mut archive = Vec::new();
    let folders: BTreeSet<&Path> = files.iter().flat_map(|(name, _)| name.ancestors().skip(1)).collect();
    for folder in folders {
        append(&mut archive, &format!(".{}", folder.display()), libc::S_IFDIR, &[])?;
    }
    for (name, source) in &files {
        append(
            &mut archive,
            &format!(".{}", name.display()),
            libc::S_IFREG,
            &fs_err::read(source)?,
        )?;
    }
    append(&mut archive, "TRAILER!!!", 0, &[])?;
    crate::base::text::replace_file(&path, &archive)?;
    Ok((path, search_path))
}

/// One entry of a cpio archive in the `newc` format.
fn append(archive: &mut Vec<u8>, name: &str, kind: u32, content: &[u8]) -> io::Result<()> {
    archive.extend(b"070701");
    // Inode, mode, user, group, links, time, size, two devices as major and minor, the name's length, a checksum.
    for field in [
        0,
        kind as usize | 0o755,
        0,
        0,
        1,
        0,
        content.len(),
        0,
        0,
        0,
        0,
        name.len() + 1,
        0,
    ] {
        write!(archive, "{field:08x}")?;
    }
    for part in [format!("{name}\0").as_bytes(), content] {
        archive.extend(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
    Ok(())
}
