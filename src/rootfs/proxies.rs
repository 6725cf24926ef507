//! The variables that name a proxy. A build's commands get them, and no step's key covers them.

use url::Url;

use crate::base::download;

const NAMES: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

pub fn is_variable(name: &str) -> bool {
    NAMES.contains(&name.to_lowercase().as_str())
}

/// Returns the host's. A proxy with a login is left out, and so is one on the loopback, which a step cannot reach.
pub fn of_host() -> impl Iterator<Item = (String, String)> {
    let is_of_use = |value: &String| {
        let url = Url::parse(value).ok().filter(Url::has_host);
        !value.contains('@') && !url.is_some_and(|url| download::is_loopback(&url))
    };
    let names = NAMES
        .into_iter()
        .flat_map(|name| [name.to_owned(), name.to_uppercase()]);
    names.filter_map(move |name| Some((name.clone(), std::env::var(name).ok().filter(is_of_use)?)))
}
