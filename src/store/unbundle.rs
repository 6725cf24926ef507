//! Loading a bundle. Nothing enters the store until all of it has been read and verified.

use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bundle::{CHECKSUM, FILES, FORMAT, KINDS, MANIFEST, Manifest, Member};
use super::handle::Store;
use super::layers::LayerReference;
use super::layout::{BUNDLES, LAYER_SUFFIX, LAYERS};
use super::references::Kind;
use super::verify;
use crate::base::cancel;
use crate::base::digest::{Digest, Hashing};
use crate::base::error::{BadInput, bad_input};
use crate::base::text::one_line;

const MAX_MANIFEST_SIZE: u64 = 256 << 20;
const CURE: &str = "copy it again, or make it anew with `proofbox bundle create`";

pub struct Loaded<T> {
    pub description: T,
    pub digest: Digest,
    /// Where the user's files are now.
    pub folder: PathBuf,
}

/// Where a member belongs in the store.
enum Destination<'a> {
    Layer(Digest),
    Reference(Kind, Digest),
    File(&'a str),
}

impl<'a> Destination<'a> {
    /// Parses a member's name. Returns `None` for a name that no bundle of this format has.
    fn of(name: &'a str) -> Option<Self> {
        if let Some(file) = name.strip_prefix(FILES) {
            let is_unsafe = |part: &str| matches!(part, "" | "." | "..") || part.contains('\0');
            if file.split('/').any(is_unsafe) {
                return None;
            }
            return Some(Self::File(file));
        }
        let (folder, file) = name.rsplit_once('/')?;
        if folder == LAYERS {
            return Some(Self::Layer(file.strip_suffix(LAYER_SUFFIX)?.parse().ok()?));
        }
        let kind = KINDS.into_iter().find(|kind| kind.has(name))?;
        Some(Self::Reference(kind, file.strip_suffix(".json")?.parse().ok()?))
    }
}

/// A reference that a bundle carries.
struct Reference {
    kind: Kind,
    key: Digest,
    layer: Digest,
}

struct Reader<'a, R: Read> {
    /// Names the bundle in messages.
    origin: &'a str,
    entries: tar::Entries<'a, R>,
}

impl<'a, R: Read> Reader<'a, R> {
    /// Returns the error for a damaged bundle.
    fn fault(&self, what: impl std::fmt::Display) -> anyhow::Error {
        bad_input!("{}: {}; {CURE}", self.origin, one_line(&what.to_string(), 400))
    }

    /// Returns the next member, which must be the plain file `name`.
    fn next(&mut self, name: &str) -> Result<tar::Entry<'a, R>> {
        cancel::check()?;
        match self.entries.next() {
            Some(Ok(entry)) if *entry.path_bytes() == *name.as_bytes() && entry.header().entry_type().is_file() => {
                Ok(entry)
            }
            Some(Err(error)) if error.raw_os_error().is_some() => Err(bad_input!("{}: {error}", self.origin)),
            _ if name == MANIFEST => Err(bad_input!(
                "{}: is not a bundle; give a file from `proofbox bundle create`, as it was made",
                self.origin
            )),
            None => Err(self.fault(format_args!("is cut short before {name}"))),
            Some(_) => Err(self.fault(format_args!("is cut short or damaged where {name} should begin"))),
        }
    }

    /// Reads the next member, which must be `name`, into memory.
    fn read_whole(&mut self, name: &str) -> Result<Vec<u8>> {
        let mut entry = self.next(name)?;
        if entry.size() > MAX_MANIFEST_SIZE {
            return Err(self.fault(format_args!("its {name} is over 256M, the limit")));
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).map_err(|error| self.fault(error))?;
        Ok(bytes)
    }

    /// Reads the first two members, and returns the manifest with its digest.
    fn manifest<T: DeserializeOwned>(&mut self) -> Result<(Manifest<T>, Digest)> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let text = self.read_whole(MANIFEST)?;
        if let Ok(Versioned { format }) = serde_json::from_slice(&text)
            && format != FORMAT
        {
            return Err(bad_input!(
                "{}: has format {format}, and this release reads {FORMAT}; upgrade proofbox",
                self.origin
            ));
        }
        let digest = Digest::of(&text);
        if !self.read_whole(CHECKSUM)?.starts_with(digest.hex().as_bytes()) {
            return Err(self.fault(format_args!("its {MANIFEST} is damaged")));
        }
        let manifest =
            serde_json::from_slice(&text).map_err(|error| self.fault(format_args!("{MANIFEST}: {error}")))?;
        Ok((manifest, digest))
    }

    /// Writes the next member to `path`, and checks it against what the manifest says.
    fn extract(&mut self, Member { name, size, sha256 }: &Member, path: &Path) -> Result<()> {
        let entry = self.next(name)?;
        let create =
            || fs_err::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs_err::File::create_new(path));
        let file = create().map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
                self.fault(format_args!("{name} clashes with another member"))
            }
            _ => error.into(),
        })?;
        let mut out = BufWriter::with_capacity(1 << 17, Hashing::new(file));
        let copied = io::copy(&mut entry.take(*size), &mut out)?;
        let (file, digest) = out.into_inner().map_err(io::IntoInnerError::into_error)?.finish();
        file.sync_all()?;
        if copied < *size {
            return Err(self.fault(format_args!("is cut short in {name}")));
        }
        if digest != *sha256 || verify::check_content(name, path)? == Some(false) {
            return Err(self.fault(format_args!("its {name} is damaged")));
        }
        Ok(())
    }
}

