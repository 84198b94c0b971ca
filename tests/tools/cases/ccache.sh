need ccache
write ~/.config/ccache/ccache.conf 'max_size = 123M'
write old.c 'int old;'
write new.c 'int new;'
as_user 'ccache cc -c old.c'
remember_caches ~/.cache/ccache

prints 123 jailed 'ccache --get-config max_size'
jailed 'ccache cc -c old.c; ccache cc -c new.c'
prints cache_hit jailed 'rm new.o; CCACHE_STATSLOG=$PWD/statistics ccache cc -c new.c; cat statistics'
caches_are_unchanged
