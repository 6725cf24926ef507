use super::*;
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
        assert_eq!(std::fs::read(store.unpacked(layer).unwrap().join("file")).unwrap(), b"in a layer");
    }
    assert_eq!(store.blob(Digest::of("a blob"), || panic!("the blob was not found")).unwrap(), b"a blob");
    assert_eq!(store.result(key).unwrap(), b"a result");
}

#[test]
fn only_long_abandoned_staged_files_are_removed() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Some(dir.path().into()), None).unwrap();
    let (old, recent) = (store.stage().unwrap(), store.stage().unwrap());
    old.as_file().set_modified(std::time::SystemTime::now() - 2 * ABANDONED_AFTER).unwrap();
    store.blob(Digest::of("x"), || Ok(b"x".to_vec())).unwrap();
    assert!(!old.path().exists() && recent.path().exists());
}
