#include "check.h"

#include <algorithm>
#include <cstdlib>

namespace {

constexpr int kSteps = 8;  // the reference is slow, so it samples a lattice that includes the borders

struct Reference {
    const std::vector<edges::Rgb>& frame;
    edges::Size size;

    static int clamp(int position, int length) { return std::min(std::max(position, 0), length - 1); }

    int grey(int x, int y) const {
        const edges::Rgb colour = frame[clamp(y, size.height) * size.width + clamp(x, size.width)];
        return (77 * colour.red + 150 * colour.green + 29 * colour.blue) / 256;
    }

    int blurred(int x, int y) const {
        int sum = 0;
        for (int dy = -edges::kBlurRadius; dy <= edges::kBlurRadius; ++dy)
            for (int dx = -edges::kBlurRadius; dx <= edges::kBlurRadius; ++dx)
                sum += grey(clamp(x, size.width) + dx, clamp(y, size.height) + dy);
        return sum / edges::kBlurArea;
    }

    int gradient(int x, int y) const {
        int across = 0, down = 0;
        for (int dy = -1; dy <= 1; ++dy)
            for (int dx = -1; dx <= 1; ++dx) {
                const int value = blurred(x + dx, y + dy);
                across += value * dx * (2 - std::abs(dy));
                down += value * dy * (2 - std::abs(dx));
            }
        return std::min(std::abs(across) + std::abs(down), edges::kLevels - 1);
    }
};

}  // namespace

bool is_correct(const edges::Result& result, const std::vector<edges::Rgb>& frame, edges::Size size) {
    const Reference reference{frame, size};
    for (int row = 0; row <= kSteps; ++row)
        for (int column = 0; column <= kSteps; ++column) {
            const int x = column * (size.width - 1) / kSteps, y = row * (size.height - 1) / kSteps;
            if (result.gradient[y * size.width + x] != reference.gradient(x, y)) return false;
        }

    std::array<unsigned, edges::kLevels> counts{};
    for (const std::uint8_t level : result.gradient) ++counts[level];
    return counts == result.histogram;
}
