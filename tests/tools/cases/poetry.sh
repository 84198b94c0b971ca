# poetry keeps the project's venv in its cache, not in the project.
use python
serve_pypi
write ~/.config/pypoetry/config.toml '[keyring]' 'enabled = false'
write ~/.config/pypoetry/auth.toml '[pypi-token]' "pypi = \"$TOKEN\""
write pyproject.toml '[tool.poetry]' 'package-mode = false' \
    '[tool.poetry.dependencies]' 'python = ">=3.9"' 'tiny-old = "1.0.0"' \
    '[[tool.poetry.source]]' 'name = "company"' "url = \"$REGISTRY/simple\""
as_user 'poetry install'
remember_caches ~/.cache/pypoetry

hides_token ~/.config/pypoetry/auth.toml
check_package_manager : 'poetry install >&2; poetry run python main.py' 'poetry add tiny-new >&2'
