//! Container images in and out, and root filesystems from other archives than Debian's.

mod archives;
mod compatibility;
mod grading;
mod image;
pub mod peers;
mod registry;

use image::{Image, Layer, digest, gzip, intricate};
use serde_json::json;
use tar::EntryType;

use crate::support::{Place, Ran, has_qemu, slow};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        an_image_gives_its_variables_and_folder_and_both_are_in_its_digest,
        hundreds_of_layers_run,
        a_bad_image_is_refused_and_leaves_the_store_whole,
        an_image_from_a_file_is_kept_until_it_is_removed,
        an_export_is_reproducible_and_imports_to_the_same_digest,
    );
    tests!(suite, has_qemu(); the_vm_sees_the_same_tree);
    archives::register(suite);
    compatibility::register(suite);
    grading::register(suite);
    peers::register(suite);
    registry::register(suite);
}

/// Imports `image` under `name`, and returns the printed digest.
fn import(place: &Place, image: &Image, name: &str) -> String {
    place.host("rm -rf layout");
    image.write(place, "layout");
    place
        .run(&["rootfs", "import", "oci:layout", "--name", name])
        .expect(0)
        .stdout
}

/// Lists the files that a sandbox of `rootfs` sees.
fn tree(place: &Place, rootfs: &str, flags: &[&str]) -> String {
    let mut arguments = vec!["run", "--no-checkout", "--rootfs", rootfs];
    arguments.extend(flags);
    arguments.extend(["--", "/show", "/"]);
    place.run(&arguments).expect(0).stdout
}

/// Counts the entries in a folder of the store.
fn count(place: &Place, folder: &str) -> usize {
    std::fs::read_dir(place.store.join(folder)).map_or(0, Iterator::count)
}

fn an_image_gives_its_variables_and_folder_and_both_are_in_its_digest() {
    let place = Place::apart(&[]);
    let with = |settings| Image::configured(&[Layer::base().with("etc/")], |config| config["config"] = settings);
    let first = import(
        &place,
        &with(json!({"Env": ["PATH=/", "A=b=c", "B=image"], "WorkingDir": "/not/there"})),
        "Own/x",
    );
    let run = [
        "run",
        "--no-checkout",
        "--rootfs",
        "docker.io/own/x:latest",
        "-e",
        "B=flag",
        "--",
        "show",
    ];
    let mut said = Vec::from_iter(place.run(&run).expect(0).stdout.lines().map(str::to_owned));
    said.sort();
    assert_eq!(said, ["A=b=c", "B=flag", "HOME=/root", "PATH=/", "in /not/there"]);
    // Docker provides this file, and tests look `localhost` up.
    assert!(tree(&place, "own/x", &[]).contains("/etc/hosts 100644"));
    let layers = count(&place, "layers");
    let second = import(
        &place,
        &with(json!({"Env": ["A=other"], "WorkingDir": "/not/there"})),
        "own/x",
    );
    assert_ne!(first, second);
    assert_eq!(place.run(&["rootfs", "build", "own/x", "--offline"]).stdout, second);
    assert_eq!(count(&place, "layers"), layers);
    place
        .run(&["run", "--rootfs", "own/y", "--", "show"])
        .expect(2)
        .saying("there is no root filesystem");
    place
        .run(&["rootfs", "import", "layout", "--name", "bookworm-gcc12"])
        .expect(2)
        .saying("is a shipped");
    place.run(&["rootfs", "import", "layout"]).expect(2).saying("--name");
    place
        .run(&["rootfs", "import", "oci:layout:v2", "--name", "a"])
        .expect(2)
        .saying("no image v2, only: v1");
}

/// Returns an image with 600 layers. One occurs twice, which an overlay would refuse.
fn deep() -> Image {
    let repeated = [
        Layer::base(),
        Layer::of("again"),
        Layer::of(".wh.again"),
        Layer::of("again"),
    ];
    let numbered = (1..600).map(|number| Layer::of(&format!("f{number} .wh.f{}", number - 1)));
    Image::new(&Vec::from_iter(repeated.into_iter().chain(numbered)))
}

