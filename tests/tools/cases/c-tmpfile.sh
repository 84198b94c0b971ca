# glibc's tmpfile() ignores TMPDIR.
need cc
write main.c '#include <stdio.h>' 'int main(void) {' 'FILE *file = tmpfile();' \
    'if (!file || fputs("x", file) < 0 || fclose(file)) return perror("tmpfile"), 1;' 'puts("written"); }'

prints written jailed 'cc main.c; ./a.out'
