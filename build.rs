//! Embeds the shipped definitions, recipes and locks, so that adding one takes no Rust.

use std::path::Path;
use std::{env, fs};

fn main() {
    for folder in ["rootfs", "recipes"] {
        println!("cargo::rerun-if-changed={folder}");
        let entries = fs::read_dir(Path::new(&env::var("CARGO_MANIFEST_DIR").unwrap()).join(folder)).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "toml" || extension == "lock")
        });
        paths.sort();
        let pairs: Vec<String> = paths
            .iter()
            .map(|path| format!("({:?}, include_str!({path:?}))", path.file_name().unwrap()))
            .collect();
        let out = Path::new(&env::var("OUT_DIR").unwrap()).join(format!("{folder}.rs"));
        fs::write(out, format!("&[{}]", pairs.join(",\n"))).unwrap();
    }
}
