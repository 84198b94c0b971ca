# The project finds a package that the user installed in ~/.local.
need cmake ninja
write ~/.local/lib/cmake/Mine/MineConfig.cmake 'include_directories(${CMAKE_CURRENT_LIST_DIR}/../../../include)'
write ~/.local/include/mine.h '#define RESULT 0'
mkdir ~/.local/bin
PATH=$HOME/.local/bin:$PATH
write main.c '#include <mine.h>' 'int main(void) { return RESULT; }'
write CMakeLists.txt 'cmake_minimum_required(VERSION 3.20)' 'project(project C)' 'find_package(Mine REQUIRED)' \
    'add_executable(main main.c)' 'enable_testing()' 'add_test(NAME main COMMAND main)'

prints '100% tests passed' jailed 'cmake -G Ninja -B build >&2; cmake --build build >&2; ctest --test-dir build'
as_user 'touch main.c; cmake --build build'
