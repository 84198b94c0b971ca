# Parallel make talks to its children through a pipe or a FIFO, and link-time optimization uses temporary files.
need make gcc g++
write answer.c 'int answer(void) { return 42; }'
write main.cc '#include <cstdio>' 'extern "C" int answer();' 'int main() { std::printf("answer %d\n", answer()); }'
write Makefile 'CFLAGS = -flto' 'main: main.o answer.o ; +g++ -flto -o $@ $^'

prints 'answer 42' jailed 'make -j2; ./main'
