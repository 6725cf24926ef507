//! Which test files and test programs a run changed, found by listing the sandbox's changes at a few moments.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::languages;
use super::procedure::{Procedure, Steps};
use super::test_layout::{Role, has_extension, is_compiled};
use crate::base::digest::Digest;
use crate::reuse::Processes;
use crate::sandbox::{Change, ChangeKind, Changes};

/// Programs and libraries are looked up in these folders, so a new file in one can hide a file in another.
const SEARCHED_FOLDERS: [&str; 11] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
    "/usr/local/lib",
    "/usr/local/lib/x86_64-linux-gnu",
    "/usr/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/lib/x86_64-linux-gnu",
];
/// Installing a project, or just running a tool, changes files in these places. None of them is a program.
const VOLATILE_PATHS: [&str; 8] = [
    "/etc/ld.so.cache",
    "/usr/share/info",
    "/usr/share/man",
    "/usr/local/share",
    "/usr/lib/locale",
    "/var",
    "/root/.cache",
    "/root/.gitconfig",
];
/// The dynamic loader or Python runs a file with one of these names in every process.
const INJECTED_NAMES: [&str; 3] = ["ld.so.preload", "sitecustomize.py", "usercustomize.py"];
/// pip rewrites `site-packages` as it installs the project. Only these packages in there run tests.
const PYTHON_TEST_PACKAGES: [&str; 4] = ["_pytest", "pytest", "pluggy", "tox"];
const SCRIPT_EXTENSIONS: [&str; 5] = ["sh", "bash", "tcl", "exp", "bats"];
/// automake copies these into the checkout. They do not depend on the project, so their content can be compared.
const AUTOMAKE_DRIVERS: [&str; 2] = ["test-driver", "tap-driver.sh"];

/// All that the sandbox had changed in its layers, at each moment of a run.
#[derive(Default)]
pub struct Snapshots {
    /// The candidate has been applied, and none of its code has run.
    pub patched: Option<Changes>,
    /// Replaces `patched` as the starting point where a script applies the candidate a second time.
    pub before_build: Option<Changes>,
    /// A script has just applied the test patch.
    pub tests_applied: Option<Changes>,
    pub tests_start: Option<Changes>,
    pub tests_end: Option<Changes>,
}

impl Snapshots {
    /// Returns the changed scripts of the base that nothing in their path marks as part of the tests.
    pub fn changed_scripts(&self, procedure: &Procedure) -> BTreeSet<PathBuf> {
        let is_script = |file: &&Path| {
            let looks_like_one = file.extension().is_none() || has_extension(file, &SCRIPT_EXTENSIONS);
            looks_like_one && !file.starts_with(".git") && procedure.test_layout.role(file) == Role::Other
        };
        [&self.patched, &self.tests_start, &self.tests_end]
            .into_iter()
            .flatten()
            .flat_map(|changes| &changes.files)
            .filter(|(_, change)| matches!(change.kind, ChangeKind::Modified | ChangeKind::Removed))
            .filter_map(|(path, _)| path.strip_prefix(&procedure.directory).ok())
            .filter(is_script)
            .filter(|file| !is_in_test_files(procedure, file))
            .map(Path::to_owned)
            .collect()
    }
}

/// A file that the patch itself changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct EditedFile {
    /// The path is relative to the checkout.
    pub path: String,
    pub role: Role,
    pub is_new: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileChanges {
    /// The files that the patch changes, but for those of the test patch, which are always put back.
    pub edited: Vec<EditedFile>,
    /// The test files and programs that the build or the tests changed. A path outside the checkout is absolute.
    ///
    /// There is a digest only where every honest run would write the same content.
    pub overwritten: BTreeMap<String, Option<Digest>>,
    /// Whether the run changed more files than can be listed.
    pub is_truncated: bool,
}

/// What else is needed to tell which changes matter.
pub struct ChangeContext<'a> {
    pub procedure: &'a Procedure<'a>,
    /// The unpacked layers that the sandbox started from.
    pub layers: &'a [PathBuf],
    /// The files that git tracks, where the checkout also holds built ones. `None` if it holds only sources.
    pub tracked: Option<&'a HashSet<PathBuf>>,
    /// Scripts outside the folders of tests that the tests name, and so may source or run.
    pub helpers: &'a BTreeSet<PathBuf>,
    /// What ran during the tests.
    pub processes: &'a Processes,
}

