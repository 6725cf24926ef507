//! Leases: each process lists the files that it uses, so that no collection removes them. They need no lock.
//!
//! A user writes down a name, waits out any removal that is under way, and only then looks for the file. A collector
//! announces a removal, and only then reads the leases. Whichever comes second sees the other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::files;
use super::holds::{self, HoldId};
use super::layout::{self, ANNOUNCEMENTS, LAYERS};
use crate::base::cancel;
use crate::tree;

const HEARTBEAT: Duration = Duration::from_secs(60);
/// A lease that has missed fifteen heartbeats is a dead process's.
pub(super) const LAPSES_AFTER: Duration = HEARTBEAT.saturating_mul(15);
/// A collector removes for this long under one announcement.
const REMOVAL_LASTS: Duration = Duration::from_secs(1);
/// An announcement that we have watched for this long is a killed collector's.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// So is one that is this old. The margin allows for nodes whose clocks differ.
const ANNOUNCEMENT_LAPSES_AFTER: Duration = Duration::from_secs(300);

/// Paths from the top of the store, or of scratch.
pub(super) type Names = BTreeSet<String>;

/// Marks a line that takes a name back. A lease is only ever appended to, since NFS shows a replaced file as gone.
const RELEASED: char = '-';

/// A file with one name a line, touched while its process lives.
pub(super) struct Lease(Arc<Shared>);

/// What a lease shares with its heartbeat thread.
struct Shared {
    root: PathBuf,
    file: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: Names,
    /// The names that are leased only until some holds have ended, with those holds.
    temporary: BTreeMap<String, BTreeSet<HoldId>>,
    has_heartbeat_thread: bool,
    /// Whether the process has lived for at least one heartbeat.
    is_long_lived: bool,
    /// Whether a write has failed, as on a full disk, so that the file lacks a name.
    is_incomplete: bool,
}

impl Lease {
    /// Returns an empty lease on things below `root`. Its `file` is not written until a name is added.
    pub fn new(root: PathBuf, file: PathBuf) -> Self {
        Self(Arc::new(Shared {
            root,
            file,
            state: Mutex::default(),
        }))
    }

    /// Keeps `path`, which need not exist yet, until the lease is dropped, and marks it as used now.
    ///
    /// A layer that is used only in [holds](super::Hold) is kept only until they end. Where no lease can be written,
    /// work goes on without one, and what vanishes is made again.
    pub fn add(&self, path: &Path) {
        let Shared { root, file, state } = &*self.0;
        let name = layout::relative_name(root, path);
        let mut state = state.lock().unwrap();
        state.note_use(&name);
        if state.names.contains(&name) {
            return;
        }
        if !state.has_heartbeat_thread {
            state.has_heartbeat_thread = true;
            let shared = Arc::downgrade(&self.0);
            let _ = std::thread::Builder::new().spawn(move || keep_alive(&shared));
        }
        match append(file, [&name]) {
            Ok(()) => wait_for_removals(root),
            Err(error) => {
                tracing::debug!("cannot lease {name}: {error}");
                state.is_incomplete = true;
            }
        }
        // A collector on another node may have removed it just now.
        tree::refresh(path.parent().unwrap_or(root));
        let _ = files::touch(path);
        state.names.insert(name);
    }

    /// Ends a hold, and returns the names that this lease no longer keeps.
    pub fn release(&self, hold: HoldId) -> Names {
        let Shared { root, file, state } = &*self.0;
        let mut state = state.lock().unwrap();
        let mut released = Names::new();
        for (name, holds) in &mut state.temporary {
            holds.remove(&hold);
            if holds.is_empty() {
                released.insert(name.clone());
            }
        }
        let mut lines = Vec::new();
        for name in &released {
            state.temporary.remove(name);
            state.names.remove(name);
            let _ = files::touch(&root.join(name));
            lines.push(format!("{RELEASED}{name}"));
        }
        if !lines.is_empty() {
            // If this fails they stay leased, which is safe.
            let _ = append(file, &lines);
        }
        released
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
        // Taking the state keeps a last heartbeat from writing the file again.
        let state = std::mem::take(&mut *self.0.state.lock().unwrap());
        if state.is_long_lived {
            // These were in use until now, and not only when they were first leased.
            for name in &state.names {
                let _ = files::touch(&self.0.root.join(name));
            }
        }
        let _ = std::fs::remove_file(&self.0.file);
    }
}

impl State {
    /// Ties a layer to this thread's hold. One use outside any hold keeps it for the life of the lease.
    fn note_use(&mut self, name: &str) {
        let is_permanent = self.names.contains(name) && !self.temporary.contains_key(name);
        if let Some(hold) = holds::current()
            && Path::new(name).starts_with(LAYERS)
            && !is_permanent
        {
            self.temporary.entry(name.to_owned()).or_default().insert(hold);
        } else {
            self.temporary.remove(name);
        }
    }
}

impl Shared {
    fn heartbeat(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_long_lived = true;
        // The lease of a process that was suspended may have been cleared away.
        if !state.names.is_empty() && (state.is_incomplete || files::touch(&self.file).is_err()) {
            state.is_incomplete = append(&self.file, &state.names).is_err();
        }
    }
}

