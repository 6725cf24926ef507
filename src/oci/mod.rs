//! Registries, image archives and their layers.
