//! Reads an adapter file's manifest and imports without compiling it.

use super::LoadError;
use super::pack::MANIFEST_SECTION;
use bridge_manifest::Manifest;
use wasmparser::{Encoding, Parser, Payload};

/// The imports that an adapter may have, because the runtimes of other toolchains need them. The host serves them from
/// an empty WASI context.
const HARMLESS: [&str; 4] = ["wasi:io/", "wasi:clocks/", "wasi:random/", "wasi:cli/"];
const EXPORT: &str = "bridge:adapter/adapter@1.";

pub struct Contents {
    pub manifest: Manifest,
    pub imports: Vec<String>,
}

pub fn read(bytes: &[u8]) -> Result<Contents, LoadError> {
    if !bytes.starts_with(b"\0asm") {
        return Err(LoadError::NotWasm);
    }
    let damaged = |error: wasmparser::BinaryReaderError| LoadError::Damaged(error.to_string());
    let (mut manifests, mut imports, mut exported) = (Vec::new(), Vec::new(), false);
    // Nested modules import only from their component, so only the outermost level is checked.
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(bytes) {
        match payload.map_err(damaged)? {
            Payload::Version { encoding: Encoding::Module, .. } if depth == 0 => return Err(LoadError::CoreModule),
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::CustomSection(section) if depth == 1 && section.name() == MANIFEST_SECTION => {
                manifests.push(section.data());
            }
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import.map_err(damaged)?.name.name.to_owned());
                }
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exported |= export.map_err(damaged)?.name.name.starts_with(EXPORT);
                }
            }
            _ => {}
        }
    }

    let forbidden: Vec<_> = imports.iter().filter(|name| !HARMLESS.iter().any(|ok| name.starts_with(ok))).collect();
    if !forbidden.is_empty() {
        return Err(LoadError::Imports(bridge_base::text::listed(forbidden)));
    }
    let [manifest] = manifests[..] else { return Err(LoadError::ManifestCount(manifests.len())) };
    let text = bridge_base::text::decode(manifest).ok_or_else(|| LoadError::Manifest("it is not UTF-8".into()))?;
    let manifest = Manifest::parse(&text).map_err(LoadError::Manifest)?;
    if exported { Ok(Contents { manifest, imports }) } else { Err(LoadError::NoExport) }
}
