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
    let (old, recent) = (store.stage().unwrap(), store.stage().unwrap());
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
    (0..merge::MANY_PACKS).for_each(|number| add(&open(), number));
    let (reader, writer) = (open(), open());
    assert!(has(&reader, 0));
    writer.with_upkeep(None, || add(&writer, 1000));
    add(&writer, 1001);
    // The merged one, and the one that is still written to.
    assert_eq!(entries(&dir.path().join(RESULTS)).len(), 2);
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
