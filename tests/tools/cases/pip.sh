# pip cannot install from its cache without the index, so what the user has fetched is their venv.
serve_pypi
as_user 'python3 -m venv .venv; .venv/bin/pip install --quiet tiny-old'
remember_caches ~/.cache/pip

hides_token ~/.config/pip/pip.conf
prints 'loaded tiny-old' jailed '.venv/bin/python main.py'
allow --host "$REGISTRY_HOST"
downloads tiny_new prints 'loaded tiny-new' jailed '.venv/bin/pip install tiny-new; .venv/bin/python main.py'
as_user '.venv/bin/pip uninstall --quiet --yes tiny-old tiny-new'
downloads_nothing prints 'loaded tiny-new' jailed '.venv/bin/pip install tiny-old tiny-new; .venv/bin/python main.py'
caches_are_unchanged
as_user '.venv/bin/pip install --force-reinstall tiny-new'
