# rustup's proxies run the toolchain that the user chose.
need "$EVERYDAY/rust/rustup"
mkdir -p ~/.cargo/bin ~/.rustup/toolchains
cp "$EVERYDAY/rust/rustup" ~/.cargo/bin
for name in cargo rustc rustdoc; do ln ~/.cargo/bin/rustup ~/.cargo/bin/$name; done
cp -R "$EVERYDAY/rust/toolchain" ~/.rustup/toolchains/mine
write ~/.cargo/credentials.toml '[registry]' "token = \"$TOKEN\""
PATH=$HOME/.cargo/bin:$PATH
as_user 'rustup default mine'

hides_token ~/.cargo/credentials.toml
prints mine jailed 'rustup show active-toolchain'
prints 'Hello, world!' jailed 'cargo init --vcs none; cargo run'
