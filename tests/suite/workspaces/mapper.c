/* Writes the first letter of each line of its input into the file `mapped`, through shared memory. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
    char line[80];
    char *memory = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, open("mapped", O_RDWR), 0);
    while (fgets(line, sizeof line, stdin)) {
        *memory = line[0];
        puts("written");
    }
}
