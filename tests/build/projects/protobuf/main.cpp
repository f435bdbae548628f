#include "box.pb.h"
int main() { return Box().width(); }
