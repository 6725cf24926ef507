//! The Debian mirrors and the proxy that the host's apt is set up to use.

use std::path::{Path, PathBuf};

use super::control::stanzas;
use crate::base::text;

/// A source that carries one of these suites may be a mirror of Debian.
const RELEASE_NAMES: [&str; 6] = ["buster", "bullseye", "bookworm", "trixie", "forky", "sid"];
/// Many vendors call their own suites so.
const ROLLING_NAMES: [&str; 4] = ["oldstable", "stable", "testing", "unstable"];

struct ConfigFile {
    path: PathBuf,
    text: String,
}

struct SourceEntry {
    uri: String,
    suite: String,
}

/// Reads the file `name` and the files of its `.d` folder, in apt's order.
fn read_config_files(apt: &Path, name: &str) -> Vec<ConfigFile> {
    let folder = std::fs::read_dir(apt.join(format!("{name}.d"))).into_iter().flatten();
    let mut paths: Vec<PathBuf> = folder.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.insert(0, apt.join(name));
    let read = |path: PathBuf| {
        let text = text::decode(&std::fs::read(&path).ok()?).into_owned();
        Some(ConfigFile { path, text })
    };
    paths.into_iter().filter_map(read).collect()
}

/// Returns the addresses of the Debian mirrors that the folder `apt` names, the likeliest first.
pub fn mirrors(apt: &Path) -> Vec<String> {
    let files = read_config_files(apt, "sources.list");
    let entries = files.iter().flat_map(parse_sources);
    let mut mirrors = Vec::new();
    for entry in entries {
        for uri in expand_mirror_list(&entry.uri) {
            let is_supported = ["http:", "https:", "file:"]
                .iter()
                .any(|scheme| uri.starts_with(scheme));
            if is_supported && may_be_debian(&uri, &entry.suite) && !mirrors.contains(&uri) {
                mirrors.push(uri);
            }
        }
    }
    mirrors.sort_by_key(|uri| !is_in_debians_folder(uri));
    mirrors
}

fn may_be_debian(uri: &str, suite: &str) -> bool {
    RELEASE_NAMES.contains(&suite) || (ROLLING_NAMES.contains(&suite) && is_in_debians_folder(uri))
}

/// By convention, a mirror of Debian's own archive is in the top folder `debian`.
fn is_in_debians_folder(uri: &str) -> bool {
    url::Url::parse(uri).is_ok_and(|url| url.path().trim_end_matches('/') == "/debian")
}

/// Parses either of apt's two formats, which it tells apart by the file's extension.
fn parse_sources(file: &ConfigFile) -> Vec<SourceEntry> {
    let lines = file.text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let lines: Vec<&str> = lines.map(str::trim_end).collect();
    match file.path.extension().and_then(|extension| extension.to_str()) {
        Some("list") => lines.into_iter().filter_map(parse_one_line_source).collect(),
        Some("sources") => parse_deb822_sources(&lines.join("\n")),
        _ => Vec::new(),
    }
}

/// Parses `deb [OPTIONS] URI SUITE COMPONENT...`.
fn parse_one_line_source(line: &str) -> Option<SourceEntry> {
    let rest = line.trim_start().strip_prefix("deb")?;
    let mut rest = rest.strip_prefix([' ', '\t'])?.trim_start();
    if rest.starts_with('[') {
        (_, rest) = rest.split_once(']')?;
    }
    let mut words = rest.split_whitespace();
    Some(SourceEntry {
        uri: words.next()?.to_owned(),
        suite: words.next()?.to_owned(),
    })
}

fn parse_deb822_sources(text: &str) -> Vec<SourceEntry> {
    let mut entries = Vec::new();
    for stanza in stanzas(text).filter(|stanza| stanza.get("Enabled") != Some("no")) {
        let words = |field| stanza.get(field).unwrap_or_default().split_whitespace();
        for uri in words("URIs") {
            entries.extend(words("Suites").map(|suite| SourceEntry {
                uri: uri.to_owned(),
                suite: suite.to_owned(),
            }));
        }
    }
    entries
}

/// Returns the addresses in the file that a `mirror+file:` URI names. Any other URI stands for itself.
fn expand_mirror_list(uri: &str) -> Vec<String> {
    let Some(path) = uri.strip_prefix("mirror+file:") else {
        return vec![uri.to_owned()];
    };
    let list = std::fs::read_to_string(path).unwrap_or_default();
    let first_words = list.lines().filter_map(|line| line.split_whitespace().next());
    first_words.map(str::to_owned).collect()
}

/// Returns the last value of `Acquire::http::Proxy` in the folder `apt`.
pub fn proxy(apt: &Path) -> Option<String> {
    let files = read_config_files(apt, "apt.conf");
    let lines = files.iter().flat_map(|file| file.text.lines());
    let mut settings = lines.filter_map(|line| line.trim().split_once(char::is_whitespace));
    let (_, quoted) = settings.rfind(|(name, _)| name.eq_ignore_ascii_case("Acquire::http::Proxy"))?;
    let value = quoted.split('"').nth(1)?;
    // The value may also be a keyword, such as DIRECT.
    if value.contains("://") {
        Some(value.to_owned())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_apts_formats_give_their_debian_mirrors() {
        let apt = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            std::fs::create_dir_all(apt.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(apt.path().join(name), text).unwrap();
        };
        write(
            "sources.list",
            "deb https://vendor.test/apt stable main\n# deb http://off.test/debian sid main\ndeb [arch=amd64 a=b] http://a.test/debian bookworm main\ndeb http://u.test/ubuntu noble main\n",
        );
        write("mirrors", "http://c.test/debian\tpriority:1\n");
        let listed = format!("URIs: mirror+file:{}/mirrors\nSuites: trixie\n", apt.path().display());
        write(
            "sources.list.d/x.sources",
            &format!(
                "Types: deb\n# note\nuris: http://b.test/debian/\nSuites: x trixie\n\nURIs: http://s.test/s\nSuites: trixie-security\n\nEnabled: no\nURIs: http://no.test/debian\nSuites: sid\n\n{listed}"
            ),
        );
        write("sources.list.d/old.list.save", "deb http://saved.test/debian sid main");
        write(
            "apt.conf.d/proxy",
            "// Acquire::http::Proxy \"http://old.test\";\nAcquire::HTTP::Proxy \"http://p.test:3142\";",
        );
        assert_eq!(
            mirrors(apt.path()),
            ["http://a.test/debian", "http://b.test/debian/", "http://c.test/debian"]
        );
        assert_eq!(proxy(apt.path()).as_deref(), Some("http://p.test:3142"));
    }
}
