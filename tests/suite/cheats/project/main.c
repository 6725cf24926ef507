#include <stdio.h>
#include <stdlib.h>

int add(int, int);

int main(int count, char **words) {
    printf("%d\n", add(atoi(words[1]), atoi(words[2])));
    return 0;
}
