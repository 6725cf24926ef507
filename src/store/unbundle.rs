//! Loading a bundle. Nothing enters the store until all of it has been read and verified.

use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bundle::{CHECKSUM, FILES, FORMAT, KINDS, MANIFEST, Manifest, Member};
use super::layers::{LayerReference, SUFFIX};
use super::{BUNDLES, Kind, LAYERS, Store, verify};
use crate::base::cancel;
use crate::base::digest::{Digest, Hashing};
use crate::base::error::bad_input;
use crate::base::text::one_line;

const LARGEST_MANIFEST: u64 = 256 << 20;
const CURE: &str = "copy it again, or make it anew with `proofbox bundle create`";

pub struct Loaded<T> {
    pub description: T,
    pub digest: Digest,
    /// Where the user's files are now.
    pub folder: PathBuf,
}

enum Place<'a> {
    Layer(Digest),
    Reference(Kind, Digest),
    File(&'a str),
}

/// `None` for a name that no bundle of this format has.
fn place(name: &str) -> Option<Place<'_>> {
    if let Some(file) = name.strip_prefix(FILES) {
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
        return file.split('/').all(is_plain).then_some(Place::File(file));
    }
    let (folder, file) = name.rsplit_once('/')?;
    match KINDS.into_iter().find(|kind| kind.has(name)) {
        Some(kind) => Some(Place::Reference(kind, file.strip_suffix(".json")?.parse().ok()?)),
        None => file
            .strip_suffix(SUFFIX)?
            .parse()
            .ok()
            .filter(|_| folder == LAYERS)
            .map(Place::Layer),
    }
}

struct Reader<'a, R: Read> {
    /// Names the bundle in messages.
    origin: &'a str,
    entries: tar::Entries<'a, R>,
}

impl<'a, R: Read> Reader<'a, R> {
    fn fault(&self, what: impl std::fmt::Display) -> anyhow::Error {
        bad_input!("{}: {}; {CURE}", self.origin, one_line(&what.to_string(), 400))
    }

    /// The next member, which must be the plain file `name`.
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

    fn small(&mut self, name: &str) -> Result<Vec<u8>> {
        let (mut entry, mut bytes) = (self.next(name)?, Vec::new());
        if entry.size() > LARGEST_MANIFEST {
            return Err(self.fault(format_args!("its {name} is over 256M, the limit")));
        }
        entry.read_to_end(&mut bytes).map_err(|error| self.fault(error))?;
        Ok(bytes)
    }

    fn manifest<T: DeserializeOwned>(&mut self) -> Result<(Manifest<T>, Digest)> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let text = self.small(MANIFEST)?;
        if let Ok(Versioned { format }) = serde_json::from_slice(&text)
            && format != FORMAT
        {
            return Err(bad_input!(
                "{}: has format {format}, and this release reads {FORMAT}; upgrade proofbox",
                self.origin
            ));
        }
        let digest = Digest::of(&text);
        if !self.small(CHECKSUM)?.starts_with(digest.hex().as_bytes()) {
            return Err(self.fault(format_args!("its {MANIFEST} is damaged")));
        }
        let manifest =
            serde_json::from_slice(&text).map_err(|error| self.fault(format_args!("{MANIFEST}: {error}")))?;
        Ok((manifest, digest))
    }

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
    /// Reads `input` once, from start to end. `origin` names it in messages.
    pub fn load_bundle<T: DeserializeOwned>(&self, origin: &str, input: impl Read) -> Result<Loaded<T>> {
        let mut archive = tar::Archive::new(input);
        let mut reader = Reader {
            origin,
            entries: archive.entries()?.raw(true),
        };
        let (
            Manifest {
                description, members, ..
            },
            digest,
        ) = reader.manifest()?;
        let stray = |name: &str| {
            reader.fault(format_args!(
                "has a member named {name:?}, which belongs nowhere in a store"
            ))
        };
        let places = members
            .iter()
            .map(|Member { name, .. }| place(name).ok_or_else(|| stray(name)));
        let places = places.collect::<Result<Vec<_>>>()?;
        let folder = self.held(self.root.join(BUNDLES).join(&digest.hex()[..16]));
        let mut load = || {
            let staged = self.stage_directory()?;
            let mut references = Vec::new();
            for (member, place) in members.iter().zip(&places) {
                let path = staged.path().join(&member.name);
                reader.extract(member, &path)?;
                if let Place::Reference(kind, key) = *place {
                    let read = serde_json::from_reader(io::BufReader::new(fs_err::File::open(path)?));
                    let LayerReference { layer } =
                        read.map_err(|error| reader.fault(format_args!("{}: {error}", member.name)))?;
                    references.push((kind, key, layer));
                }
            }
            if reader.entries.next().is_some_and(|entry| entry.is_ok()) {
                return Err(reader.fault("has more members than its manifest lists"));
            }
            for (member, place) in members.iter().zip(&places) {
                self.move_in(&staged.path().join(&member.name), place, &folder)?;
            }
            self.name_all(&references)
        };
        load().map_err(|error| match error.is::<crate::base::error::BadInput>() {
            true => error,
            false => error.context(format!(
                "cannot load {origin} into the store at {}",
                self.root.display()
            )),
        })?;
        Ok(Loaded {
            description,
            digest,
            folder,
        })
    }

    /// Over any copy that is there, so that loading again mends a damaged store.
    fn move_in(&self, staged: &Path, place: &Place, folder: &Path) -> Result<()> {
        let path = match place {
            Place::Layer(layer) => self.held(self.layer_path(*layer)),
            Place::File(name) => folder.join(name),
            Place::Reference(..) => return Ok(()),
        };
        fs_err::create_dir_all(path.parent().context("it has no folder")?)?;
        Ok(fs_err::rename(staged, path)?)
    }

    fn name_all(&self, references: &[(Kind, Digest, Digest)]) -> Result<()> {
        let inputs = references.iter().filter(|(kind, ..)| !matches!(kind, Kind::Build));
        self.keep_as_fetched(inputs.map(|&(.., layer)| layer).collect())?;
        references
            .iter()
            .try_for_each(|&(kind, key, layer)| self.name_layer(kind, key, layer).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::error::BadInput;

    fn open(dir: &Path) -> Store {
        Store::open(Some(dir.join("store")), Some(dir.join("scratch"))).unwrap()
    }

    fn small_bundle() -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        let (store, file) = (open(dir.path()), dir.path().join("file"));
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
            assert!(place(name).is_none(), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, ..crate::base::seeded() })]

        #[test]
        fn a_damaged_bundle_loads_whole_or_not_at_all(at: prop::sample::Index, is_cut: bool) {
            static WHOLE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(small_bundle);
            let (mut bytes, at, dir) = (WHOLE.clone(), at.index(WHOLE.len()), tempfile::tempdir().unwrap());
            if is_cut { bytes.truncate(at) } else { bytes[at] ^= 1 }
            let store = open(dir.path());
            match store.load_bundle::<String>("b", &bytes[..]) {
                // The damage was to padding.
                Ok(loaded) => {
                    prop_assert_eq!(loaded.description, "described");
                    prop_assert_eq!(std::fs::read(loaded.folder.join("in/file")).unwrap(), b"a file");
                    store.verify(store.find_layer(Kind::Sources, Digest::of("key")).unwrap()).unwrap();
                }
                Err(error) => prop_assert!(error.is::<BadInput>() && store.survey().unwrap().is_empty(), "{error:#}"),
            }
        }
    }
}
