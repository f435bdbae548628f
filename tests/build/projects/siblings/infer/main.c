#include <stdio.h>

#include "generated.h"

int read_weight(const char* path);

int main(void) {
    FILE* cache = fopen("../model/weights.cache", "w");
    return cache && read_weight("../model/weights.txt") == EXPECTED ? 0 : 1;
}
