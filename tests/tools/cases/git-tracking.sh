# A new branch that tracks another writes to the repository's config.
git_identity
commit_all
git clone -q --bare . "$CASE_FOLDER/origin.git"
git -C "$CASE_FOLDER/origin.git" branch theirs
git remote add origin "$CASE_FOLDER/origin.git"
git fetch -q

jailed --allow-commits 'git switch -c local --track main; echo one >file; git add file; git commit -qm One'
jailed --allow-commits 'git switch -c remote origin/main; git switch theirs'
prints main git rev-parse --abbrev-ref 'local@{upstream}'
prints origin/main git rev-parse --abbrev-ref 'remote@{upstream}'
prints origin/theirs git rev-parse --abbrev-ref 'theirs@{upstream}'
