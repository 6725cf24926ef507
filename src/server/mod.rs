//! The HTTP API of `serve`.
