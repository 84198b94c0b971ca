# A wrapper of the system's Ruby stands in for one that rbenv built.
need rbenv ruby
write_program ~/.rbenv/versions/3.9.9/bin/ruby 'CHOSEN=3.9.9 exec /usr/bin/ruby "$@"'
PATH=$HOME/.rbenv/shims:$PATH
as_user 'rbenv rehash; rbenv global 3.9.9'
remember_caches ~/.rbenv

prints 3.9.9 jailed 'ruby -e "puts ENV[%(CHOSEN)]"'
caches_are_unchanged
