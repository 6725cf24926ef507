use std::path::Path;

use super::files::{self, ABANDONED_AFTER};
use super::layout::RESULTS;
use super::{Kind, Store, merge};
use crate::base::digest::Digest;
use crate::tree;

/// The fixture was written by the first release of this format, and is never regenerated.
#[test]
fn a_store_of_format_1_opens_whole() {
    let dir = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store-format-1");
    tree::copy_layer(&fixture, &dir.path().join("store"), None, &[]).unwrap();
    let store = Store::open(Some(dir.path().join("store")), Some(dir.path().join("scratch"))).unwrap();
    let key = Digest::of("key");
    for kind in [Kind::Rootfs, Kind::Sources, Kind::Build] {
        let layer = store.layer(kind, key, |_| panic!("the layer was not found")).unwrap();
        assert_eq!(
            std::fs::read(store.unpacked(layer).unwrap().join("file")).unwrap(),
            b"in a layer"
        );
    }
    assert_eq!(
        store
            .blob(Digest::of("a blob"), || panic!("the blob was not found"))
            .unwrap(),
        b"a blob"
    );
    assert_eq!(store.result(key).unwrap(), b"a result");
}

#[test]
fn only_long_abandoned_staged_files_are_removed() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Some(dir.path().into()), None).unwrap();
    let old = store.stage().unwrap();
    let recent = store.stage().unwrap();
    old.as_file()
        .set_modified(std::time::SystemTime::now() - 2 * ABANDONED_AFTER)
        .unwrap();
    store.blob(Digest::of("x"), || Ok(b"x".to_vec())).unwrap();
    assert!(!old.path().exists() && recent.path().exists());
}

#[test]
fn a_reader_loses_no_result_while_many_packs_are_merged() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Store::open(Some(dir.path().into()), None).unwrap();
    let add = |store: &Store, number: usize| {
        store
            .add_result(Digest::of_json(&number), &number.to_be_bytes())
            .unwrap()
    };
    let has =
        |store: &Store, number: usize| store.result(Digest::of_json(&number)) == Some(number.to_be_bytes().into());
    for number in 0..merge::MANY_PACKS {
        add(&open(), number);
    }
    let reader = open();
    let writer = open();
    assert!(has(&reader, 0));
    writer.with_upkeep(None, || add(&writer, 1000));
    add(&writer, 1001);
    // One pack is the merged one, and the other is still written to.
    assert_eq!(files::list_or_empty(&dir.path().join(RESULTS)).len(), 2);
    assert!(
        (0..merge::MANY_PACKS)
            .chain([1000, 1001])
            .all(|number| has(&reader, number) && has(&writer, number))
    );
}

#[test]
fn a_writer_goes_on_when_its_pack_is_taken() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Some(dir.path().into()), None).unwrap();
    store.add_result(Digest::of("before"), b"lost").unwrap();
    tree::remove(&dir.path().join(RESULTS)).unwrap();
    store.add_result(Digest::of("after"), b"kept").unwrap();
    assert_eq!(
        [store.result(Digest::of("before")), store.result(Digest::of("after"))],
        [None, Some(b"kept".to_vec())]
    );
}

#[test]
fn an_unpacked_layer_is_replaced_only_if_its_contents_differ() {
    use std::os::unix::fs::MetadataExt;

    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Some(dir.path().join("store")), Some(dir.path().join("scratch"))).unwrap();
    let make = |out: &mut dyn std::io::Write| Ok(tree::one_file(out, "file", b"right")?);
    let layer = store.layer(Kind::Build, Digest::of("key"), make).unwrap();
    let folder = store.unpacked(layer).unwrap();
    let cases = [
        (":", false),
        ("ln file ../link; rm ../link", false),
        ("cp -p file ../copy; mv ../copy file", false),
        ("rm -r ../contents ../verified", false),
        ("printf wrong > file; touch -d @1577836800 file", true),
        ("touch file", true),
        ("chmod -x file", true),
        ("mv file other", true),
        ("mkdir extra", true),
        ("rm file; ln -s right file", true),
    ];
    for (change, is_damage) in cases {
        let inode_before = folder.metadata().unwrap().ino();
        // On older kernels, change times advance only with the timer's tick.
        let script = format!("sleep 0.02; {change}");
        let mut shell = std::process::Command::new("sh");
        assert!(
            shell
                .args(["-ec", &script])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        store.recount(layer).unwrap();
        assert_eq!(folder.metadata().unwrap().ino() != inode_before, is_damage, "{change}");
        assert_eq!(std::fs::read(folder.join("file")).unwrap(), b"right", "{change}");
    }
}
