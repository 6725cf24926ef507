use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use tar::Builder;

use super::*;
use crate::tree::entry::header;
use crate::tree::{self, Unpack};

/// A kind, a path and a link's target.
type Step = (u8, String, String);

fn archive(steps: &[Step]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for (kind, path, target) in steps {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let mut file = |path: &str, text: &str| {
            tar.append_data(
                &mut header(EntryType::Regular, 0o644, text.len() as u64),
                path,
                text.as_bytes(),
            )
        };
        match kind {
            0 | 1 => file(path, target),
            2 => file(&format!("{folder}/.wh.{name}"), ""),
            3 => file(&format!("{path}/.wh..wh..opq"), ""),
            4 => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target),
            5 => tar.append_link(&mut header(EntryType::Link, 0o644, 0), path, target),
            6 => tar.append_data(&mut header(EntryType::Fifo, 0o644, 0), path, io::empty()),
            _ => tar.append_data(&mut header(EntryType::Directory, 0o750, 0), path, io::empty()),
        }
        .unwrap();
    }
    tar.into_inner().unwrap()
}

fn new_stack() -> Stack {
    Stack::new(tempfile::tempfile().unwrap())
}

fn finish(stack: &mut Stack, below: &[Vec<u8>]) -> Vec<u8> {
    let mut layer = Vec::new();
    stack
        .finish_layer(&|at, read| read(&mut &below[at][..]), &mut layer)
        .unwrap();
    layer
}

/// Returns a line for each path that a sandbox without an overlay would see.
fn stacked(layers: &[Vec<u8>]) -> Vec<String> {
    let merged = tempfile::tempdir().unwrap();
    for layer in layers {
        let own = tempfile::tempdir().unwrap();
        tree::unpack(
            &layer[..],
            tree::open_root(own.path()).unwrap(),
            &Unpack {
                whiteouts: true,
                ..Unpack::default()
            },
        )
        .unwrap();
        tree::copy_layer(own.path(), merged.path(), None, &[]).unwrap();
    }
    let mut lines = Vec::new();
    let mut folders = vec![merged.path().to_owned()];
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let text = metadata.is_file().then(|| std::fs::read(&path).unwrap());
            let name = path.strip_prefix(merged.path()).unwrap();
            lines.push(format!(
                "{name:?} {:o} {text:?} {:?}",
                metadata.mode(),
                path.read_link().ok()
            ));
            if metadata.is_dir() {
                folders.push(path);
            }
        }
    }
    lines.sort();
    lines
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
    #[test]
    fn layers_stack_to_the_tree_that_their_merger_gives(
        layers in prop::collection::vec(prop::collection::vec((0..9u8, "[abc](/[ab]){0,2}", "/?[abc](/[ab])?"), 1..5), 2..5),
    ) {
        let mut apart = new_stack();
        let mut together = new_stack();
        let mut stored: Vec<Vec<u8>> = Vec::new();
        for layer in layers.iter().map(|steps| archive(steps)) {
            // This one stands for a later process, which has only the stored layers to go by.
            let mut recalled = new_stack();
            for layer in &stored {
                recalled.recall(&layer[..]).unwrap();
            }
            let is_played = recalled.play(&layer[..], Allowance::ANY).is_ok();
            if is_played {
                apart.play(&layer[..], Allowance::ANY).unwrap();
                together.play(&layer[..], Allowance::ANY).unwrap();
                let made = finish(&mut apart, &stored);
                prop_assert!(made == finish(&mut recalled, &stored));
                stored.push(made);
            }
        }
        prop_assert_eq!(stacked(&stored), stacked(&[finish(&mut together, &[])]));
    }

    #[test]
    fn a_file_that_is_cut_short_is_never_taken_for_whole(length in 1..1512usize) {
        let whole = archive(&[(0, "a".into(), "x".repeat(1000))]);
        prop_assert!(new_stack().play(&whole[..length], Allowance::ANY).is_err());
        prop_assert!(!new_stack().play(&whole[..1512], Allowance::ANY).unwrap());
        prop_assert!(new_stack().play(&whole[..], Allowance::ANY).unwrap());
    }
}
