#ifndef __OPTIMIZE__
#error This is a debug build
#endif
int main() {}
