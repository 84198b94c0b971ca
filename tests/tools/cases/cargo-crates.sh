use rust/toolchain
serve_cargo
write ~/.cargo/config.toml '[source.crates-io]' 'replace-with = "company"' \
    '[registries.company]' "index = \"sparse+$REGISTRY/cargo/\"" "token = \"$TOKEN\""
write ~/.cargo/credentials.toml '[registry]' "token = \"$TOKEN\""
write Cargo.toml '[package]' 'name = "project"' 'edition = "2021"' '[dependencies]' 'tiny-old = "1"'
write src/main.rs 'fn main() {' 'println!("{}", tiny_old::NAME);' '}'
as_user 'cargo build'
remember_caches ~/.cargo

hides_token ~/.cargo/config.toml ~/.cargo/credentials.toml
check_package_manager 'rm -rf target' 'cargo run' 'sed -i "/tiny.old/{p;s/old/new/}" Cargo.toml src/main.rs'
