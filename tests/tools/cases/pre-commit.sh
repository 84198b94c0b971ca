# pre-commit runs the hooks that the user has fetched, by hand and from git.
use python
git_identity
hooks=$CASE_FOLDER/hooks
write_program "$hooks/check" 'echo "the hook saw $*"'
write "$hooks/.pre-commit-hooks.yaml" '- {id: check, name: check, entry: check, language: script, verbose: true}'
(cd "$hooks" && commit_all && git tag v1)
write .pre-commit-config.yaml "repos: [{repo: '$hooks', rev: v1, hooks: [{id: check}]}]"
commit_all
as_user 'pre-commit install --install-hooks'
remember_caches ~/.cache/pre-commit

prints 'the hook saw' jailed 'pre-commit run --all-files'
prints 'the hook saw new' jailed --allow-commits 'echo one >new; git add new; git commit -m New 2>&1'
caches_are_unchanged
