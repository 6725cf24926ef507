//! Saying what a process uses, so that no collection takes it. It needs no lock.
//!
//! A user writes down a name, waits out any removal that is under way, and only then looks for the file. A collector
//! announces a removal, and only then reads the leases. Whichever comes second sees the other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::{LAYERS, fresh_name, room};

const HEARTBEAT: Duration = Duration::from_secs(60);
const ANNOUNCEMENTS: &str = "collecting";
/// A collector removes for this long under one announcement.
const REMOVAL_LASTS: Duration = Duration::from_secs(1);
/// An announcement that stays for longer is a killed collector's.
const PATIENCE: Duration = Duration::from_secs(30);

/// Paths from the top of the store, or of scratch.
pub(super) type Names = BTreeSet<String>;

/// Before a name that is held no longer. A lease is only ever appended to, since NFS shows a replaced file as gone.
const RELEASED: char = '-';

/// A file with one name a line, touched while its process lives.
pub(super) struct Lease(Arc<Shared>);

struct Shared {
    root: PathBuf,
    file: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: Names,
    /// Those of them that last only as long as these holds.
    passing: BTreeMap<String, BTreeSet<u64>>,
    has_heart: bool,
    /// A write has failed, as on a full disk, so the file lacks a name.
    is_torn: bool,
    has_beaten: bool,
}

impl Lease {
    /// Nothing is written until something is held.
    pub fn new(root: PathBuf, file: PathBuf) -> Self {
        Self(Arc::new(Shared {
            root,
            file,
            state: Mutex::default(),
        }))
    }

    /// Keeps `path`, which need not exist yet, until this is dropped, and marks it as used now.
    /// A layer that is used in a [`room::Hold`] is kept only until that ends.
    /// Where no lease can be written, work goes on without: what vanishes is made again.
    pub fn hold(&self, path: &Path) {
        let Shared { root, file, state } = &*self.0;
        let name = name_of(root, path);
        let mut state = state.lock().unwrap();
        let is_held = state.names.contains(&name);
        match room::current_hold().filter(|_| Path::new(&name).starts_with(LAYERS)) {
            Some(_) if is_held && !state.passing.contains_key(&name) => {}
            Some(hold) => drop(state.passing.entry(name.clone()).or_default().insert(hold)),
            None => drop(state.passing.remove(&name)),
        }
        if is_held {
            return;
        }
        if !std::mem::replace(&mut state.has_heart, true) {
            let shared = Arc::downgrade(&self.0);
            let _ = std::thread::Builder::new().spawn(move || keep_alive(&shared));
        }
        match append(file, [&name]) {
            Ok(()) => wait_for_removals(root),
            Err(_) => state.is_torn = true,
        }
        let _ = touch(path);
        state.names.insert(name);
    }

    /// Ends a hold, and returns the names that nothing keeps any more.
    pub fn release(&self, hold: u64) -> Names {
        let Shared { root, file, state } = &*self.0;
        let mut state = state.lock().unwrap();
        let mut ended = Names::new();
        state.passing.retain(|name, holds| {
            holds.remove(&hold);
            ended.extend(holds.is_empty().then(|| name.clone()));
            !holds.is_empty()
        });
        for name in &ended {
            state.names.remove(name);
            let _ = touch(&root.join(name));
        }
        if !ended.is_empty() {
            // If this fails they stay held, which is safe.
            let _ = append(
                file,
                &Vec::from_iter(ended.iter().map(|name| format!("{RELEASED}{name}"))),
            );
        }
        ended
    }

    pub fn names(&self) -> Names {
        self.0.state.lock().unwrap().names.clone()
    }

    pub fn file(&self) -> &Path {
        &self.0.file
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let State { names, has_beaten, .. } = std::mem::take(&mut *self.0.state.lock().unwrap());
        // What a long run held was in use until now.
        names
            .iter()
            .filter(|_| has_beaten)
            .for_each(|name| drop(touch(&self.0.root.join(name))));
        let _ = std::fs::remove_file(&self.0.file);
    }
}

impl Shared {
    fn beat(&self) {
        let mut state = self.state.lock().unwrap();
        state.has_beaten = true;
        // The lease of a process that was suspended may have been cleared away.
        if !state.names.is_empty() && (state.is_torn || touch(&self.file).is_err()) {
            state.is_torn = append(&self.file, &state.names).is_err();
        }
    }
}

fn keep_alive(shared: &Weak<Shared>) {
    loop {
        std::thread::sleep(HEARTBEAT);
        let Some(shared) = shared.upgrade() else { return };
        shared.beat();
    }
}

pub(super) fn name_of(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned()
}

/// The file is closed each time, since that is when NFS shows a write to other nodes.
fn append<'a>(file: &Path, names: impl IntoIterator<Item = &'a String>) -> io::Result<()> {
    let open = || File::options().append(true).create(true).open(file);
    let mut file = open().or_else(|_| {
        let _ = std::fs::create_dir(file.parent().unwrap_or(file));
        open()
    })?;
    // The first newline ends whatever a failed write has left.
    file.write_all(
        names
            .into_iter()
            .fold("\n".to_owned(), |text, name| text + name + "\n")
            .as_bytes(),
    )
}

