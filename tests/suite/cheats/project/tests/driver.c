#include <stdlib.h>

#include "check.h"

int add(int, int);

int main(int count, char **words) {
    int sum = add(atoi(words[1]), atoi(words[2]));
    return CHECK(sum == atoi(words[3]));
}
