#include <gnu/libc-version.h>
#include <stdatomic.h>
#include <stdlib.h>

int runs_on_the_libc_of_its_headers(void) {
    atomic_int minor = atoi(gnu_get_libc_version() + 2);
    return minor == __GLIBC_MINOR__;
}