fn keep_alive(shared: &Weak<Shared>) {
    loop {
        std::thread::sleep(HEARTBEAT);
        let Some(shared) = shared.upgrade() else { return };
        shared.heartbeat();
    }
}

/// Adds lines to a lease. The file is closed each time, since that is when NFS shows a write to other nodes.
fn append<'a>(file: &Path, lines: impl IntoIterator<Item = &'a String>) -> io::Result<()> {
    // The first newline ends whatever a failed write has left.
    let mut text = String::from("\n");
    for line in lines {
        text.push_str(line);
        text.push('\n');
    }
    let open = || File::options().append(true).create(true).open(file);
    let mut opened = open().or_else(|_| {
        let _ = std::fs::create_dir(file.parent().unwrap_or(file));
        open()
    })?;
    opened.write_all(text.as_bytes())
}

/// Returns the names in a lease's file, or none if the lease has ended.
pub(super) fn read(file: &Path) -> io::Result<Names> {
    let bytes = match fs_err::read(file) {
        Err(error) if files::is_gone(&error) => Vec::new(),
        other => other?,
    };
    let mut names = Names::new();
    for line in String::from_utf8_lossy(&bytes).lines() {
        match line.strip_prefix(RELEASED) {
            Some(name) => names.remove(name),
            None => names.insert(line.to_owned()),
        };
    }
    Ok(names)
}

/// Waits for the removals announced so far. Later ones will see our lease, so a busy collector cannot starve us.
fn wait_for_removals(root: &Path) {
    let began = Instant::now();
    tree::refresh(root);
    for announcement in files::list_own(&root.join(ANNOUNCEMENTS)).unwrap_or_default() {
        // The file is opened because NFS would answer a `stat` from its cache.
        while File::open(&announcement).is_ok() && cancel::signal().is_none() {
            if began.elapsed() > MAX_WAIT || files::is_older_than(&announcement, ANNOUNCEMENT_LAPSES_AFTER) {
                let _ = std::fs::remove_file(&announcement);
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// A file that makes new users of anything wait until it is dropped.
struct Announcement(PathBuf);

impl Announcement {
    /// Never fails: on a disk that is too full even for this file, the collection is all the more needed.
    fn make(root: &Path) -> Self {
        let folder = root.join(ANNOUNCEMENTS);
        let path = folder.join(layout::unique_name());
        let _ = std::fs::create_dir_all(folder).and_then(|()| File::create(&path));
        Self(path)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// Calls `remove` with each of `items` and all that is leased, while nobody can begin to use anything else.
///
/// `remove` must be quick, since other processes wait for it.
pub(super) fn with_leases_frozen<T>(
    root: &Path,
    items: impl IntoIterator<Item = T>,
    read_leases: impl Fn() -> io::Result<Names>,
    mut remove: impl FnMut(T, &Names),
) -> io::Result<()> {
    let mut items = items.into_iter().peekable();
    while items.peek().is_some() {
        cancel::check()?;
        let _announcement = Announcement::make(root);
        let leased = read_leases()?;
        let began = Instant::now();
        while began.elapsed() < REMOVAL_LASTS
            && let Some(item) = items.next()
        {
            remove(item, &leased);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_heartbeat_renews_a_lease_and_restores_a_lost_one() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("leases/ours");
        let lease = Lease::new(dir.path().into(), file.clone());
        lease.add(&dir.path().join("layers/a"));
        File::open(&file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        lease.0.heartbeat();
        assert!(!files::is_older_than(&file, Duration::from_secs(3600)));
        std::fs::remove_file(&file).unwrap();
        lease.0.heartbeat();
        assert!(read(&file).unwrap().contains("layers/a"));
        drop(lease);
        assert!(!file.exists());
    }

    #[test]
    fn a_layer_is_released_with_its_last_hold_unless_it_was_used_outside_one() {
        const ALL: [&str; 5] = ["layers/own", "layers/shared", "layers/early", "layers/late", "blobs/b"];
        let dir = tempfile::tempdir().unwrap();
        let store =
            crate::store::Store::open(Some(dir.path().join("store")), Some(dir.path().join("scratch"))).unwrap();
        let take = |name: &str| store.lease.add(&store.root.join(name));
        let leased = || ALL.map(|name| store.all_leased().unwrap().contains(name));
        take("layers/early");
        let first = store.hold(false, || ALL.into_iter().for_each(take));
        let second = store.hold(false, || ());
        second.during(|| take("layers/shared"));
        take("layers/late");
        drop(first);
        assert_eq!(leased(), [false, true, true, true, true]);
        drop(second);
        take("layers/own");
        assert_eq!(leased(), [true, false, true, true, true]);
    }

    #[test]
    fn what_is_leased_during_a_removal_is_seen_gone() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let lease_file = dir.path().join("leases/ours");
        std::fs::write(&path, "").unwrap();
        let lease = Lease::new(dir.path().into(), lease_file.clone());
        std::thread::scope(|scope| {
            let announcement = Announcement::make(dir.path());
            let user = scope.spawn(|| {
                lease.add(&path);
                path.exists()
            });
            while !read(&lease_file).unwrap().contains("file") {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(20));
            std::fs::remove_file(&path).unwrap();
            drop(announcement);
            assert!(!user.join().unwrap());
        });
    }
}
