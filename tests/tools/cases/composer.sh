need php composer
serve_composer
write ~/.config/composer/config.json '{"config": {"secure-http": false}, "repositories": [' \
    "{\"type\": \"composer\", \"url\": \"$REGISTRY/php\"}, {\"packagist.org\": false}]}"
write ~/.config/composer/auth.json "{\"bearer\": {\"php.example.invalid\": \"$TOKEN\"}}"
# composer keeps to ~/.config and ~/.cache where it sees signs of XDG, as on any desktop.
export XDG_CONFIG_HOME="$HOME/.config"
write composer.json '{"require": {"example/tiny-old": "1.0.0"}}'
as_user 'composer --no-interaction install'
remember_caches ~/.cache/composer

hides_token ~/.config/composer/auth.json
check_package_manager 'rm -rf vendor' 'composer --no-interaction install; php vendor/autoload.php' \
    'composer --no-interaction require example/tiny-new'
