// This program stands in for the example on a quiet board, which a shared machine is not.
// Each stage sleeps for a fixed time, as a CPU does that waits for a GPU whose clocks are locked.

#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

static void stage(const char* name, int milliseconds) {
    nvtxRangePushA(name);
    usleep(milliseconds * 1000);
    nvtxRangePop();
}

int main() {
    for (int frame = 0; frame < 5; ++frame) {
        nvtxRangePushA("frame");
        stage("blur", SEPARABLE_BLUR ? 50 : 60);
        stage("sobel", 50);
        nvtxRangePop();
    }
}
