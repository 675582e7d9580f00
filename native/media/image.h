#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace llama::media {

struct Size {
    int width = 0, height = 0;

    int64_t area() const { return int64_t{width} * height; }
    bool operator==(const Size&) const = default;
};

struct Box {
    int left, top;
    Size size;
};

// Three bytes a pixel, red first, row after row.
struct ImageView {
    static constexpr int max_side = 1 << 16;
    static constexpr int64_t max_area = 1 << 28;

    const uint8_t* pixels;
    Size size;

    const uint8_t* at(int x, int y) const { return pixels + 3 * (int64_t{y} * size.width + x); }
    std::span<const std::byte> bytes() const { return std::as_bytes(std::span(pixels, 3 * size.area())); }
};

using Colour = std::array<uint8_t, 3>;

class Image {
public:
    explicit Image(Size size, Colour colour = {});

    Size size() const { return size_; }
    size_t n_bytes() const { return pixels_.size(); }
    uint8_t* at(int x, int y) { return pixels_.data() + 3 * (int64_t{y} * size_.width + x); }
    operator ImageView() const { return {pixels_.data(), size_}; }

private:
    Size size_;
    std::vector<uint8_t> pixels_;
};

// The values are Pillow's, as checkpoints state them.
enum class Filter { lanczos = 1, bilinear = 2, bicubic = 3 };

// The same bytes as Pillow gives, which is what models are trained on. With a window, only that part is made.
Image resized(ImageView image, Size size, Filter filter, Box window);
inline Image resized(ImageView image, Size size, Filter filter) { return resized(image, size, filter, {0, 0, size}); }

Image cropped(ImageView image, Box box);
// In the middle of a larger canvas.
Image padded(ImageView image, Size size, Colour colour);

} // namespace llama::media
