//! Real clients after `setup`.
