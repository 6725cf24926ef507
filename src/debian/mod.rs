//! Debian archives, locks, and installing packages.
