int factor();
int main() { return factor() != 2; }
