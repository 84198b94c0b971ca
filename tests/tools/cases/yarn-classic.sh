use node yarn-classic
serve_npm
write ~/.yarnrc "registry \"$REGISTRY/npm/\"" 'disable-self-update-check true'
# As root, yarn would otherwise use a folder in /usr/local.
mkdir -p ~/.cache/yarn
echo "cache-folder \"$HOME/.cache/yarn\"" >>~/.yarnrc
as_user 'yarn install'
remember_caches ~/.cache/yarn

hides_token ~/.npmrc
check_package_manager 'rm -rf node_modules' 'yarn install --frozen-lockfile >&2; yarn start' 'yarn add tiny-new >&2'
