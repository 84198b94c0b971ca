# The jail's workspace is one package of an npm workspace, whose node_modules is above it.
use node
serve_npm
git_identity
write package.json '{"name": "root", "private": true, "workspaces": ["packages/*"]}'
write packages/sibling/package.json '{"name": "sibling", "version": "1.0.0"}'
write packages/sibling/index.js 'module.exports = "sibling";'
write packages/member/package.json '{"name": "member", "scripts": {"test": "tiny-old && node main.js"},' \
    '"dependencies": {"sibling": "1.0.0", "tiny-old": "1.0.0"}}'
mv main.js packages/member
write .gitignore node_modules
as_user 'npm install'
commit_all
cd packages/member

prints 'loaded sibling' jailed 'npm test'
! in_jail || jailed 'if echo >>../sibling/index.js; then exit 1; fi'
