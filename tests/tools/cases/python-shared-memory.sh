write shared.py <<'PYTHON'
import multiprocessing
from multiprocessing.shared_memory import SharedMemory

def fill(name):
    memory = SharedMemory(name)
    memory.buf[:6] = b"shared"
    memory.close()

if __name__ == "__main__":
    memory = SharedMemory(create=True, size=6)
    child = multiprocessing.Process(target=fill, args=[memory.name])
    child.start()
    child.join()
    print(bytes(memory.buf[:6]).decode())
    memory.close()
    memory.unlink()
PYTHON

prints shared jailed 'python3 shared.py'
