use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::Mode;
use tar::EntryType::{self, Directory, Fifo, Link, Regular, Symlink};

use super::*;
use crate::base::digest::Digest;

/// Writes names straight into the headers, since the tar crate will not build hostile ones.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let content = if kind == Regular { text } else { "" };
        let mut header = header(kind, 0, content.len() as u64);
        header.set_mode(0o6755);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if kind != Regular {
            header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
        }
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn packed(dir: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(open_root(dir).unwrap(), Path::new(""), Times::Fixed, &mut bytes).unwrap();
    bytes
}

fn unpacked(bytes: &[u8]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    unpack(
        bytes,
        open_root(dir.path()).unwrap(),
        &Unpack {
            whiteouts: true,
            ..Unpack::default()
        },
    )
    .unwrap();
    dir
}

#[test]
fn no_trick_writes_outside() {
    let top = tempfile::tempdir().unwrap();
    let outside = top.path().join("outside");
    let victim = outside.join("victim");
    std::fs::create_dir(&outside).unwrap();
    std::fs::write(&victim, "safe").unwrap();
    let outside_name = outside.to_str().unwrap();
    let victim_name = victim.to_str().unwrap();
    let before = packed(&outside);
    let mode_before = outside.metadata().unwrap().mode();
    let cases: [(&[_], bool); 13] = [
        (&[(Regular, "../outside/victim", "x")], false),
        (&[(Regular, "a/../../outside/new", "x")], false),
        (&[(Symlink, "a", outside_name), (Regular, "a/victim", "x")], false),
        (&[(Symlink, "a", "../outside"), (Directory, "a/new", "")], false),
        (&[(Link, "a", "../outside/victim")], false),
        (&[(Link, "a", victim_name)], false),
        (&[(Symlink, "a", outside_name), (Link, "b", "a/victim")], false),
        (
            &[
                (Directory, "a", ""),
                (Symlink, "a", outside_name),
                (Regular, "a/victim", "x"),
            ],
            false,
        ),
        (&[(Regular, ".wh...", "")], false),
        (&[(Fifo, "a", "")], false),
        (&[(Regular, victim_name, "x")], true),
        (
            &[
                (Symlink, "a", victim_name),
                (Link, "b", "a"),
                (Regular, "a", "x"),
                (Regular, "b", "x"),
            ],
            true,
        ),
        (
            &[
                (Symlink, "a", outside_name),
                (Directory, "a", ""),
                (Regular, "a/victim", "x"),
            ],
            true,
        ),
    ];
    for (entries, harmless) in cases {
        let root = tempfile::tempdir_in(top.path()).unwrap();
        let options = Unpack {
            whiteouts: true,
            ..Unpack::default()
        };
        let result = unpack(&archive(entries)[..], open_root(root.path()).unwrap(), &options);
        assert_eq!(result.is_ok(), harmless, "{entries:?}: {result:?}");
        assert_eq!(packed(&outside), before, "{entries:?}");
        assert_eq!(
            (victim.metadata().unwrap().nlink(), outside.metadata().unwrap().mode()),
            (1, mode_before)
        );
    }
}

#[test]
fn set_id_bits_and_oversized_or_cut_archives_are_refused() {
    let bytes = archive(&[(Regular, "a", &"x".repeat(2000))]);
    let dir = unpacked(&bytes);
    assert_eq!(dir.path().join("a").metadata().unwrap().mode() & 0o7777, 0o755);
    let root = open_root(dir.path()).unwrap();
    assert!(
        unpack(
            &bytes[..],
            &root,
            &Unpack {
                most_bytes: 1999,
                ..Unpack::default()
            }
        )
        .is_err()
    );
    assert!(unpack(&bytes[..1500], &root, &Unpack::default()).is_err());
}

/// Stored layers are named by these bytes, so a change here would rename every root filesystem.
#[test]
fn packing_is_stable() {
    let dir = unpacked(&archive(&[
        (Directory, "d", ""),
        (Regular, "d/b", "bee"),
        (Link, "a", "d/b"),
        (Symlink, "s", "d"),
    ]));
    std::fs::write(dir.path().join("n".repeat(150)), "long").unwrap();
    std::fs::set_permissions(dir.path().join("n".repeat(150)), PermissionsExt::from_mode(0o600)).unwrap();
    assert_eq!(
        Digest::of(packed(dir.path())).hex(),
        "c4bf85a04956f3830848a09c97639e92402344aaaaa5b9b9547076be42702c86"
    );
}

#[test]
fn a_subtracted_layer_copied_over_its_base_gives_the_whole() {
    let common = [
        (Directory, "same", ""),
        (Regular, "same/big", "unchanged"),
        (Directory, "d", ""),
    ];
    let old = [
        (Regular, "d/edit", "old"),
        (Regular, "d/gone", "x"),
        (Symlink, "turns", "same"),
        (Directory, "dir", ""),
    ];
    let new = [
        (Regular, "d/edit", "new"),
        (Directory, "turns", ""),
        (Regular, "turns/big", "unchanged"),
        (Regular, "dir", ""),
    ];
    let lower = unpacked(&archive(&[&common[..], &old].concat()));
    let whole = unpacked(&archive(&[&common[..], &new].concat()));
    let mut delta = Vec::new();
    subtract(&packed(whole.path())[..], lower.path(), &mut delta).unwrap();
    let upper = unpacked(&delta);
    assert!(!upper.path().join("same").exists());
    let merged = tempfile::tempdir().unwrap();
    for layer in [&lower, &upper] {
        copy_layer(layer.path(), merged.path(), None, &[]).unwrap();
    }
    assert_eq!(packed(merged.path()), packed(whole.path()));
}

#[test]
fn removal_copes_with_depth_modes_and_links() {
    let top = tempfile::tempdir().unwrap();
    let tree = top.path().join("tree");
    let kept = top.path().join("kept");
    std::fs::create_dir(&tree).unwrap();
    std::fs::create_dir(&kept).unwrap();
    std::fs::write(kept.join("file"), "").unwrap();
    symlink(&kept, tree.join("link")).unwrap();
    let mut dir = open_root(&tree).unwrap();
    for _ in 0..5000 {
        let child = descend(&dir, &[OsStr::new("hoisted-1")], true, None).unwrap();
        rustix::fs::fchmod(&dir, Mode::empty()).unwrap();
        dir = child;
    }
    remove(&tree).unwrap();
    assert!(!tree.exists() && kept.join("file").exists());
}
