use python
serve_pypi
write ~/.config/uv/uv.toml 'python-downloads = "never"' \
    '[[index]]' "url = \"http://user:$TOKEN@$REGISTRY_HOST/simple\"" 'default = true'
write pyproject.toml '[project]' 'name = "project"' 'version = "1"' 'requires-python = ">=3.9"' \
    'dependencies = ["tiny-old"]'
as_user 'uv sync'
remember_caches ~/.cache/uv

hides_token ~/.config/uv/uv.toml
check_package_manager 'rm -rf .venv' 'uv run main.py' 'uv add tiny-new'
