//! The `docker` command line.
