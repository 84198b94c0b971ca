# A new venv works, and so does a package that the user installed with `pip install --user`.
write "$(python3 -m site --user-site)/mine.py" 'print("from the user site")'

prints 'from the user site' jailed 'python3 -c "import mine"'
prints "$PWD/.venv" jailed 'python3 -m venv .venv; . .venv/bin/activate; pip --version'
