#include "count.h"
int classes = COUNT;
