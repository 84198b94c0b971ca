# A test suite commits in a scratch repository, and the user's config signs every commit.
need ssh-keygen
git_identity
commit_all
mkdir -m 700 ~/.ssh
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
git config --global gpg.format ssh
git config --global user.signingKey ~/.ssh/id_ed25519.pub
git config --global commit.gpgSign true
git config --global tag.gpgSign true

prints 'Test User' jailed 'scratch=$(mktemp -d); cd "$scratch"
    git init -q; echo one >file; git add file; git commit -qm First; git tag -m One v1
    git log --format=%an; cd /; rm -rf "$scratch"'
! in_jail || jailed 'test ! -r ~/.ssh/id_ed25519'
prints gpgsig as_user 'git commit -q --allow-empty -m Signed; git cat-file commit HEAD'
