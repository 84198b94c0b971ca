//! Makes an adapter file from compiled code and a manifest. The build script shares this file.

use std::borrow::Cow;
use wasm_encoder::{ComponentSection, CustomSection};

pub const MANIFEST_SECTION: &str = "bridge-manifest";

/// `code` is a component, or a core module that wit-bindgen built.
pub fn pack(code: &[u8], manifest: &str) -> Result<Vec<u8>, String> {
    const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";
    let mut component = if code.starts_with(CORE_MODULE) {
        let encoder = wit_component::ComponentEncoder::default().validate(true).module(code);
        encoder.and_then(|mut encoder| encoder.encode()).map_err(|error| format!("{error:#}"))?
    } else {
        code.to_vec()
    };
    CustomSection { name: Cow::Borrowed(MANIFEST_SECTION), data: Cow::Borrowed(manifest.as_bytes()) }
        .append_to_component(&mut component);
    Ok(component)
}