fn hundreds_of_layers_run() {
    let place = Place::apart(&[]);
    import(&place, &deep(), "deep");
    let listed = tree(&place, "deep", &["--result", "result.json"]);
    assert_eq!(
        Vec::from_iter(listed.lines().filter_map(|line| line.split(' ').next())),
        ["/again", "/f599", "/show"]
    );
    // The deep image must not fall back to a copy on a host where a small image needs none.
    import(&place, &Image::new(&[Layer::base()]), "flat");
    tree(&place, "flat", &["--result", "flat.json"]);
    assert_eq!(
        place.json("result.json")["isolation"]["filesystem"],
        place.json("flat.json")["isolation"]["filesystem"]
    );
}

fn the_vm_sees_the_same_tree() {
    let place = Place::new();
    let name = format!("vm-{}", std::process::id());
    for image in [intricate(), deep()].iter().take(if slow().is_ok() { 2 } else { 1 }) {
        import(&place, image, &name);
        assert_eq!(tree(&place, &name, &["--backend", "vm"]), tree(&place, &name, &[]));
    }
    place.run(&["rootfs", "remove", &name]).expect(0);
}

fn a_bad_image_is_refused_and_leaves_the_store_whole() {
    let place = Place::apart(&[]);
    let good = import(&place, &Image::new(&[Layer::base()]), "x");
    let on_base = |words| Image::new(&[Layer::base(), Layer::of(words)]);
    let altered = |alter: fn(&mut Vec<u8>)| {
        let mut image = on_base("file");
        alter(image.blobs.get_mut(&image.layers[1]).unwrap());
        image
    };
    let of_blob = |blob: Vec<u8>| Image::packed(vec![(digest(b"another"), blob)], |_| ());
    let huge = |kind| [Layer::header(kind, "zeros", 0o644, "", 8 << 30), vec![0; 2 << 20]].concat();
    // Frames follow one another, so 4G of zeros after the archive's end take no time to write.
    let padded = [
        zstd::encode_all(&Layer::of("a").tar()[..], 1).unwrap(),
        zstd::encode_all(&vec![0; 16 << 20][..], 1).unwrap().repeat(256),
    ];
    let cases = [
        (altered(|blob| blob.truncate(50)), "is truncated: it has 50 of"),
        (altered(|blob| blob[4] ^= 1), "has the wrong digest: its content is"),
        (
            of_blob(gzip(&Layer::of("a").tar())),
            "has the wrong digest: it unpacks to",
        ),
        (of_blob(gzip(&Layer::base().tar()[..9000])), "show is cut short"),
        (of_blob(gzip(&huge(EntryType::Regular))), "decompression bomb"),
        (of_blob(gzip(&huge(EntryType::GNULongName))), "take more than 1M"),
        (on_base("../escaped"), "layer 2 of 2: ../escaped leads out"),
        (
            on_base("up->../../.. up/escaped"),
            "leads out of the root through a link",
        ),
        (on_base("a=../../etc/passwd"), "leads out of the root"),
        (on_base("etc->/etc a=etc/passwd"), "loop of links"),
        (on_base("a=/etc/passwd"), "the image does not hold"),
        (on_base("a/.wh..."), "a whiteout of no file"),
        (on_base("show/a"), "which is not a directory"),
        (
            Image::configured(&[], |config| config["architecture"] = "arm64".into()),
            "it is for linux/arm64",
        ),
    ];
    let refuse = |image: &Image, limit, why| {
        place.host("rm -rf layout");
        image.write(&place, "layout");
        let mut command = place.command(&["rootfs", "import", "oci:layout", "--name", "x"]);
        Ran::of(command.env("PROOFBOX_LAYER_LIMIT", limit))
            .expect(2)
            .saying("cannot import layout")
            .saying(why);
    };
    for (image, why) in &cases {
        refuse(image, "", why);
    }
    refuse(&of_blob(padded.concat()), "20M", "expands to more than 20M");
    place.write("cut.tar", &Layer::of("a b").tar()[..1024]);
    place
        .run(&["rootfs", "import", "cut.tar", "--name", "x"])
        .expect(2)
        .saying("truncated");
    place.write("text", "not an archive\n".repeat(99));
    place
        .run(&["rootfs", "import", "text", "--name", "x"])
        .expect(2)
        .saying("not a whole tar archive");
    assert_eq!(count(&place, "layers"), 2);
    assert_eq!(count(&place, "staging"), 0);
    place.run(&["store", "verify"]).expect(0);
    assert_eq!(place.run(&["rootfs", "verify", "x"]).expect(0).stdout, good);

    // An absolute link starts from the image's root, as it does for Docker.
    import(
        &place,
        &Image::new(&[Layer::base().with("out->/var/.."), Layer::of("out/inside")]),
        "x",
    );
    assert!(tree(&place, "x", &[]).contains("/inside 100644"));
}

