//! Writing a root filesystem as the start of a Dockerfile.

use super::description::Rootfs;
use crate::debian::Source;

impl Rootfs {
    /// Returns instructions that install the same packages, at the archive's current versions and not the lock's.
    pub fn as_dockerfile(&self) -> String {
        let mut text = String::new();
        let default_source = Source::debian(&self.suite);
        for source in self.sources.iter().rev().filter(|&source| *source != default_source) {
            text += &format!("# Add to apt's sources: {}\n", source.summary());
        }
        match self.image() {
            Some(image) => text += &format!("FROM {}\n", image.in_full()),
            None => text += &format!("FROM debian:{}\n", self.suite),
        }
        text += "ENV LANG=C.UTF-8 TZ=UTC DEBIAN_FRONTEND=noninteractive\n";

        let levels = self.levels().into_iter().rev();
        let packages: Vec<&str> = levels.flat_map(|level| &level.packages).map(String::as_str).collect();
        text += &format!(
            "RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git {}\n",
            packages.join(" ")
        );
        if let Some(compiler) = self.linked_compiler {
            let links = compiler.links().into_iter();
            let commands: Vec<String> = links.map(|(path, target)| format!("ln -sf {target} /{path}")).collect();
            text += &format!("RUN {}\n", commands.join(" && "));
        }
        for url_and_path in self.downloads.urls_and_paths() {
            text += &format!("ADD {}\n", serde_json::json!(url_and_path));
        }
        text
    }
}
