#include "edges.h"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include "stages.cuh"

#ifndef SEPARABLE_BLUR
#define SEPARABLE_BLUR 0
#endif

namespace edges {

template <typename Stage>
__global__ void each_pixel(Stage stage, Size size) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < size.width && y < size.height) stage(x, y);
}

namespace {

void check(cudaError_t status) {
    if (status != cudaSuccess)
        throw std::runtime_error("CUDA error " + std::to_string(status) + ": " + cudaGetErrorString(status));
}

struct Range {
    explicit Range(const char* name) { nvtxRangePushA(name); }
    ~Range() { nvtxRangePop(); }
};

// Memory and launches on whichever processor was chosen.
class Device {
public:
    Device(Size size, Processor processor) : size_(size), gpu_(processor == Processor::gpu) {}

    template <typename Item>
    Item* allocate(std::size_t count) {
        void* memory = nullptr;
        if (gpu_) {
            check(cudaMalloc(&memory, count * sizeof(Item)));
            owned_.emplace_back(memory, [](void* block) { cudaFree(block); });
        } else {
            memory = ::operator new(count * sizeof(Item));
            owned_.emplace_back(memory, [](void* block) { ::operator delete(block); });
        }
        return static_cast<Item*>(memory);
    }

    template <typename Pixel>
    Image<Pixel> image() {
        return {allocate<Pixel>(std::size_t(size_.width) * size_.height), size_};
    }

    template <typename Item>
    void copy(Item* to, const Item* from, std::size_t count) const {
        if (gpu_)
            check(cudaMemcpy(to, from, count * sizeof(Item), cudaMemcpyDefault));
        else
            std::memcpy(to, from, count * sizeof(Item));
    }

    template <typename Item>
    void clear(Item* items, std::size_t count) const {
        if (gpu_)
            check(cudaMemset(items, 0, count * sizeof(Item)));
        else
            std::memset(items, 0, count * sizeof(Item));
    }

    template <typename Stage>
    void run(Stage stage) const {
        const Size size = size_;
        if (gpu_) {
            const dim3 block(32, 8);
            const dim3 grid((size.width + block.x - 1) / block.x, (size.height + block.y - 1) / block.y);
            each_pixel<<<grid, block>>>(stage, size);
            check(cudaGetLastError());
        } else {
            for (int y = 0; y < size.height; ++y)
                for (int x = 0; x < size.width; ++x) stage(x, y);
        }
    }

private:
    Size size_;
    bool gpu_;
    std::vector<std::unique_ptr<void, void (*)(void*)>> owned_;
};

}  // namespace

struct Detector::State {
    Device device;
    Image<Rgb> colour = device.image<Rgb>();
    Image<std::uint8_t> grey = device.image<std::uint8_t>();
    Image<std::uint16_t> row_sums = device.image<std::uint16_t>();
    Image<std::uint8_t> blurred = device.image<std::uint8_t>();
    Image<std::uint8_t> gradient = device.image<std::uint8_t>();
    unsigned* counts = device.allocate<unsigned>(kLevels);
    Result result;

    State(Size size, Processor processor) : device(size, processor) {
        result.gradient.resize(std::size_t(size.width) * size.height);
    }
};

Detector::Detector(Size size, Processor processor) : state_(new State(size, processor)) {}

Detector::~Detector() = default;

const Result& Detector::process(const std::vector<Rgb>& frame) {
    State& state = *state_;
    const Device& device = state.device;
    Result& result = state.result;
    if (frame.size() != result.gradient.size()) throw std::runtime_error("the frame has the wrong size");

    const Range whole("frame");
    {
        const Range range("upload");
        device.copy(state.colour.pixels, frame.data(), frame.size());
    }
    {
        const Range range("grey");
        device.run(Grey{state.colour, state.grey});
    }
    {
        const Range range("blur");
#if SEPARABLE_BLUR
        device.run(SumRows{state.grey, state.row_sums});
        device.run(BlurColumns{state.row_sums, state.blurred});
#else
        device.run(BlurSquare{state.grey, state.blurred});
#endif
    }
    {
        const Range range("sobel");
        device.run(Sobel{state.blurred, state.gradient});
    }
    {
        const Range range("histogram");
        device.clear(state.counts, kLevels);
        device.run(Histogram{state.gradient, state.counts});
    }
    {
        const Range range("download");
        device.copy(result.gradient.data(), state.gradient.pixels, result.gradient.size());
        device.copy(result.histogram.data(), state.counts, kLevels);
    }
    return result;
}

}  // namespace edges
