# The jail's workspace is one member of a cargo workspace, whose manifest, lock file and target folder are above it.
use rust/toolchain
git_identity
write Cargo.toml '[workspace]' 'members = ["crates/*"]' 'resolver = "2"' \
    '[workspace.package]' 'version = "1.2.3"' 'edition = "2021"' \
    '[workspace.dependencies]' 'sibling = { path = "crates/sibling" }'
for name in member sibling; do
    write "crates/$name/Cargo.toml" '[package]' "name = \"$name\"" 'version.workspace = true' 'edition.workspace = true'
done
printf '%s\n' '[dependencies]' 'sibling.workspace = true' >>crates/member/Cargo.toml
write crates/sibling/src/lib.rs 'pub const NAME: &str = "sibling";'
write crates/member/src/main.rs 'fn main() { println!("{} {}", sibling::NAME, env!("CARGO_PKG_VERSION")); }' \
    '#[test] fn passes() {}'
write .gitignore /target
cargo generate-lockfile
commit_all
cd crates/member

prints 'sibling 1.2.3' jailed 'cargo run'
prints '1 passed' jailed 'cargo test'
! in_jail || jailed 'if echo >>../sibling/src/lib.rs; then exit 1; fi'
prints 'sibling 1.2.3' as_user 'cargo run'
