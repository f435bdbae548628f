#include <cuda_runtime.h>
#include <glib.h>

#include <cmath>

#include "NvElement.h"

void launch();

int main() {
    launch();
    return glib_minor_version == GLIB_MINOR_VERSION && element_count() == 3 ? 0 : 1;
}