impl Store {
    /// Loads a bundle, reading `input` once from start to end. `origin` names it in messages.
    pub fn load_bundle<T: DeserializeOwned>(&self, origin: &str, input: impl Read) -> Result<Loaded<T>> {
        let mut archive = tar::Archive::new(input);
        let mut reader = Reader {
            origin,
            entries: archive.entries()?.raw(true),
        };
        let (manifest, digest) = reader.manifest()?;
        let folder = self.leased(self.root.join(BUNDLES).join(&digest.hex()[..16]));
        match self.load_members(&mut reader, &manifest.members, &folder) {
            Ok(()) => Ok(Loaded {
                description: manifest.description,
                digest,
                folder,
            }),
            Err(error) if error.is::<BadInput>() => Err(error),
            Err(error) => Err(error.context(format!(
                "cannot load {origin} into the store at {}",
                self.root.display()
            ))),
        }
    }

    /// Stages and verifies all `members`, and only then moves them in. The user's files go to `folder`.
    fn load_members(&self, reader: &mut Reader<impl Read>, members: &[Member], folder: &Path) -> Result<()> {
        let mut destinations = Vec::new();
        for Member { name, .. } in members {
            let Some(destination) = Destination::of(name) else {
                return Err(reader.fault(format_args!(
                    "has a member named {name:?}, which belongs nowhere in a store"
                )));
            };
            destinations.push(destination);
        }
        let staged = self.stage_directory()?;
        let mut references = Vec::new();
        for (member, destination) in members.iter().zip(&destinations) {
            let path = staged.path().join(&member.name);
            reader.extract(member, &path)?;
            if let Destination::Reference(kind, key) = *destination {
                let parsed = serde_json::from_reader(io::BufReader::new(fs_err::File::open(path)?));
                let LayerReference { layer } =
                    parsed.map_err(|error| reader.fault(format_args!("{}: {error}", member.name)))?;
                references.push(Reference { kind, key, layer });
            }
        }
        if reader.entries.next().is_some_and(|entry| entry.is_ok()) {
            return Err(reader.fault("has more members than its manifest lists"));
        }
        for (member, destination) in members.iter().zip(&destinations) {
            self.move_in(&staged.path().join(&member.name), destination, folder)?;
        }
        self.add_bundled_references(&references)
    }

    /// Moves a layer or file over any copy that is there, so that loading again repairs a damaged store.
    fn move_in(&self, staged: &Path, destination: &Destination, folder: &Path) -> Result<()> {
        let path = match destination {
            Destination::Layer(layer) => self.leased(self.layer_path(*layer)),
            Destination::File(name) => folder.join(name),
            Destination::Reference(..) => return Ok(()),
        };
        fs_err::create_dir_all(path.parent().context("it has no folder")?)?;
        Ok(fs_err::rename(staged, path)?)
    }

    fn add_bundled_references(&self, references: &[Reference]) -> Result<()> {
        // Only builds can be made again without a network.
        let inputs = references.iter().filter(|it| !matches!(it.kind, Kind::Build));
        self.keep_as_fetched(inputs.map(|it| it.layer).collect())?;
        for &Reference { kind, key, layer } in references {
            self.name_layer(kind, key, layer)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn open(dir: &Path) -> Store {
        Store::open(Some(dir.join("store")), Some(dir.join("scratch"))).unwrap()
    }

    fn small_bundle() -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path());
        let file = dir.path().join("file");
        std::fs::write(&file, "a file").unwrap();
        store
            .layer(Kind::Sources, Digest::of("key"), |out| Ok(out.write_all(b"a layer")?))
            .unwrap();
        let mut bytes = Vec::new();
        store
            .bundle("described", &[("in/file".into(), file)], &[])
            .unwrap()
            .write(&mut bytes)
            .unwrap();
        bytes
    }

    #[test]
    fn no_name_leads_out_of_the_store() {
        let hex = Digest::of("").hex();
        let names = [
            "files/../x",
            "files//etc/x",
            "files/",
            "/files/x",
            "../x",
            "proofbox-store.json",
            "results/1.pack",
        ];
        let hashed = [
            format!("../layers/{hex}.tar.zst"),
            format!("refs/locks/{hex}.json"),
            format!("refs/rootfs/../{hex}.json"),
        ];
        for name in names.into_iter().chain(hashed.iter().map(String::as_str)) {
            assert!(Destination::of(name).is_none(), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, ..crate::base::seeded() })]

        #[test]
        fn a_damaged_bundle_loads_whole_or_not_at_all(at: prop::sample::Index, is_cut: bool) {
            static WHOLE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(small_bundle);
            let mut bytes = WHOLE.clone();
            let at = at.index(WHOLE.len());
            let dir = tempfile::tempdir().unwrap();
            if is_cut { bytes.truncate(at) } else { bytes[at] ^= 1 }
            let store = open(dir.path());
            match store.load_bundle::<String>("b", &bytes[..]) {
                // The damage was to padding.
                Ok(loaded) => {
                    prop_assert_eq!(loaded.description, "described");
                    prop_assert_eq!(std::fs::read(loaded.folder.join("in/file")).unwrap(), b"a file");
                    store.verify(store.find_layer(Kind::Sources, Digest::of("key")).unwrap()).unwrap();
                }
                Err(error) => prop_assert!(error.is::<BadInput>() && store.inventory().unwrap().is_empty(), "{error:#}"),
            }
        }
    }
}
