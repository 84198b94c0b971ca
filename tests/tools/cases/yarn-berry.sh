# With Plug'n'Play, the project loads its packages straight from the cache.
use node yarn-berry
serve_npm
write ~/.yarnrc.yml "npmRegistryServer: $REGISTRY/npm" "npmAuthToken: $TOKEN" 'unsafeHttpWhitelist: [127.0.0.1]' \
    'enableTelemetry: false'
as_user 'yarn install'
remember_caches ~/.yarn

hides_token ~/.npmrc ~/.yarnrc.yml
prints 'loaded tiny-old' jailed 'yarn start'
check_package_manager 'rm -rf .pnp.* .yarn' 'yarn install --immutable >&2; yarn start' 'yarn add tiny-new >&2'