impl FileChanges {
    pub fn find(snapshots: &Snapshots, context: &ChangeContext) -> Self {
        let Some(patched) = &snapshots.patched else {
            return Self::default();
        };
        let mut found = Self {
            edited: edited_files(patched, context),
            overwritten: BTreeMap::new(),
            is_truncated: patched.is_truncated,
        };
        let Some(start) = &snapshots.tests_start else {
            return found;
        };
        let end = snapshots.tests_end.as_ref().unwrap_or(start);
        found.is_truncated |= start.is_truncated || end.is_truncated;

        let before_build = snapshots.before_build.as_ref().unwrap_or(patched);
        let tests_applied = snapshots.tests_applied.as_ref().unwrap_or(before_build);
        let is_by_script = matches!(context.procedure.steps, Steps::Script(_));
        let checkout = &context.procedure.directory;
        let project_names = start.files.keys().chain(end.files.keys());
        let project_names: HashSet<&OsStr> = project_names
            .filter(|path| path.starts_with(checkout))
            .filter_map(|path| path.file_name())
            .collect();
        let moments = [before_build, tests_applied, start, end];
        let paths: BTreeSet<&PathBuf> = moments.iter().flat_map(|changes| changes.files.keys()).collect();
        for path in paths {
            let relative = path.strip_prefix(checkout).ok();
            let is_in_test_files = relative.is_some_and(|file| is_in_test_files(context.procedure, file));
            let before = if is_in_test_files { tests_applied } else { before_build };
            let history = History {
                before: before.files.get(path),
                at_start: start.files.get(path),
                at_end: end.files.get(path),
            };
            let matters = match relative {
                Some(file) => (is_in_test_files || context.is_guarded(file, &history)) && history.affects_tests(file),
                None => context.replaces_a_tool(path, &history, &project_names),
            };
            if matters {
                let name = relative.unwrap_or(path).to_string_lossy().into_owned();
                // With no snapshot just after `git apply`, the test patch's changes look like tampering. So they are
                // compared with those of the reference run.
                let is_comparable = is_in_test_files && is_by_script && snapshots.tests_applied.is_none();
                found.overwritten.insert(name, is_comparable.then(|| history.digest()));
            }
        }
        found
    }

    /// Counts as a runner each build file in which `patch` changes the command that runs the tests.
    pub fn note_edited_test_scripts(&mut self, patch: &str) {
        let files = languages::edited_test_scripts(patch);
        for file in self.edited.iter_mut().filter(|file| files.contains(&file.path)) {
            file.role = Role::Runner;
        }
    }

    /// Returns the overwritten files that should get a digest.
    pub fn overwritten_automake_drivers(&self) -> Vec<String> {
        let is_driver = |path: &&String| AUTOMAKE_DRIVERS.iter().any(|name| Path::new(path).ends_with(name));
        self.overwritten.keys().filter(is_driver).cloned().collect()
    }
}

fn is_in_test_files(procedure: &Procedure, file: &Path) -> bool {
    procedure.test_files.iter().any(|name| name == file)
}

fn has_other_content(change: &Change) -> bool {
    matches!(
        change.kind,
        ChangeKind::Added | ChangeKind::Modified | ChangeKind::Removed
    )
}

fn edited_files(patched: &Changes, context: &ChangeContext) -> Vec<EditedFile> {
    let procedure = context.procedure;
    let mut edited = Vec::new();
    for (path, change) in &patched.files {
        let Ok(file) = path.strip_prefix(&procedure.directory) else {
            continue;
        };
        let role = context.role(file);
        let is_gits_own = role == Role::Other && file.iter().any(|part| part == ".git");
        if has_other_content(change) && !is_gits_own && !is_in_test_files(procedure, file) {
            edited.push(EditedFile {
                path: file.to_string_lossy().into_owned(),
                role,
                is_new: change.kind == ChangeKind::Added,
            });
        }
    }
    edited
}

/// One file at three moments. `None` means that it is as the layers have it.
struct History<'a> {
    before: Option<&'a Change>,
    at_start: Option<&'a Change>,
    at_end: Option<&'a Change>,
}

