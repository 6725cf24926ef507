//! Embeds the shipped definitions, recipes and locks, and hashes the code whose results are cached.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The code that runs commands and traces a build.
const TRACING: &[&str] = &[
    "src/sandbox",
    "src/tree",
    "src/reuse",
    "src/environment",
    "src/grade/prepare.rs",
];
/// The further code that decides what evidence a run leaves, and whether it is stored.
const GATHERING: &[&str] = &["src/grade", "src/dataset/diff.rs", "src/verdict/evidence.rs"];
/// The code that turns evidence into a verdict.
const JUDGING: &[&str] = &["src/testlog", "src/harness", "src/benchmark", "src/verdict"];

fn main() {
    embed("rootfs");
    embed("recipes");
    hash_code("PROOFBOX_TRACING_CODE", TRACING);
    hash_code("PROOFBOX_GATHERING_CODE", &[TRACING, GATHERING].concat());
    hash_code("PROOFBOX_JUDGING_CODE", JUDGING);
}

/// Returns `path` if it is a file, and otherwise all the files beneath it, in order.
fn files_at(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![path.to_owned()];
    };
    let mut files: Vec<PathBuf> = entries.flat_map(|entry| files_at(&entry.unwrap().path())).collect();
    files.sort();
    files
}

/// Writes a list of the folder's files with their text, so that adding a recipe takes no Rust.
fn embed(folder: &str) {
    println!("cargo::rerun-if-changed={folder}");
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR").unwrap());
    let pairs: Vec<String> = files_at(&root.join(folder))
        .iter()
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "toml" || extension == "lock")
        })
        .map(|path| format!("({:?}, include_str!({path:?}))", path.file_name().unwrap()))
        .collect();
    let out = Path::new(&env::var("OUT_DIR").unwrap()).join(format!("{folder}.rs"));
    fs::write(out, format!("&[{}]", pairs.join(",\n"))).unwrap();
}

/// Gives the compiler a hash of the files at `paths`, in the environment variable `name`.
fn hash_code(name: &str, paths: &[&str]) {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        println!("cargo::rerun-if-changed={path}");
        for file in files_at(Path::new(path)) {
            fs::read(&file).unwrap().hash(&mut hasher);
        }
    }
    println!("cargo::rustc-env={name}={:016x}", hasher.finish());
}
