// Fits a group of weights that share a scale: the entries, signs and shifts, for four scales at once.
#pragma once

#include <cmath>

#include "quant/encode/codebook_index.h"

namespace llama::codebook {

// What a format stores beside its entries.
enum class Freedom {
    signs,       // a sign for each weight
    even_signs,  // the same, but an even number of each eight are negative
    octet_shift, // `shift` is added to, or taken from, each eight values
    group_shift, // or all those of a group
};

inline constexpr float shift = 0.125f;

// How eight weights are stored.
struct Octet {
    uint16_t entries[2]; // the second only where entries are four wide
    uint8_t negative;    // a bit for each sign, or one for the shift
};

// The weighted squared error of fixed codes as a function of their scale, less that of storing zeros.
struct ErrorCurve {
    Floats cross{};  // the sum of importance * value * code
    Floats energy{}; // the sum of importance * code^2

    Floats at(Floats scales) const { return scales * (scales * energy - 2 * cross); }
    Floats best_scales() const { return cross / energy; }
};

// A choice of codes for each lane.
template <int n_octets>
struct Fits {
    ErrorCurve error;
    Ints codes[n_octets] = {}; // first entry | second entry << 12 | negative << 24

    Octet octet(int o, int lane) const {
        const auto code = static_cast<uint32_t>(codes[o][lane]);
        return {{static_cast<uint16_t>(code & 0xfff), static_cast<uint16_t>(code >> 12 & 0xfff)},
                static_cast<uint8_t>(code >> 24)};
    }

    void keep_better(const Fits& other, Floats scales) {
        const Ints better = other.error.at(scales) < error.at(scales);
        error.cross = better ? other.error.cross : error.cross;
        error.energy = better ? other.error.energy : error.energy;
        for (int o = 0; o < n_octets; ++o) codes[o] = better ? other.codes[o] : codes[o];
    }
};

template <class Format>
class GroupFitter {
public:
    static constexpr int n_octets = Format::group_size / 8, width = Format::book.width;

    explicit GroupFitter(const Index<width>& index) : index_(index) {}

    // Every importance is above zero.
    Fits<n_octets> fit(const float* values, const float* importance, Floats scales) const {
        Fits<n_octets> fits = fit_octets(values, importance, scales, false);
        if (Format::freedom == Freedom::group_shift) {
            fits.keep_better(fit_octets(values, importance, scales, true), scales);
        }
        return fits;
    }

private:
    Fits<n_octets> fit_octets(const float* values, const float* importance, Floats scales, bool shift_down) const {
        Fits<n_octets> fits;
        for (int o = 0; o < n_octets; ++o) {
            const Fits<1> octet = fit_octet(values + 8 * o, importance + 8 * o, scales, shift_down);
            fits.error.cross += octet.error.cross;
            fits.error.energy += octet.error.energy;
            fits.codes[o] = octet.codes[0];
        }
        return fits;
    }

    Fits<1> fit_octet(const float* values, const float* importance, Floats scales, bool shift_down) const {
        if constexpr (Format::freedom == Freedom::group_shift) {
            return search(values, importance, scales, shift_down ? -shift : shift, shift_down);
        } else if constexpr (Format::freedom == Freedom::octet_shift) {
            Fits<1> fits = search(values, importance, scales, shift, 0);
            fits.keep_better(search(values, importance, scales, -shift, 1), scales);
            return fits;
        } else {
            float magnitudes[8];
            unsigned negative = 0;
            for (int i = 0; i < 8; ++i) {
                magnitudes[i] = std::fabs(values[i]);
                negative |= unsigned{values[i] < 0} << i;
            }
            if (Format::freedom == Freedom::even_signs && std::popcount(negative) % 2 != 0) {
                return search_with_a_wrong_sign(magnitudes, importance, scales, negative);
            }
            return search(magnitudes, importance, scales, 0, negative);
        }
    }

    // A wrong sign costs importance * magnitude * code. The codes are not known yet, so the cheapest few are tried.
    Fits<1> search_with_a_wrong_sign(float (&magnitudes)[8], const float* importance, Floats scales,
                                     unsigned negative) const {
        float costs[8];
        for (int i = 0; i < 8; ++i) costs[i] = importance[i] * magnitudes[i];
        const float worth_trying = 3 * *std::ranges::min_element(costs);

        const auto search_flipping = [&](float* cost) {
            const auto i = cost - costs;
            *cost = std::numeric_limits<float>::max();
            magnitudes[i] = -magnitudes[i];
            const Fits<1> fits = search(magnitudes, importance, scales, 0, negative ^ 1u << i);
            magnitudes[i] = -magnitudes[i];
            return fits;
        };
        Fits<1> fits = search_flipping(std::ranges::min_element(costs));
        for (int tries = 1; tries < 3 && *std::ranges::min_element(costs) < worth_trying; ++tries) {
            fits.keep_better(search_flipping(std::ranges::min_element(costs)), scales);
        }
        return fits;
    }

    Fits<1> search(const float* targets, const float* importance, Floats scales, float offset,
                   unsigned negative) const {
        Fits<1> fits;
        fits.codes[0] += static_cast<int32_t>(negative << 24);
        for (int start = 0; start < 8; start += width) {
            const Ints numbers = index_.nearest(targets + start, importance + start, scales, offset);
            fits.codes[0] |= numbers << (start == 0 ? 0 : 12);
            const auto &a = index_[numbers[0]], &b = index_[numbers[1]];
            const auto &c = index_[numbers[2]], &d = index_[numbers[3]];
            for (int i = 0; i < width; ++i) {
                const Floats code = Floats{a[i], b[i], c[i], d[i]} + offset, weighted = code * importance[start + i];
                fits.error.cross += weighted * targets[start + i];
                fits.error.energy += weighted * code;
            }
        }
        return fits;
    }

    const Index<width>& index_;
};

} // namespace llama::codebook
