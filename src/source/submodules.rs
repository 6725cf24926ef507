//! Reading `.gitmodules`, and telling a submodule's repository from its address.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::git::{Git, Refusal};

/// A section of `.gitmodules`.
pub struct Submodule {
    pub name: String,
    pub url: String,
}

/// Returns the submodules that `commit` declares, by their paths. A missing or malformed file declares none.
pub fn declared(git: &Git, commit: &str) -> Result<HashMap<String, Submodule>> {
    let file = format!("{commit}:.gitmodules");
    let listing = match git.output(&["config", "--blob", &file, "--no-includes", "--list", "-z"], &[]) {
        Err(error) if error.is::<Refusal>() => Vec::new(),
        // If git was killed, a snapshot without its submodules must not be stored.
        other => other?,
    };
    let listing = String::from_utf8_lossy(&listing);
    let settings: HashMap<&str, &str> = listing
        .split('\0')
        .filter_map(|setting| setting.split_once('\n'))
        .collect();
    let declared = settings.iter().filter_map(|(key, path)| {
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        let submodule = Submodule {
            name: name.to_owned(),
            url: settings.get(format!("submodule.{name}.url").as_str())?.to_string(),
        };
        Some((path.trim_end_matches('/').to_owned(), submodule))
    });
    Ok(declared.collect())
}

/// Returns the `owner/name` of a submodule: the last two parts of its address, which may be relative to `parent`.
pub fn submodule_repo(parent: &str, url: &str) -> Result<String> {
    let mut parts: Vec<&str> = if url.starts_with('.') {
        parent.split('/').collect()
    } else {
        Vec::new()
    };
    for part in url.trim_end_matches('/').trim_end_matches(".git").split(['/', ':']) {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop();
            }
            part => parts.push(part),
        }
    }
    ensure!(
        parts.len() >= 2,
        "cannot tell a repository's owner and name from {url:?}"
    );
    Ok(parts[parts.len() - 2..].join("/"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_submodule_is_named_by_the_end_of_its_address() {
        for url in [
            "https://forge.test/a/b.git",
            "git@forge.test:a/b",
            "git://forge.test/a/b/",
            "../../a/b.git",
        ] {
            assert_eq!(super::submodule_repo("x/y", url).unwrap(), "a/b");
        }
        assert_eq!(super::submodule_repo("x/y", "../z").unwrap(), "x/z");
        assert!(super::submodule_repo("x/y", "../../../z").is_err());
    }
}
