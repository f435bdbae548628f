#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <exception>

#include "check.h"
#include "edges.h"

namespace {

constexpr int kLongestSide = 16384;

struct Options {
    long frames = 100;  // 0 runs until a signal comes
    edges::Size size{1280, 720};
    edges::Processor processor = edges::Processor::gpu;
};

volatile std::sig_atomic_t stopping = 0;

void stop(int) { stopping = 1; }

bool parse(int count, char** words, Options& options) {
    edges::Size& size = options.size;
    char extra;
    for (int index = 1; index < count; ++index) {
        const char* name = words[index];
        if (!std::strcmp(name, "--cpu")) {
            options.processor = edges::Processor::cpu;
        } else if (!std::strcmp(name, "--frames") && ++index < count) {
            if (std::sscanf(words[index], "%9ld%c", &options.frames, &extra) != 1) return false;
        } else if (!std::strcmp(name, "--size") && ++index < count) {
            if (std::sscanf(words[index], "%5dx%5d%c", &size.width, &size.height, &extra) != 2) return false;
        } else {
            return false;
        }
    }
    return options.frames >= 0 && std::min(size.width, size.height) > 0 &&
           std::max(size.width, size.height) <= kLongestSide;
}

// Stands in for a camera: a chequerboard over two colour ramps.
std::vector<edges::Rgb> test_card(edges::Size size) {
    std::vector<edges::Rgb> frame;
    for (int y = 0; y < size.height; ++y)
        for (int x = 0; x < size.width; ++x) {
            const std::uint8_t square = (x / 24 + y / 24) % 2 * 255;
            frame.push_back({std::uint8_t(x), square, std::uint8_t(y)});
        }
    return frame;
}

int run(const Options& options) {
    const std::vector<edges::Rgb> frame = test_card(options.size);
    edges::Detector detector(options.size, options.processor);
    const edges::Result* result;
    long done = 0;
    do {
        result = &detector.process(frame);
    } while (++done != options.frames && !stopping);

    const bool correct = is_correct(*result, frame, options.size);
    std::printf("%ld frames of %dx%d on the %s: self-check %s\n", done, options.size.width,
                options.size.height, options.processor == edges::Processor::gpu ? "GPU" : "CPU",
                correct ? "passed" : "FAILED");
    return correct ? 0 : 1;
}

}  // namespace

int main(int count, char** words) {
    Options options;
    if (!parse(count, words, options)) {
        std::fputs("usage: image-pipeline [--frames N, or 0 for ever] [--size WIDTHxHEIGHT] [--cpu]\n", stderr);
        return 2;
    }
    std::signal(SIGINT, stop);
    std::signal(SIGTERM, stop);
    try {
        return run(options);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "image-pipeline: %s\n", error.what());
        return 1;
    }
}
