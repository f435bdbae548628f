#include <iostream>

void launch();

int main() {
    launch();
    std::cout << "blended" << std::endl;
}
