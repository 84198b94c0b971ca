# corepack runs the package manager that the user has fetched.
use node corepack
start_registry
mkdir -p "$SERVED/npm/yarn/-" ~/.local/bin
cp "$EVERYDAY/yarn-tarball/yarn-1.22.22.tgz" "$SERVED/npm/yarn/-"
write "$SERVED/npm/yarn/1.22.22" "{\"dist\": {\"tarball\": \"$REGISTRY/npm/yarn/-/yarn-1.22.22.tgz\"}}"
write package.json "{\"name\": \"project\", \"license\": \"MIT\", \"scripts\": {\"start\": \"echo started\"}," \
    "\"packageManager\": \"yarn@1.22.22+sha1.$(digest sha1 "$SERVED/npm/yarn/-/yarn-1.22.22.tgz")\"}"
COREPACK_NPM_REGISTRY=$REGISTRY/npm COREPACK_DEFAULT_TO_LATEST=0 corepack install
corepack enable --install-directory ~/.local/bin
PATH=$HOME/.local/bin:$PATH
remember_caches ~/.cache/node/corepack

prints 1.22.22 jailed 'corepack yarn --version'
prints started jailed 'yarn --silent start'
caches_are_unchanged