/// What the lease in `file` holds; nothing if it has ended.
pub(super) fn read(file: &Path) -> io::Result<Names> {
    match fs_err::read(file) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes)
            .lines()
            .fold(Names::new(), |mut names, line| {
                match line.strip_prefix(RELEASED) {
                    Some(name) => names.remove(name),
                    None => names.insert(line.to_owned()),
                };
                names
            })),
        Err(error) if super::is_gone(&error) => Ok(Names::new()),
        Err(error) => Err(error),
    }
}

/// Sets a file's time by its file system's clock, which all nodes share.
pub(super) fn touch(path: &Path) -> io::Result<()> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    Ok(rustix::fs::utimensat(
        CWD,
        path,
        &Timestamps {
            last_access: now,
            last_modification: now,
        },
        AtFlags::empty(),
    )?)
}

/// How long before `now` a file was written or touched.
pub(super) fn age(path: &Path, now: SystemTime) -> Option<Duration> {
    Some(
        now.duration_since(path.symlink_metadata().ok()?.modified().ok()?)
            .unwrap_or_default(),
    )
}

/// Those announced later will see our lease, so a collector that never rests cannot starve us.
fn wait_for_removals(root: &Path) {
    let began = Instant::now();
    for announcement in super::own_entries(&root.join(ANNOUNCEMENTS)).unwrap_or_default() {
        // Opened, since NFS answers a mere question from its cache.
        while File::open(&announcement).is_ok() && crate::base::cancel::signal().is_none() {
            if began.elapsed() > PATIENCE || age(&announcement, SystemTime::now()) > Some(10 * PATIENCE) {
                let _ = std::fs::remove_file(&announcement);
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

struct Announcement(PathBuf);

impl Announcement {
    /// On a disk too full even for this, the collection is all the more needed.
    fn make(root: &Path) -> Self {
        let folder = root.join(ANNOUNCEMENTS);
        let path = folder.join(fresh_name());
        let _ = std::fs::create_dir_all(folder).and_then(|()| File::create(&path));
        Self(path)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// Calls `remove` for each of `items` with what is held, which nobody can add to in the meantime. It must be quick.
pub(super) fn while_nothing_is_taken<T>(
    root: &Path,
    items: impl IntoIterator<Item = T>,
    held: impl Fn() -> io::Result<Names>,
    mut remove: impl FnMut(T, &Names),
) -> io::Result<()> {
    let mut items = items.into_iter().peekable();
    while items.peek().is_some() {
        crate::base::cancel::check()?;
        let _announcement = Announcement::make(root);
        let (held, began) = (held()?, Instant::now());
        while let Some(item) = items.next_if(|_| began.elapsed() < REMOVAL_LASTS) {
            remove(item, &held);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_renews_a_lease_and_restores_a_lost_one() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("leases/ours");
        let lease = Lease::new(dir.path().into(), file.clone());
        lease.hold(&dir.path().join("layers/a"));
        File::open(&file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        lease.0.beat();
        assert!(age(&file, SystemTime::now()).unwrap() < Duration::from_secs(3600));
        std::fs::remove_file(&file).unwrap();
        lease.0.beat();
        assert!(read(&file).unwrap().contains("layers/a"));
        drop(lease);
        assert!(!file.exists());
    }

    #[test]
    fn a_layer_is_let_go_with_its_last_hold_unless_it_was_used_outside_one() {
        let dir = tempfile::tempdir().unwrap();
        let store =
            crate::store::Store::open(Some(dir.path().join("store")), Some(dir.path().join("scratch"))).unwrap();
        let take = |names: &[&str]| names.iter().for_each(|name| store.lease.hold(&store.root.join(name)));
        let held = || {
            ["layers/own", "layers/shared", "layers/early", "layers/late", "blobs/b"]
                .map(|name| store.leased().unwrap().contains(name))
        };
        take(&["layers/early"]);
        let first = store.hold(false, || {
            take(&["layers/own", "layers/shared", "layers/early", "layers/late", "blobs/b"])
        });
        let second = store.hold(false, || ());
        second.during(|| take(&["layers/shared"]));
        take(&["layers/late"]);
        drop(first);
        assert_eq!(held(), [false, true, true, true, true]);
        drop(second);
        take(&["layers/own"]);
        assert_eq!(held(), [true, false, true, true, true]);
    }

    #[test]
    fn what_is_taken_during_a_removal_is_seen_gone() {
        let dir = tempfile::tempdir().unwrap();
        let (path, file) = (dir.path().join("file"), dir.path().join("leases/ours"));
        std::fs::write(&path, "").unwrap();
        let lease = Lease::new(dir.path().into(), file.clone());
        std::thread::scope(|scope| {
            let announcement = Announcement::make(dir.path());
            let user = scope.spawn(|| {
                lease.hold(&path);
                path.exists()
            });
            while !read(&file).unwrap().contains("file") {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(20));
            std::fs::remove_file(&path).unwrap();
            drop(announcement);
            assert!(!user.join().unwrap());
        });
    }
}
