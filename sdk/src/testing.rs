//! A native test kit.
