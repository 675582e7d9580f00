#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "model/keys.h"

namespace llama {

// How positions become angles.
struct Rope {
    // Leaves fast pairs as they were trained, scales slow ones, and blends those between.
    struct Yarn {
        float fast_turns = 32; // over the original length
        float slow_turns = 1;
        float mix = 1;           // 0: scale every pair
        bool whole_pairs = true; // the blend begins and ends at one
        bool amplifies = true;   // cosines and sines grow with the scale

        bool operator==(const Yarn&) const = default;
    };

    int dimensions = 0; // 0: nothing turns
    float base = 10000;
    float scale = 1; // multiplies positions
    int original_length = 0;
    std::optional<Yarn> yarn = {};
    float magnitude = 1;
    bool divided = true;            // by the file's factors, if it has any
    std::vector<uint8_t> axes = {}; // as in op::RopeAngles
    int n_spectra = 1;              // the frequencies run from fast to slow this many times

    // For an image's patches: the first half of the pairs follows axis 0, and the second axis 1, each at all speeds.
    static Rope of_grid(int dimensions, float base);
    static Rope from_keys(const ArchitectureKeys& keys, int key_size, int n_ctx_train);
    static int checked_dimensions(int dimensions);
    // Deals the pairs to the axes by rope.dimension_sections: in blocks, or in turn.
    void read_sections(const ArchitectureKeys& keys, bool interleaved);

    // `divisors` is empty, or has one for each pair.
    std::vector<float> frequencies(std::span<const float> divisors) const;
    float total_magnitude() const;

    bool operator==(const Rope&) const = default;
};

} // namespace llama
