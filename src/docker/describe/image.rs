//! An image for `docker inspect` and `docker images`.

use serde_json::{Value, json};

use crate::docker::image::Image;
use crate::docker::record::SHORT_ID;
use crate::store::Store;

pub const COLUMNS: &str = "{{.Repository}}\t{{.Tag}}\t{{.ID}}\t{{.CreatedSince}}\t{{.Size}}";
const NONE: &str = "<none>";

/// `aliases` are the image under each of its names.
pub fn inspect(store: &Store, image: &Image, aliases: &[Image]) -> Value {
    let origins = aliases.iter().filter_map(Image::origin);
    json!({
        "Id": image.id,
        "RepoTags": aliases.iter().filter_map(Image::tag).collect::<Vec<_>>(),
        "RepoDigests": origins.map(|origin| origin.familiar()).collect::<Vec<_>>(),
        "Parent": "",
        // Everything is named by content, so the store keeps no dates.
        "Created": "1970-01-01T00:00:00Z",
        "Config": super::configuration(&image.built.settings()),
        "Architecture": "amd64",
        "Os": "linux",
        "Size": image.size(store),
        "RootFS": {"Type": "layers", "Layers": image.built.layers},
    })
}

pub fn headings() -> Value {
    json!({
        "CreatedAt": "CREATED AT",
        "CreatedSince": "CREATED",
        "Digest": "DIGEST",
        "ID": "IMAGE ID",
        "Repository": "REPOSITORY",
        "Size": "SIZE",
        "Tag": "TAG",
    })
}

pub fn row(store: &Store, image: &Image, is_in_full: bool) -> Value {
    let name = image.tag().unwrap_or_default();
    let (repository, tag) = match name.split_once('@') {
        Some((repository, _)) => (repository, NONE),
        None => name.rsplit_once(':').unwrap_or((NONE, NONE)),
    };
    let id = if is_in_full {
        image.id.to_string()
    } else {
        image.id.hex()[..SHORT_ID].to_owned()
    };
    json!({
        "CreatedAt": "1970-01-01 00:00:00 +0000 UTC",
        "CreatedSince": "N/A",
        "Digest": image.origin().and_then(|origin| origin.digest()).unwrap_or(NONE),
        "ID": id,
        "Repository": repository,
        "Size": decimal_size(image.size(store)),
        "Tag": tag,
    })
}

/// Shows a size as Docker does, in powers of 1000 and with three digits.
fn decimal_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog10() / 3).min(4);
    let number = bytes as f64 / 1000f64.powi(power as i32);
    let decimals = 2 - (number as u64).max(1).ilog10().min(2) as usize;
    let rounded: f64 = format!("{number:.decimals$}").parse().unwrap_or(number);
    format!("{rounded}{}", ["B", "kB", "MB", "GB", "TB"][power as usize])
}
