# A process pool needs POSIX semaphores, which live in /dev/shm.
write pool.py <<'PYTHON'
import concurrent.futures, multiprocessing

if __name__ == "__main__":
    for method in ["fork", "spawn", "forkserver"]:
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            assert list(pool.map(abs, [-1, -2])) == [1, 2]
    with multiprocessing.Manager() as manager:
        print("pools work", manager.list([1])[0])
PYTHON

prints 'pools work' jailed 'python3 pool.py'
