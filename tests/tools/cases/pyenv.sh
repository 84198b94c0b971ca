# A shim on PATH runs the version that the user chose. A venv stands in for a Python that pyenv built.
need "$EVERYDAY/pyenv/bin/pyenv"
cp -R "$EVERYDAY/pyenv" ~/.pyenv
python3 -m venv --without-pip ~/.pyenv/versions/global
python3 -m venv --without-pip ~/.pyenv/versions/local
export PYENV_ROOT="$HOME/.pyenv"
PATH=$PYENV_ROOT/shims:$PYENV_ROOT/bin:$PATH
as_user 'pyenv rehash; pyenv global global'
remember_caches ~/.pyenv

prints versions/global jailed 'python -c "import sys; print(sys.prefix)"'
prints versions/local jailed 'pyenv local local; python -c "import sys; print(sys.prefix)"'
caches_are_unchanged
