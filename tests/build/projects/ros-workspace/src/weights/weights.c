int weight(void) { return 3; }
