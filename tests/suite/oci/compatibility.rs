//! Images as careless tools write them, and as release 0.1.0 stored and exported them.

use serde_json::{Value, json};

use super::image::{Image, Layer, MANIFEST, digest};
use super::{import, tree};
use crate::support::Place;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        documents_that_bend_the_specification_are_read,
        an_image_is_stored_and_exported_as_the_last_release_did,
    );
}

/// Replaces the image's manifest with what `edit` makes of it, after a byte-order mark.
fn edit_manifest(image: &mut Image, edit: impl FnOnce(&mut Value)) {
    let mut manifest: Value = serde_json::from_slice(&image.top()).unwrap();
    edit(&mut manifest);
    image.manifest = image.add(MANIFEST, format!("\u{feff}{manifest}").into());
}

fn remove(object: &mut Value, field: &str) {
    object.as_object_mut().unwrap().remove(field).unwrap();
}

fn documents_that_bend_the_specification_are_read() {
    let place = Place::apart(&[]);
    let mut image = Image::configured(&[Layer::base()], |config| {
        remove(config, "os");
        remove(&mut config["rootfs"], "type");
        config["architecture"] = "x86_64".into();
        config["created"] = 0.into();
        config["history"] = json!([null]);
        config["config"] = json!({"Env": null, "Cmd": "sh", "Labels": {"a": null}, "Volumes": ["/a"]});
    });
    edit_manifest(&mut image, |manifest| {
        remove(manifest, "schemaVersion");
        remove(&mut manifest["config"], "mediaType");
        remove(&mut manifest["layers"][0], "mediaType");
    });
    image.manifest["platform"] = json!({"architecture": "amd64"});
    import(&place, &image, "careless");
    assert!(tree(&place, "careless", &[]).starts_with("/show "));

    // Go writes an empty list as null.
    let mut empty = Image::configured(&[], |config| config["rootfs"]["diff_ids"] = Value::Null);
    edit_manifest(&mut empty, |manifest| manifest["layers"] = Value::Null);
    assert_eq!(
        import(&place, &empty, "null"),
        import(&place, &Image::new(&[]), "empty")
    );
}

/// The expected text is what release 0.1.0 gives. If keys or metadata change, users' stores lose their images.
fn an_image_is_stored_and_exported_as_the_last_release_did() {
    let place = Place::apart(&[]);
    let image = Image::configured(&[Layer::of("etc/ etc/a b"), Layer::of(".wh.b c")], |config| {
        config["config"] = json!({"Env": ["A=b"], "WorkingDir": "/work"});
    });
    let imported = import(&place, &image, "own/x:1");
    let keys = place.host("cd ../store; LC_ALL=C ls refs/images/* refs/rootfs/*");
    let metadata = place.host("cat ../store/refs/images/*");
    let exported = place.run(&["rootfs", "export", "own/x:1", "-o", "x.tar"]).expect(0);
    let archive = digest(&std::fs::read(place.path("x.tar")).unwrap());
    assert_eq!(
        format!(
            "image {imported}{keys}{}\nmanifest {}archive {archive}\n",
            metadata.trim(),
            exported.stdout
        ),
        include_str!("stored-by-0.1.0.txt")
    );
}
