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
build='poetry install >&2; poetry run python main.py'
downloads_nothing prints tiny-old jailed "$build"
allow --host "$REGISTRY_HOST"
# The venv is the user's, so a new package needs the step that the refusal names.
if in_jail; then
    step=$(jailed 'poetry add tiny-new' 2>&1 | sed -n 's/.*for this workspace: bridge-host allow //p' | head -n 1)
    caches_are_unchanged
    eval "allow $step"
fi
prints tiny-new jailed "poetry add tiny-new >&2; $build"
prints tiny-new as_user "$build"
