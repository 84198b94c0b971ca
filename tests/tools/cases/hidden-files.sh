# Most tools go on when a file is missing, and die on "permission denied".
write ~/.aws/credentials "$TOKEN"
write ~/.some-tool.toml "$TOKEN"
write probe.py <<'PYTHON'
import os
for name in ["~/.aws/credentials", "~/.some-tool.toml"]:
    try:
        open(os.path.expanduser(name)).close()
        print("readable", end=" ")
    except FileNotFoundError:
        print("absent", end=" ")
PYTHON

if in_jail; then expected='absent absent'; else expected='readable readable'; fi
prints "$expected" jailed 'python3 probe.py'
prints "$HOME" jailed 'echo "$HOME"'
