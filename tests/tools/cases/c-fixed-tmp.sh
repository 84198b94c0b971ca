# Many test suites name a file in /tmp outright.
need cc
write main.c <<'C'
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
    char fixed[64], unique[] = "/tmp/test-tools-XXXXXX", text[16] = "";
    sprintf(fixed, "/tmp/test-tools-%d.txt", getpid());
    FILE *file = fopen(fixed, "w");
    if (!file || fputs("read back", file) < 0 || fclose(file)) return perror("write"), 1;
    if (!(file = fopen(fixed, "r")) || !fgets(text, sizeof text, file)) return perror("read"), 1;
    if (mkstemp(unique) < 0 || rename(fixed, unique) || unlink(unique)) return perror("rename"), 1;
    puts(text);
}
C

prints 'read back' jailed 'cc main.c; ./a.out'
