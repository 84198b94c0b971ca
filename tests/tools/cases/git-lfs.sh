# status and diff run LFS's clean filter, which writes under .git/lfs.
need git-lfs
git_identity
git lfs install --skip-repo
git init -q
git lfs track '*.bin'
write changed.bin one
write touched.bin same
commit_all
write changed.bin two

for tier in read-only workspace-write; do
    touch touched.bin
    prints ' M changed.bin' jailed --tier "$tier" 'git status --porcelain'
    prints '+oid sha256:' jailed --tier "$tier" 'git diff'
    jailed --tier "$tier" 'git diff --exit-code touched.bin'
done
as_user 'git commit -qam Change; git lfs fsck'
