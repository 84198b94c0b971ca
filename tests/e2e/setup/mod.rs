//! `setup` and `uninstall`.
