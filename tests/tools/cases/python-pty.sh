write terminal.py <<'PYTHON'
import os, pty, termios

leader, follower = pty.openpty()
termios.tcsetwinsize(leader, (24, 91))
os.close(os.open(os.ttyname(follower), os.O_RDWR | os.O_NOCTTY))
assert termios.tcgetwinsize(follower) == (24, 91)
status = pty.spawn(["sh", "-ec", "test -t 0; stty -echo; echo on a terminal >/dev/tty"])
raise SystemExit(os.waitstatus_to_exitcode(status))
PYTHON

prints 'on a terminal' jailed 'python3 terminal.py'