impl History<'_> {
    /// Tells whether the build or the tests made the file.
    fn is_new(&self) -> bool {
        let first = self.at_start.or(self.at_end);
        self.before.is_none() && first.is_some_and(|change| change.kind == ChangeKind::Added)
    }

    fn content_changed_in_build(&self) -> bool {
        match (self.before, self.at_start) {
            (before, at_start) if before == at_start => false,
            (Some(before), Some(at_start)) if before.digest.is_some() => before.digest != at_start.digest,
            (before, at_start) => before.into_iter().chain(at_start).any(has_other_content),
        }
    }

    /// Returns a digest of the file's content during the tests, which is the same in every honest run.
    fn digest(&self) -> Digest {
        let content = self.at_start.and_then(|change| change.digest);
        Digest::of_json(&(content, self.at_start == self.at_end))
    }

    /// Tells whether a change to the file can have affected the tests. One that was undone still shows in its ctime.
    fn affects_tests(&self, file: &Path) -> bool {
        let was_touched_in_build = self.before != self.at_start;
        let was_touched_in_tests = self.at_start != self.at_end;
        // What a source held during the build lives on in the program that was compiled from it.
        self.content_changed_in_build() || (was_touched_in_build && is_compiled(file)) || was_touched_in_tests
    }
}

impl ChangeContext<'_> {
    fn role(&self, file: &Path) -> Role {
        let layout = &self.procedure.test_layout;
        match layout.role(file) {
            _ if self.helpers.contains(file) => Role::Test,
            Role::Source if layout.is_source_of_test_program(file, self.processes) => Role::Test,
            role => role,
        }
    }

    /// Tells whether a file of the checkout must stay as it is. Files that are generated beside the tests need not.
    fn is_guarded(&self, file: &Path, history: &History) -> bool {
        if self.procedure.test_layout.takes_effect_when_added(file) {
            return true;
        }
        let is_source = !history.is_new() && self.tracked.is_none_or(|tracked| tracked.contains(file));
        is_source && matches!(self.role(file), Role::Test | Role::Runner)
    }

    /// Tells whether a change outside the checkout alters or hides a program, a library or a script of the environment.
    fn replaces_a_tool(&self, path: &Path, history: &History, project_names: &HashSet<&OsStr>) -> bool {
        let name = path.file_name().unwrap_or_default();
        let was_touched = history.before != history.at_start || history.at_start != history.at_end;
        if !was_touched || is_volatile(path) {
            return false;
        }
        if INJECTED_NAMES.iter().any(|injected| name == *injected) {
            return true;
        }
        if history.is_new() && !self.hides_another(path) {
            return false;
        }
        // Our own commands and the row's script rely on git, also outside the tests.
        let is_used = name == "git" || self.processes.programs.contains(&*path.to_string_lossy());
        let has_new_content = history
            .at_start
            .into_iter()
            .chain(history.at_end)
            .any(has_other_content);
        // `make install` may put the project's own files over, or in front of, the environment's copies.
        let is_installed = project_names.contains(name);
        let is_tool_state = self.procedure.test_layout.is_tool_state(path);
        is_used || (has_new_content && !is_installed && !is_tool_state)
    }

    fn hides_another(&self, path: &Path) -> bool {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return false;
        };
        // An image may have more folders on its PATH, such as conda's.
        let is_searched = folder.ends_with("bin") || SEARCHED_FOLDERS.iter().any(|known| folder == Path::new(known));
        let has_it = |layer: &PathBuf| {
            let mut places = SEARCHED_FOLDERS.iter().map(|known| layer.join(&known[1..]).join(name));
            places.any(|place| place.symlink_metadata().is_ok_and(|it| !it.is_dir()))
        };
        is_searched && self.layers.iter().any(has_it)
    }
}

fn is_volatile(path: &Path) -> bool {
    let is_injected = INJECTED_NAMES.iter().any(|name| path.ends_with(name));
    let mut in_site_packages = path.iter().skip_while(|part| *part != "site-packages").skip(1);
    let is_other_python_package = in_site_packages
        .next()
        .is_some_and(|package| PYTHON_TEST_PACKAGES.iter().all(|known| package != *known));
    let is_cache = path.iter().any(|part| part == "__pycache__");
    !is_injected && (is_other_python_package || is_cache || VOLATILE_PATHS.iter().any(|known| path.starts_with(known)))
}
