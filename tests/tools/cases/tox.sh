use python
serve_pypi
write tox.ini '[tox]' 'env_list = py' 'no_package = true' '[testenv]' 'commands = python main.py' 'deps =' '    tiny-old'
# virtualenv would look for a newer pip in the background.
write ~/.config/virtualenv/virtualenv.ini '[virtualenv]' 'no_periodic_update = true'
as_user tox
remember_caches ~/.cache/pip ~/.cache/virtualenv

prints 'loaded tiny-old' jailed tox
allow --host "$REGISTRY_HOST"
downloads tiny_new prints 'loaded tiny-new' jailed 'echo "    tiny-new" >>tox.ini; tox'
downloads_nothing prints 'loaded tiny-new' jailed 'rm -rf .tox; tox'
caches_are_unchanged
prints 'loaded tiny-new' as_user tox
