//! Reading an image's JSON documents into oci-spec's types.
//!
//! Those types follow the specification strictly, and real tools do not: Go writes `null` for an empty list, and old
//! versions of Docker leave out media types or give `Cmd` as a string. So each document is first reduced to the fields
//! that we use, with defaults for those that are missing.

use anyhow::{Context, Result, bail};
use oci_spec::image::{ImageConfiguration, ImageIndex, ImageManifest, SCHEMA_VERSION};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::text;

pub const MAX_DOCUMENT_SIZE: u64 = 8 << 20;

/// What a registry's `manifests/` or a layout's descriptor leads to.
pub enum Document {
    Index(Box<ImageIndex>),
    Manifest(Box<ImageManifest>),
}

/// Parses JSON as it stands. Errors call it `what`.
pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_str(&text::decode(bytes)).with_context(|| format!("{what} cannot be read"))
}

fn convert<T: DeserializeOwned>(what: &str, value: Value) -> Result<T> {
    serde_json::from_value(value).with_context(|| format!("{what} cannot be read"))
}

/// Parses an index or a manifest. Their fields tell them apart, since the media type is optional.
pub fn parse_document(bytes: &[u8]) -> Result<Document> {
    let what = "its manifest";
    let raw: Value = parse(what, bytes)?;
    if raw["schemaVersion"] == 1 {
        bail!("its manifest has Docker's retired schema 1; convert it with `skopeo copy --format oci`");
    }
    let is_index = !raw["manifests"].is_null();
    let is_manifest = !raw["config"].is_null();
    if is_index == is_manifest {
        bail!("its manifest is neither an image's nor an index");
    }
    if is_index {
        Ok(Document::Index(convert(what, index(&raw))?))
    } else {
        Ok(Document::Manifest(convert(what, manifest(&raw))?))
    }
}

/// Parses the `index.json` of an OCI layout.
pub fn parse_index(bytes: &[u8]) -> Result<ImageIndex> {
    let what = "index.json";
    convert(what, index(&parse(what, bytes)?))
}

pub fn parse_configuration(bytes: &[u8]) -> Result<ImageConfiguration> {
    let what = "its configuration";
    let raw: Value = parse(what, bytes)?;
    if !raw["rootfs"].is_object() {
        bail!("{what} cannot be read: it has no `rootfs`");
    }
    let process = &raw["config"];
    let reduced = json!({
        "architecture": or_empty(&raw["architecture"]),
        "os": or_empty(&raw["os"]),
        "config": { "Env": process["Env"], "User": process["User"], "WorkingDir": process["WorkingDir"] },
        "rootfs": { "type": "layers", "diff_ids": list(&raw["rootfs"]["diff_ids"], Value::clone) },
    });
    convert(what, reduced)
}

fn index(raw: &Value) -> Value {
    json!({ "schemaVersion": SCHEMA_VERSION, "manifests": list(&raw["manifests"], descriptor) })
}

fn manifest(raw: &Value) -> Value {
    json!({
        "schemaVersion": SCHEMA_VERSION,
        "config": descriptor(&raw["config"]),
        "layers": list(&raw["layers"], descriptor),
    })
}

fn descriptor(raw: &Value) -> Value {
    json!({
        "mediaType": or_empty(&raw["mediaType"]),
        "digest": raw["digest"],
        "size": raw["size"],
        "annotations": raw["annotations"],
        "platform": platform(&raw["platform"]),
    })
}

fn platform(raw: &Value) -> Value {
    if !raw.is_object() {
        return raw.clone();
    }
    json!({
        "architecture": or_empty(&raw["architecture"]),
        "os": or_empty(&raw["os"]),
        "variant": raw["variant"],
    })
}

/// Replaces a missing string with an empty one.
fn or_empty(raw: &Value) -> Value {
    if raw.is_null() { "".into() } else { raw.clone() }
}

/// Applies `reduce` to each item of a list, and replaces a missing list with an empty one.
fn list(raw: &Value, reduce: fn(&Value) -> Value) -> Value {
    match raw {
        Value::Null => json!([]),
        Value::Array(items) => items.iter().map(reduce).collect(),
        // The conversion will refuse it.
        other => other.clone(),
    }
}
