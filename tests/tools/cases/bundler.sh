need ruby bundle
serve_gems
export GEM_HOME="$HOME/.gem"
write ~/.bundle/config '---' "BUNDLE_MIRROR__ALL: \"$REGISTRY/ruby\"" "BUNDLE_GEMS__OTHER__INVALID: \"user:$TOKEN\""
write Gemfile 'source "https://gems.example.invalid"' 'gem "tiny-old"'
write main.rb 'Bundler.require'
as_user 'bundle install'
remember_caches ~/.gem ~/.bundle

hides_token ~/.bundle/config
check_package_manager : 'bundle install >&2; bundle exec ruby main.rb' 'echo "gem \"tiny-new\"" >>Gemfile'
