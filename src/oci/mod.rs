//! Container images: pulling them from registries, importing them from files, and exporting layers as one.
//!
//! A [`Source`] is opened to an image, whose layers are converted to the store's. The store then keeps an
//! [`ImageMetadata`] under the image's [`Reference`].

mod credentials;
mod endpoint;
mod export;
mod files;
mod image;
mod import;
mod json;
mod layers;
mod local;
mod manifest;
mod metadata;
mod quota;
mod reference;
mod registry;
mod settings;
mod source;

pub use export::Export;
pub use import::{import, pull_if_missing, store_archive};
pub use layers::{HOSTS, MAX_SEPARATE_LAYERS, without_repeats};
pub use metadata::ImageMetadata;
pub use reference::Reference;
pub use registry::quota_shortfall;
pub use settings::Settings;
pub use source::Source;
