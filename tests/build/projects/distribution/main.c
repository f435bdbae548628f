#include <stdlib.h>
int main(void) { return HAS_SVE || system(". /etc/os-release; test $VERSION_CODENAME = " CODENAME) != 0; }
