// What each stage does to one pixel. The GPU and the CPU run the same code.
#pragma once

#include "edges.h"

namespace edges {

// An image whose border pixels repeat for ever, so that a stencil needs no special cases.
template <typename Pixel>
struct Image {
    Pixel* pixels;
    Size size;

    __host__ __device__ Pixel& operator()(int x, int y) const {
        x = x < 0 ? 0 : x < size.width ? x : size.width - 1;
        y = y < 0 ? 0 : y < size.height ? y : size.height - 1;
        return pixels[y * size.width + x];
    }
};

struct Grey {
    Image<Rgb> in;
    Image<std::uint8_t> out;

    __host__ __device__ void operator()(int x, int y) const {
        const Rgb colour = in(x, y);
        out(x, y) = (77 * colour.red + 150 * colour.green + 29 * colour.blue) >> 8;
    }
};

struct BlurSquare {
    Image<std::uint8_t> in, out;

    __host__ __device__ void operator()(int x, int y) const {
        int sum = 0;
        for (int dy = -kBlurRadius; dy <= kBlurRadius; ++dy)
            for (int dx = -kBlurRadius; dx <= kBlurRadius; ++dx) sum += in(x + dx, y + dy);
        out(x, y) = sum / kBlurArea;
    }
};

// The sum over a square is the sum of its rows' sums, and neighbouring squares share their rows.
struct SumRows {
    Image<std::uint8_t> in;
    Image<std::uint16_t> out;

    __host__ __device__ void operator()(int x, int y) const {
        int sum = 0;
        for (int dx = -kBlurRadius; dx <= kBlurRadius; ++dx) sum += in(x + dx, y);
        out(x, y) = sum;
    }
};

struct BlurColumns {
    Image<std::uint16_t> in;
    Image<std::uint8_t> out;

    __host__ __device__ void operator()(int x, int y) const {
        int sum = 0;
        for (int dy = -kBlurRadius; dy <= kBlurRadius; ++dy) sum += in(x, y + dy);
        out(x, y) = sum / kBlurArea;
    }
};

struct Sobel {
    Image<std::uint8_t> in, out;

    __host__ __device__ void operator()(int x, int y) const {
        const int falling = in(x + 1, y + 1) - in(x - 1, y - 1);
        const int rising = in(x + 1, y - 1) - in(x - 1, y + 1);
        const int across = falling + rising + 2 * (in(x + 1, y) - in(x - 1, y));
        const int down = falling - rising + 2 * (in(x, y + 1) - in(x, y - 1));
        const int length = abs(across) + abs(down);
        out(x, y) = length < kLevels ? length : kLevels - 1;
    }
};

struct Histogram {
    Image<std::uint8_t> in;
    unsigned* counts;

    __host__ __device__ void operator()(int x, int y) const {
#ifdef __CUDA_ARCH__
        atomicAdd(&counts[in(x, y)], 1u);
#else
        ++counts[in(x, y)];
#endif
    }
};

}  // namespace edges
