//! The downloads of `ADD`.

use std::net::{IpAddr, UdpSocket};

use anyhow::{Result, ensure};
use fs_err::File;
use percent_encoding::percent_decode_str;
use tar::EntryType;
use url::Url;

use crate::base::digest::Digest;
use crate::base::download::{Downloader, without_login};
use crate::base::error::bad_input;
use crate::base::text::one_line;
use crate::rootfs::builder::Builder;
use crate::rootfs::steps::{Keys, Mode};
use crate::sandbox::{Network, is_outside};
use crate::tree;

pub fn is_address(source: &str) -> bool {
    source.contains("://") || source.starts_with("git@")
}

/// Returns a layer that holds only the file at `address`, and that file's name.
pub fn download(builder: &Builder, mode: Mode, address: &str, checksum: Option<&str>) -> Result<(String, Digest)> {
    let shown = one_line(&without_login(address), 200);
    let is_file = |url: &Url| matches!(url.scheme(), "http" | "https") && !url.path().ends_with(".git");
    let Some(url) = Url::parse(address).ok().filter(is_file) else {
        return Err(bad_input!(
            "{shown} is not a file at http:// or https://; get a repository with RUN git clone"
        ));
    };
    let checksum: Option<Digest> = checksum
        .map(str::parse)
        .transpose()
        .map_err(|why| bad_input!("--checksum: {why}"))?;
    let path = percent_decode_str(url.path()).decode_utf8_lossy();
    let last_part = path.rsplit('/').next().filter(|name| !["", ".", ".."].contains(name));
    let name = last_part.unwrap_or("__unnamed__").to_owned();

    let keys = Keys::of(&("download", address, checksum));
    let layer = builder.step(mode, &format!("downloading {shown}"), &keys, |out| {
        let folder = builder.store.temporary_directory()?;
        let file = folder.path().join("download");
        let downloader = match builder.options.network {
            Network::Host => Downloader::new(None).with_guard(is_http),
            _ => Downloader::new(None)
                .with_guard(is_elsewhere)
                .only_to(is_of_another_host),
        };
        downloader.get_to_file(url.as_str(), &file, tree::MAX_BYTES)?;
        if let Some(expected) = checksum {
            let actual = Digest::of_reader(File::open(&file)?)?;
            ensure!(
                actual == expected,
                "{shown} has {actual}, and --checksum asks for {expected}"
            );
        }
        let mut header = tree::header(EntryType::Regular, 0o600, fs_err::metadata(&file)?.len());
        let mut tar = tar::Builder::new(out);
        tar.append_data(&mut header, &name, File::open(&file)?)?;
        Ok(tar.finish()?)
    })?;
    Ok((name, layer))
}

/// Keeps a redirect from leading to a file of this host.
fn is_http(url: &Url) -> Result<(), String> {
    match url.scheme() {
        "http" | "https" => Ok(()),
        _ => Err("is not at http:// or https://".into()),
    }
}

/// Keeps a Dockerfile from reaching through `ADD` what its `RUN` cannot.
fn is_elsewhere(url: &Url) -> Result<(), String> {
    is_http(url)?;
    // A name that does not resolve here may still do so at a proxy.
    let addresses = url.socket_addrs(|| None).unwrap_or_default();
    if !addresses.iter().all(|address| is_of_another_host(address.ip())) {
        return Err("is on this host or its link, which a build reaches only with --net host".into());
    }
    Ok(())
}

fn is_of_another_host(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => is_outside(ip),
        // Only global addresses begin with these three bits, and only the host's own can be bound.
        IpAddr::V6(ip) => ip.segments()[0] >> 13 == 1 && UdpSocket::bind((ip, 0)).is_err(),
    }
}
