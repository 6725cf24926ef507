//! A root filesystem as the start of a Dockerfile, which gets the archive's versions of the day and not the lock's.

use super::Rootfs;
use super::apt::Source;

impl Rootfs {
    pub fn as_dockerfile(&self) -> String {
        let stack = std::iter::successors(Some(self), |rootfs| rootfs.base.as_deref());
        let packages: Vec<&str> = stack.flat_map(|rootfs| &rootfs.packages).map(String::as_str).collect();
        let from = self
            .image()
            .map_or_else(|| format!("debian:{}", self.suite), |image| image.in_full());
        let mut text = format!(
            "FROM {from}\nENV LANG=C.UTF-8 TZ=UTC DEBIAN_FRONTEND=noninteractive\n\
             RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git {}\n",
            packages.join(" ")
        );
        for source in self
            .sources
            .iter()
            .filter(|source| **source != Source::debian(&self.suite))
        {
            text.insert_str(0, &format!("# Add to apt's sources: {}\n", source.summary()));
        }
        if let Some(compiler) = self.linked {
            let links = compiler
                .links()
                .into_iter()
                .map(|(name, target)| format!("ln -sf {target} /{name}"));
            text += &format!("RUN {}\n", Vec::from_iter(links).join(" && "));
        }
        text.extend(
            self.downloads
                .places()
                .map(|place| format!("ADD {}\n", serde_json::json!(place))),
        );
        text
    }
}
