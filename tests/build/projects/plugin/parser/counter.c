#include <stdio.h>
int main(void) { return puts("#define COUNT 80") < 0; }
