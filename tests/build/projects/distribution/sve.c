#include <sys/auxv.h>
int main(void) { return (getauxval(AT_HWCAP) & HWCAP_SVE) != 0; }
