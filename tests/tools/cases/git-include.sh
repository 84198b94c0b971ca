# The user's config is split over several files, and one of them holds a token.
write ~/.gitconfig '[include]' 'path = ~/dotfiles/git/common' '[includeIf "gitdir:~/src/"]' 'path = .gitconfig-work' \
    '[http "https://git.example.invalid"]' "extraHeader = Authorization: Bearer $TOKEN"
write ~/dotfiles/git/common '[user]' 'name = Included Name' '[include]' 'path = nested' \
    '[core]' 'excludesFile = ~/dotfiles/git/ignore'
write ~/dotfiles/git/nested '[alias]' 'last = log -1 --format=%s' '[github]' "token = $TOKEN"
write ~/dotfiles/git/ignore '*.scratch'
write ~/.gitconfig-work '[user]' 'email = work@example.invalid'
commit_all
touch notes.scratch

prints Start jailed --tier read-only 'git last'
jailed 'git check-ignore notes.scratch'
prints 'Included Name work@example.invalid' jailed --allow-commits \
    'git commit -q --allow-empty -m Two; git log -1 --format="%an %ae"'
hides_token ~/.gitconfig ~/dotfiles/git/nested
! in_jail || jailed "if git config --list | grep $TOKEN; then exit 1; fi"
