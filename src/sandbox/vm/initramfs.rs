//! The guest's first file system: this binary, the libraries that it was loaded with if any, and kernel modules.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;

use super::protocol::MODULES;

pub struct Initramfs {
    pub path: PathBuf,
    /// The guest's `LD_LIBRARY_PATH`.
    pub library_path: String,
}

/// Writes the archive into `scratch`, unless it is there already.
pub fn write(kernel: &Path, scratch: &Path) -> Result<Initramfs> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _lock = ONE_AT_A_TIME.lock().unwrap();
    let libraries = loaded_libraries();
    let folders: BTreeSet<_> = libraries.iter().filter_map(|library| library.parent()).collect();
    let library_path = std::env::join_paths(folders)?.to_string_lossy().into_owned();
    let path = scratch.join("initramfs");
    if !path.exists() {
        crate::base::text::replace_file(&path, &make_archive(kernel, &libraries)?)?;
    }
    Ok(Initramfs { path, library_path })
}

fn make_archive(kernel: &Path, libraries: &[PathBuf]) -> io::Result<Vec<u8>> {
    // Each pair is a file's name in the guest and its path on the host.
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
    Ok(archive)
}

/// Appends one entry of a cpio archive in the `newc` format.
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

/// Returns the loader and libraries of this program, by the paths that it found them at. A static build has none.
fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, found: *mut libc::c_void) -> i32 {
        // SAFETY: the loader passes a valid description with a terminated name.
        let name = unsafe { CStr::from_ptr((*library).dlpi_name) };
        // SAFETY: this is the vector below.
        let found = unsafe { &mut *found.cast::<Vec<PathBuf>>() };
        found.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut found: Vec<PathBuf> = Vec::new();
    // SAFETY: `found` outlives the call, and nothing else uses it meanwhile.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    found.retain(|path| path.is_absolute());
    found
}
