# fnm puts a link on PATH, which leads through an alias to the install.
use managers
version=$("$EVERYDAY/node/bin/node" --version)
mkdir -p ~/.local/share/fnm/node-versions/"$version"
cp -R "$EVERYDAY/node" ~/.local/share/fnm/node-versions/"$version"/installation
fnm default "$version"
eval "$(fnm env --shell bash)"

prints "fnm/node-versions/$version" jailed 'node -p process.execPath'
jailed 'npm --version'
prints "$version" jailed "fnm exec --using $version node --version"
