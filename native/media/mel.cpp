#include "media/mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

namespace llama::media::mel {
namespace {

constexpr int n_pairs = frame_size / 2;
constexpr double least_power = 1e-10;
constexpr float decades_kept = 8;

using Complex = std::complex<double>;
using Frame = std::array<double, frame_size>;
using Powers = std::array<double, n_pairs + 1>;

// The standard product looks for infinities, which is slow.
Complex times(Complex a, Complex b) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// The FFT of a real frame, as one of half the size on pairs of samples.
class Fourier {
public:
    Fourier() {
        for (int i = 0; i < frame_size; ++i) roots_[i] = std::polar(1.0, -2 * std::numbers::pi * i / frame_size);
    }

    // Under Hann's window.
    Powers powers(const Frame& frame) const {
        const auto windowed = [&](int i) { return frame[i] * (1 - roots_[i].real()) / 2; };
        Pairs pairs;
        for (int i = 0; i < n_pairs; ++i) pairs[i] = {windowed(2 * i), windowed(2 * i + 1)};
        pairs = merged<2, 100>(merged<4, 25>(merged<5, 5>(merged<5, 1>(pairs))));

        Powers powers;
        for (int k = 0; k <= n_pairs; ++k) {
            const Complex own = pairs[k % n_pairs], mirrored = std::conj(pairs[(n_pairs - k) % n_pairs]);
            const Complex of_even = 0.5 * (own + mirrored), of_odd = times({0, -0.5}, own - mirrored);
            const Complex sum = of_even + times(roots_[k], of_odd);
            powers[k] = times(sum, std::conj(sum)).real();
        }
        return powers;
    }

private:
    using Pairs = std::array<Complex, n_pairs>;

    // One of Stockham's passes: each `radix` transforms of this length become one.
    template <int radix, int length>
    Pairs merged(const Pairs& in) const {
        constexpr int count = n_pairs / (radix * length);
        Pairs out;
        for (int k = 0; k < radix * length; ++k) {
            const Complex* const terms = &in[k % length * radix * count];
            for (int i = 0; i < count; ++i) out[k * count + i] = terms[i];
            for (int term = 1; term < radix; ++term) {
                const Complex root = roots_[2 * count * k * term % frame_size];
                for (int i = 0; i < count; ++i) out[k * count + i] += times(root, terms[term * count + i]);
            }
        }
        return out;
    }

    std::array<Complex, frame_size> roots_;
};

// Slaney's scale has 15 equal steps up to 1 kHz, and then 27 for each factor of 6.4.
double to_mels(double hertz) {
    return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * std::log(hertz / 1000) / std::log(6.4);
}
double to_hertz(double mels) { return mels < 15 ? mels * 1000 / 15 : 1000 * std::pow(6.4, (mels - 15) / 27); }

// A triangle of unit area, from the peak of the bin before to that of the next.
class Bin {
public:
    Bin(int index, int n_bins) {
        constexpr double spacing = double{sample_rate} / frame_size;
        const auto corner = [&](int i) { return to_hertz(to_mels(sample_rate / 2) * (index + i) / (n_bins + 1)); };
        const double low = corner(0), peak = corner(1), high = corner(2);
        first_ = static_cast<int>(low / spacing) + 1;
        for (double hertz = first_ * spacing; hertz < high; hertz += spacing)
            weights_.push_back(std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak)) * 2 /
                               (high - low));
    }

    float level(const Powers& powers) const {
        const double power = std::inner_product(weights_.begin(), weights_.end(), powers.begin() + first_, 0.0);
        return static_cast<float>(std::log10(std::max(power, least_power)));
    }

private:
    int first_;
    std::vector<double> weights_;
};

// The samples and their silence have this length, and are mirrored at both ends.
Frame frame_around(int64_t centre, std::span<const float> samples, int64_t length) {
    Frame frame;
    for (int i = 0; i < frame_size; ++i) {
        const int64_t unfolded = std::abs(centre - frame_size / 2 + i);
        const int64_t at = std::min(unfolded, 2 * (length - 1) - unfolded);
        frame[i] = at < std::ssize(samples) ? samples[at] : 0;
    }
    return frame;
}

} // namespace

Rows spectrogram(std::span<const float> samples, int n_frames, int n_bins, ThreadPool& threads) {
    const Fourier fourier;
    std::vector<Bin> bins;
    for (int i = 0; i < n_bins; ++i) bins.emplace_back(i, n_bins);

    Rows levels(n_frames, n_bins);
    std::ranges::fill(levels.values, static_cast<float>(std::log10(least_power)));
    const int n_sounding = std::min(n_frames, static_cast<int>((samples.size() + frame_size) / hop));
    threads.for_each(n_sounding, [&](int frame, int) {
        const Powers powers = fourier.powers(frame_around(int64_t{frame} * hop, samples, int64_t{n_frames} * hop));
        std::ranges::transform(bins, levels[frame].begin(), [&](const Bin& bin) { return bin.level(powers); });
    });

    const float lowest = std::ranges::max(levels.values) - decades_kept;
    for (float& level : levels.values) level = (std::max(level, lowest) + 4) / 4;
    return levels;
}

} // namespace llama::media::mel
