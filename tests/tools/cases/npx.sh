# npx runs a program of the project's, and fetches one that the project lacks.
use node
serve_npm
as_user 'npm install'
remember_caches ~/.npm

prints 'ran tiny-old' jailed 'npx tiny-old'
allow --host "$REGISTRY_HOST"
downloads tiny-new prints 'ran tiny-new' jailed 'npx --yes tiny-new'
downloads_nothing prints 'ran tiny-new' jailed 'npx --yes tiny-new'
caches_are_unchanged
