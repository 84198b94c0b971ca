# ruff falls back on the user's own settings.
use python
write ~/.config/ruff/ruff.toml '[format]' 'quote-style = "single"'
write main.py 'print("hello")'

prints "print('hello')" jailed 'ruff check; ruff format; cat main.py'
jailed --tier read-only 'ruff check --no-cache'
