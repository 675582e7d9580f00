#include "media/image.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace llama::media {
namespace {

constexpr int weight_bits = 22;
constexpr int32_t one_half = 1 << (weight_bits - 1);

double reach_of(Filter filter) { return filter == Filter::lanczos ? 3 : filter == Filter::bicubic ? 2 : 1; }

double response(Filter filter, double distance) {
    const double x = std::abs(distance);
    if (x >= reach_of(filter)) return 0;
    const auto sinc = [](double t) { return t == 0 ? 1 : std::sin(t * std::numbers::pi) / (t * std::numbers::pi); };
    switch (filter) {
    case Filter::lanczos: return sinc(x) * sinc(x / 3);
    case Filter::bicubic: return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
    default: return 1 - x;
    }
}

// The pixels of a line that one new pixel is made from, and their weights in fixed point.
struct Taps {
    int first;
    std::vector<int32_t> weights;

    int end() const { return first + static_cast<int>(weights.size()); }
};

// For `count` pixels from `begin`, of a line that goes from one length to another. Shrinking widens the filter.
std::vector<Taps> taps_for(int old_length, int new_length, int begin, int count, Filter filter) {
    const double step = static_cast<double>(old_length) / new_length, spread = std::max(step, 1.0);
    const double reach = reach_of(filter) * spread;
    std::vector<Taps> all;
    std::vector<double> exact;
    for (int i = begin; i < begin + count; ++i) {
        if (old_length == new_length) {
            all.push_back({i, {1 << weight_bits}});
            continue;
        }
        const double centre = (i + 0.5) * step;
        const int first = std::max(static_cast<int>(centre - reach + 0.5), 0);
        const int end = std::min(static_cast<int>(centre + reach + 0.5), old_length);
        double total = 0;
        exact.clear();
        for (int x = first; x < end; ++x) total += exact.emplace_back(response(filter, (x - centre + 0.5) / spread));
        Taps& taps = all.emplace_back(Taps{first, {}});
        for (const double weight : exact)
            taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << weight_bits))));
    }
    return all;
}

uint8_t to_byte(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> weight_bits, 0, 255)); }

// The taps count from `left`, here, and from `top` below.
Image across(ImageView image, Box box, std::span<const Taps> columns, int left) {
    Image result({static_cast<int>(columns.size()), box.size.height});
    uint8_t* out = result.at(0, 0);
    for (int y = box.top; y < box.top + box.size.height; ++y) {
        for (const Taps& taps : columns) {
            int32_t sums[]{one_half, one_half, one_half};
            const uint8_t* pixel = image.at(taps.first - left, y);
            for (const int32_t weight : taps.weights) {
                for (int32_t& sum : sums) sum += weight * *pixel++;
            }
            out = std::ranges::transform(sums, out, to_byte).out;
        }
    }
    return result;
}

Image down(ImageView image, Box box, std::span<const Taps> rows, int top) {
    Image result({box.size.width, static_cast<int>(rows.size())});
    std::vector<int32_t> sums(3 * box.size.width);
    for (int y = 0; const Taps& taps : rows) {
        std::ranges::fill(sums, one_half);
        for (int source = taps.first - top; const int32_t weight : taps.weights) {
            std::transform(sums.begin(), sums.end(), image.at(box.left, source++), sums.begin(),
                           [weight](int32_t sum, uint8_t value) { return sum + weight * value; });
        }
        std::ranges::transform(sums, result.at(0, y++), to_byte);
    }
    return result;
}

void copy_box(ImageView from, Box box, Image& to, int left, int top) {
    for (int y = 0; y < box.size.height; ++y)
        std::copy_n(from.at(box.left, box.top + y), 3 * box.size.width, to.at(left, top + y));
}

} // namespace

Image::Image(Size size, Colour colour) : size_(size) {
    if (size.area() > ImageView::max_area)
        fail(Status::invalid_argument, "the projector would make the image ", size.width, " by ", size.height);
    pixels_.resize(3 * size.area());
    for (size_t i = 0; colour != Colour{} && i < pixels_.size(); ++i) pixels_[i] = colour[i % 3];
}

// In two passes, with bytes in between. Across comes first, unless the image loses far more rows than columns.
Image resized(ImageView image, Size size, Filter filter, Box window) {
    const auto columns = taps_for(image.size.width, size.width, window.left, window.size.width, filter);
    const auto rows = taps_for(image.size.height, size.height, window.top, window.size.height, filter);
    const int left = columns.front().first, top = rows.front().first;
    const Box used{left, top, {columns.back().end() - left, rows.back().end() - top}};
    const Box whole{0, 0, window.size};
    if (image.size.height - size.height > 2 * std::max(image.size.width - size.width, 0))
        return across(down(image, used, rows, 0), whole, columns, left);
    return down(across(image, used, columns, 0), whole, rows, top);
}

Image cropped(ImageView image, Box box) {
    Image result(box.size);
    copy_box(image, box, result, 0, 0);
    return result;
}

Image padded(ImageView image, Size size, Colour colour) {
    Image result(size, colour);
    copy_box(image, {0, 0, image.size}, result, (size.width - image.size.width) / 2,
             (size.height - image.size.height) / 2);
    return result;
}

} // namespace llama::media
