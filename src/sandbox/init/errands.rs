//! What a relay does itself in a shared sandbox, so that the root filesystem needs no shell and no tar.
//!
//! A relay sees only the sandbox's files and has no more rights than a command. It must only keep out of /proc, where
//! it would find its own program and memory.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tar::EntryType;

use crate::sandbox::wire::{self, CHUNK, ChunkReader, ChunkWriter, FromInit, ToInit};
use crate::sandbox::{Errand, FileKind, process};
use crate::tree;

/// How often the processes are listed anew, to catch those that were born while the others were signalled.
const MAX_SIGNAL_ROUNDS: usize = 100;

/// Does `errand`, and says on `line` how it went. `list_workload` returns the processes that are not our own.
pub fn run(line: &UnixStream, errand: Errand, list_workload: impl Fn() -> Vec<Pid>) -> io::Result<()> {
    let takes_archive = errand.takes_archive();
    let mut archive = ChunkReader::new(|| match wire::receive(line)? {
        Some((ToInit::Chunk, bytes)) => Ok(bytes),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    });
    let mut out = BufWriter::with_capacity(CHUNK, ChunkWriter(line, FromInit::Chunk));
    let done = match errand {
        Errand::CopyIn { target, name } => copy_in(&mut archive, &target, &name),
        Errand::Extract { folder } => extract(&mut archive, &folder, Style::AsTar),
        Errand::Pack { path, follows } => pack(&path, follows, &mut out),
        Errand::Stat { path, follows } => {
            kind_of(&path, follows).and_then(|kind| out.write_all(&serde_json::to_vec(&kind)?))
        }
        Errand::MakeFolder { path, owner } => make_folder(&path, owner),
        Errand::SignalAll { signal } => signal_all(signal, list_workload),
    };
    if takes_archive {
        // The caller sends all of it before it reads the answer.
        io::copy(&mut archive, &mut io::sink())?;
    }
    out.flush()?;
    wire::send(line, &FromInit::Done(done.map_err(|error| error.to_string())), &[])
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// The archive's top entry gets another name. Files are dated now, so that make sees them as changed. One that
    /// exists is written in place, and keeps its mode.
    AsCp,
    /// Files are replaced, and get the archive's modes and times.
    AsTar,
}

fn copy_in(archive: impl Read, target: &Path, name: &Path) -> io::Result<()> {
    if target.is_dir() || target.as_os_str().as_bytes().ends_with(b"/") {
        extract(archive, &target.join(name), Style::AsCp)
    } else {
        extract(archive, target, Style::AsCp)
    }
}

fn extract(archive: impl Read, top: &Path, style: Style) -> io::Result<()> {
    let place = |name: &Path| -> io::Result<PathBuf> {
        let parts = tree::confined(name)?.into_iter();
        let mut path = PathBuf::from_iter(top.components());
        path.extend(parts.skip(usize::from(style == Style::AsCp)));
        Ok(path)
    };
    let mut new_folders = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = place(&entry.path()?)?;
        let mode = Permissions::from_mode(entry.header().mode()? & 0o1777);
        if let Some(parent) = path.parent() {
            fs_err::create_dir_all(parent)?;
        }
        match (entry.header().entry_type(), entry.link_name()?) {
            (EntryType::Directory, _) if path.is_dir() => {}
            (EntryType::Directory, _) => {
                fs_err::create_dir(&path)?;
                new_folders.push((path, mode));
            }
            (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse, _) => {
                write_file(&path, &mut entry, mode, style).map_err(|error| tree::with_path(&path, error))?;
            }
            (EntryType::Symlink, Some(target)) => {
                let _ = std::fs::remove_file(&path);
                fs_err::os::unix::fs::symlink(target, &path)?;
            }
            (EntryType::Link, Some(original)) => {
                let _ = std::fs::remove_file(&path);
                fs_err::hard_link(place(&original)?, &path)?;
            }
            (EntryType::XGlobalHeader, _) => {}
            _ => return Err(tree::with_path(&path, io::Error::other("is a FIFO or a device"))),
        }
    }
    for (path, mode) in new_folders.into_iter().rev() {
        fs_err::set_permissions(path, mode)?;
    }
    Ok(())
}

fn write_file(path: &Path, entry: &mut tar::Entry<impl Read>, mode: Permissions, style: Style) -> io::Result<()> {
    let path = match style {
        Style::AsCp if path.exists() => resolve(path)?,
        _ => path.to_owned(),
    };
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let in_place = match style {
        Style::AsCp => options.clone().truncate(true).open(&path).ok(),
        Style::AsTar => None,
    };
    let mut file = match in_place {
        Some(file) => file,
        // A program that is running cannot be written, but it can be replaced.
        None => {
            let _ = std::fs::remove_file(&path);
            let file = options.create(true).truncate(true).open(&path)?;
            file.set_permissions(mode)?;
            file
        }
    };
    if io::copy(entry, &mut file)? != entry.size() {
        return Err(io::Error::other("is cut short"));
    }
    if style == Style::AsTar
        && let Some(time) = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?))
    {
        file.set_modified(time)?;
    }
    Ok(())
}

/// Follows the links in `path` by their text. Those in /proc then lead to nothing outside the sandbox.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize().map_err(|error| tree::with_path(path, error))?;
    if real.starts_with("/proc") {
        return Err(tree::with_path(path, io::Error::other("is in /proc; use exec for it")));
    }
    Ok(real)
}

fn pack(path: &Path, follows: bool, out: impl Write) -> io::Result<()> {
    let real = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if !follows && path.is_symlink() => resolve(parent)?.join(name),
        _ => resolve(path)?,
    };
    let name = path.file_name().or(real.file_name()).unwrap_or("root".as_ref());
    tree::pack_live(tree::open_root(Path::new("/"))?, &real, name, out)
}

fn kind_of(path: &Path, follows: bool) -> io::Result<Option<FileKind>> {
    let metadata = if follows {
        path.metadata()
    } else {
        path.symlink_metadata()
    };
    match metadata {
        Ok(metadata) if metadata.is_dir() => Ok(Some(FileKind::Folder)),
        Ok(metadata) if metadata.is_symlink() => Ok(Some(FileKind::Link)),
        Ok(_) => Ok(Some(FileKind::File)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(tree::with_path(path, error)),
    }
}

fn make_folder(path: &Path, owner: u32) -> io::Result<()> {
    if !path.is_dir() {
        fs_err::create_dir_all(path)?;
        // With one uid, every user owns it already.
        let _ = std::os::unix::fs::lchown(path, Some(owner), None);
    }
    Ok(())
}

fn signal_all(number: i32, list_workload: impl Fn() -> Vec<Pid>) -> io::Result<()> {
    let signal = Signal::try_from(number)?;
    let mut signalled = HashSet::new();
    for _ in 0..MAX_SIGNAL_ROUNDS {
        let mut pids = list_workload();
        // A process that is being killed is waited for.
        pids.retain(|&pid| signalled.insert(pid) || signal == Signal::SIGKILL);
        for &pid in &pids {
            process::kill(pid, signal);
        }
        if pids.is_empty() || !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(signalled.len().min(20) as u64));
    }
    Err(io::Error::other("some of its processes do not obey the signal"))
}
