use node
serve_npm
as_user 'npm install'
remember_caches ~/.npm

hides_token ~/.npmrc
check_package_manager 'rm -rf node_modules' 'npm ci >&2; npm start' 'npm install tiny-new >&2'
