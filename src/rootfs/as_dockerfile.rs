//! Writing a root filesystem as the start of a Dockerfile.

use super::description::{Bottom, Rootfs};
use crate::debian::Source;

const VARIABLES: &str = "ENV LANG=C.UTF-8 TZ=UTC DEBIAN_FRONTEND=noninteractive\n";

impl Rootfs {
    /// Returns instructions that install the same packages, at the archive's current versions and not the lock's.
    ///
    /// A Dockerfile at the bottom is repeated as it is, so any files that it copies must be put beside the new one.
    pub fn as_dockerfile(&self) -> String {
        let mut text = match self.bottom() {
            Some(Bottom::Dockerfile(dockerfile)) => format!("{}\n", dockerfile.text.trim_end()),
            Some(Bottom::Image(image)) => format!("FROM {}\n{VARIABLES}", image.in_full()),
            None => format!("FROM debian:{}\n{VARIABLES}", self.suite),
        };
        let default_source = Source::debian(&self.suite);
        for source in self.sources.iter().rev().filter(|&source| *source != default_source) {
            text.insert_str(0, &format!("# Add to apt's sources: {}\n", source.summary()));
        }

        let levels = self.levels().into_iter().rev();
        let packages: Vec<&str> = levels.flat_map(|level| &level.packages).map(String::as_str).collect();
        if self.dockerfile().is_none() || !packages.is_empty() {
            text += &format!(
                "RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git {}\n",
                packages.join(" ")
            );
        }
        for command in self.levels().into_iter().flat_map(|level| &level.commands) {
            text += &format!("RUN {}\n", serde_json::json!(["/bin/sh", "-ec", command]));
        }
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
