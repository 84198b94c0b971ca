# mise's shims run the version that the project names, in a file that the user has trusted.
use managers
version=$("$EVERYDAY/node/bin/node" -p process.versions.node)
mkdir -p ~/.local/share/mise/installs/node
cp -R "$EVERYDAY/node" ~/.local/share/mise/installs/node/"$version"
write ~/.config/mise/config.toml '[settings]' 'offline = true'
write mise.toml '[tools]' "node = \"$version\"" '[env]' 'GREETING = "hello from mise"' \
    '[tasks.greet]' 'run = "node -p process.env.GREETING"'
as_user 'mise trust; mise reshim'
PATH=$HOME/.local/share/mise/shims:$PATH

prints "mise/installs/node/$version" jailed 'node -p process.execPath'
prints 'hello from mise' jailed 'mise run greet'
