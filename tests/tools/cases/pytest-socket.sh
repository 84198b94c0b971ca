# A socket's path holds 107 bytes, and pytest's tmp_path uses over half of them.
use python
write test_socket.py <<'PYTHON'
import socket

def test_a_server_answers_on_its_unix_socket(tmp_path):
    path = str(tmp_path / "server.sock")
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(path)
        server.listen()
        client.connect(path)
        server.accept()[0].sendall(b"hi")
        assert client.recv(2) == b"hi"
PYTHON

prints '1 passed' jailed 'pytest -q --basetemp "$(mktemp -d)/pytest-of-someone"'
prints '1 passed' jailed 'pytest -q'
