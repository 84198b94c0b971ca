# zsh keeps a here-document under TMPPREFIX, not TMPDIR.
need zsh
write script.zsh 'set -e' 'cat <<END' 'document' 'END' 'cat <<<string' 'cat =(echo substitution)'

for tier in read-only workspace-write; do
    prints 'document string substitution' jailed --tier "$tier" 'zsh script.zsh | xargs'
done
