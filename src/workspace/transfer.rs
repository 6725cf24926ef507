//! Copying files and folders into and out of a workspace. As with `cp`, a folder that exists receives the copy.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tar::EntryType;

use super::Reach;
use super::command::Chore;
use crate::base::error::bad_input;
use crate::sandbox::Input;
use crate::tree::{self, Times, Unpack};

/// `cp` dates files now, so that make sees them as changed, and leaves those that it overwrites their modes.
const UNPACK: &str = r#"staged=$(mktemp -d -p /.proofbox)
trap 'rm -rf "$staged"' EXIT
tar --extract --touch --no-same-owner --directory "$staged"
if [[ -d $1 || $1 == */ ]]; then target=$1/$3; else target=$1; fi
mkdir -p -- "$(dirname -- "$target")"
cp -RPTf -- "$staged/$2" "$target""#;

/// Which symbolic links are copied out.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Inward,
    /// For files that only the benchmark has written.
    All,
}

/// Status 1 says that a file changed as it was read.
const PACK: &str = r#"path=$(realpath -e -- "$1")
tar --create --hard-dereference --one-file-system --directory "$(dirname -- "$path")" "./$(basename -- "$path")" || [ $? = 1 ]"#;

/// `target` is taken from the checkout, unless it is absolute.
pub fn copy_in(workspace: &impl Reach, source: &Path, target: &Path) -> Result<()> {
    let real = source
        .canonicalize()
        .map_err(|error| bad_input!("{}: {error}", source.display()))?;
    let (folder, name) = real
        .parent()
        .zip(real.file_name())
        .ok_or_else(|| bad_input!("/ cannot be copied in"))?;
    let (target, folder) = (workspace.about().directory.join(target), tree::open_root(folder)?);
    let means_contents = source.as_os_str().as_encoded_bytes().ends_with(b"/.");
    let called = source.file_name().filter(|_| !means_contents).unwrap_or(".".as_ref());
    let (reader, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let packing = scope.spawn(move || {
            let mut out = BufWriter::new(writer);
            tree::pack(folder, Path::new(name), Times::Kept, &mut out).and_then(|()| out.flush())
        });
        let (arguments, input) = (
            &[&target, Path::new(name), Path::new(called)],
            Input::From(reader.as_fd()),
        );
        let unpacked = Chore {
            script: UNPACK,
            arguments,
            input,
            most_output: 1 << 20,
        }
        .on(workspace, &mut io::sink());
        drop(reader);
        match packing.join().expect("packing does not panic") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => unpacked?.map(drop).map_err(|why| anyhow!(why)),
        }
    })
    .with_context(|| format!("cannot copy {} in", source.display()))
}

/// Returns what was left out because it could lead a program on the host astray.
pub fn copy_out(
    workspace: &impl Reach,
    source: &Path,
    target: &Path,
    most_bytes: u64,
    links: Links,
) -> Result<Vec<PathBuf>> {
    let source = workspace.about().directory.join(source);
    let is_folder = target.is_dir() || target.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = std::path::absolute(match source.file_name() {
        Some(name) if is_folder => target.join(name),
        _ => target.to_owned(),
    })?;
    let (folder, name) = target
        .parent()
        .zip(target.file_name())
        .ok_or_else(|| bad_input!("{}: name a file", target.display()))?;
    let copy = || {
        fs_err::create_dir_all(folder)?;
        let (mut packed, mut screened) = (tempfile::tempfile_in(folder)?, tempfile::tempfile_in(folder)?);
        let chore = Chore {
            script: PACK,
            arguments: &[&source],
            input: Input::Nothing,
            most_output: most_bytes,
        };
        chore.on(workspace, &mut packed)?.map_err(|why| anyhow!(why))?;
        packed.rewind()?;
        let left_out = screen(BufReader::new(packed), name, links, &screened)?;
        screened.rewind()?;
        tree::unpack(BufReader::new(screened), tree::open_root(folder)?, &Unpack::default())?;
        anyhow::Ok(left_out)
    };
    copy().with_context(|| format!("cannot copy {} out", source.display()))
}

/// The archive comes from the workspace's own tar, which anyone in there can replace. All of it is put below `name`.
fn screen(archive: impl Read, name: &OsStr, links: Links, out: &File) -> Result<Vec<PathBuf>> {
    let (mut out, mut left_out) = (tar::Builder::new(BufWriter::new(out)), Vec::<PathBuf>::new());
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let below = tree::confined(&path)?.into_iter().skip(1).collect::<Vec<_>>();
        let (path, kind) = (
            PathBuf::from_iter([name].iter().chain(&below)),
            entry.header().entry_type(),
        );
        let mut header = tree::header(kind, entry.header().mode()? | 0o600, entry.size());
        header.set_mtime(entry.header().mtime()?);
        let link = entry.link_name()?.map(|target| target.into_owned());
        match (kind, link) {
            _ if left_out.last().is_some_and(|folder| path.starts_with(folder)) => {}
            // The host's git would run hooks and filters from there.
            _ if path.iter().any(|part| part.eq_ignore_ascii_case(".git")) => left_out.push(path),
            (EntryType::Regular | EntryType::Directory, _) => out.append_data(&mut header, path, &mut entry)?,
            (EntryType::Symlink, Some(target)) if links == Links::All || stays_inside(&target, below.len()) => {
                header.set_size(0);
                out.append_link(&mut header, path, target)?
            }
            _ => left_out.push(path),
        }
    }
    out.into_inner()?.flush()?;
    Ok(left_out)
}

/// For a link `depth` levels below the top. A `..` after a name could step back out of another link.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let ups = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    ups < depth && parts[ups..].iter().all(|part| matches!(part, Component::Normal(_)))
}
