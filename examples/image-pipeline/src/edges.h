// An edge detector for RGB frames: grey, box blur, Sobel gradient, histogram.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace edges {

constexpr int kBlurRadius = 7;
constexpr int kBlurArea = (2 * kBlurRadius + 1) * (2 * kBlurRadius + 1);
constexpr int kLevels = 256;

struct Size {
    int width;
    int height;
};

struct Rgb {
    std::uint8_t red, green, blue;
};

struct Result {
    std::vector<std::uint8_t> gradient;
    std::array<unsigned, kLevels> histogram;
};

enum class Processor { gpu, cpu };

// Throws std::runtime_error, with CUDA's own words, if a CUDA call fails.
class Detector {
public:
    Detector(Size size, Processor processor);
    ~Detector();

    // The result stays valid until the next call.
    const Result& process(const std::vector<Rgb>& frame);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace edges
