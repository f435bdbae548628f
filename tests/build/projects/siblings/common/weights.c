#include <stdio.h>

int read_weight(const char* path) {
    int weight;
    FILE* file = fopen(path, "r");
    return file && fscanf(file, "%d", &weight) == 1 ? weight : -1;
}
