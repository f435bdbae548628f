#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    char path[100];
    FILE* settings = fopen("config_infer.txt", "r");
    return !(settings && fscanf(settings, "custom-lib-path=%99s", path) == 1 && dlopen(path, RTLD_NOW));
}