fn an_image_from_a_file_is_kept_until_it_is_removed() {
    let place = Place::apart(&[]);
    let [first, _] = ["a", "b"].map(|name| import(&place, &Image::new(&[Layer::base(), Layer::of(name)]), name));
    let collect = || drop(place.run(&["store", "gc", "--all", "--grace", "0"]).expect(0));
    collect();
    assert_eq!(count(&place, "layers"), 3);
    let usage: serde_json::Value = serde_json::from_str(&place.run(&["store", "du", "--json"]).stdout).unwrap();
    let images = &usage["store"]["parts"]["images"];
    assert_eq!(images["files"], 3);
    assert_eq!(images["bytes_fetched"], images["bytes"]);
    place.run(&["rootfs", "list"]).expect(0).saying(first.trim());
    place.run(&["rootfs", "remove", "b"]).expect(0);
    collect();
    assert_eq!(count(&place, "layers"), 2);
    assert!(tree(&place, "a", &[]).starts_with("/a "));

    place.host("rm -rf ../scratch; for layer in ../store/layers/*; do truncate -s -9 $layer; done");
    place.run(&["store", "verify"]).expect(1).saying("2 damaged");
    place
        .run(&["run", "--offline", "--rootfs", "a", "--", "/show"])
        .expect(125)
        .saying("import it again");
    assert_eq!(
        import(&place, &Image::new(&[Layer::base(), Layer::of("a")]), "a"),
        first
    );
    place.run(&["rootfs", "verify", "a"]).expect(0);
    place
        .run(&["store", "gc", "--all", "--grace", "0", "--fetched"])
        .expect(0);
    assert_eq!(count(&place, "layers") + count(&place, "refs/images"), 0);
}

fn an_export_is_reproducible_and_imports_to_the_same_digest() {
    let place = Place::apart(&[]);
    let mut other = Place::apart(&[]);
    other.wrapper = ["sh", "-c", "umask 077; TZ=Asia/Kathmandu exec \"$@\"", "sh"]
        .map(String::from)
        .into();
    let imported = import(&place, &intricate(), "own/x");
    let exported = place
        .run(&["rootfs", "export", "own/x", "-o", "x.tar"])
        .expect(0)
        .stdout;
    let file = place.path("x.tar").display().to_string();
    for source in [format!("oci-archive:{file}:own/x"), format!("docker-archive:{file}")] {
        assert_eq!(
            other
                .run(&["rootfs", "import", &source, "--name", "own/x"])
                .expect(0)
                .stdout,
            imported
        );
    }
    assert_eq!(
        other
            .run(&["rootfs", "export", "own/x", "--out-file", "x.tar"])
            .expect(0)
            .stdout,
        exported
    );
    assert!(std::fs::read(file).unwrap() == std::fs::read(other.path("x.tar")).unwrap());
    place
        .run(&["rootfs", "export", "own/x", "-o", "none/x.tar"])
        .expect(2)
        .saying("choose another place");
    place
        .run(&["rootfs", "export", "own/y", "-o", "x.tar"])
        .expect(2)
        .saying("there is no root filesystem");
}
