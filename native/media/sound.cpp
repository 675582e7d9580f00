#include "media/sound.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "media/rows.h"

namespace llama::media {
namespace {

// The filter is a sinc under Kaiser's window. It is near soxr's usual one, with which most training data is prepared.
// Times are in samples of the lower rate.
constexpr double cutoff = 0.9555; // of that rate's band
constexpr double reach = 96;      // to each side
constexpr double kaiser_beta = 12.8;
constexpr double finest_step = 1.0 / 1024; // Between such steps, a straight line is right to six digits.

double bessel_i0(double x) {
    double sum = 1;
    for (double k = 1, term = 1; term > 1e-10 * sum; ++k) sum += term *= x * x / (4 * k * k);
    return sum;
}

double impulse_response(double time) {
    static const double window_peak = bessel_i0(kaiser_beta);
    if (std::abs(time) >= reach) return 0;
    const double angle = std::numbers::pi * cutoff * time, along = time / reach;
    const double window = bessel_i0(kaiser_beta * std::sqrt(1 - along * along)) / window_peak;
    return cutoff * window * (time == 0 ? 1 : std::sin(angle) / angle);
}

// In separate sums, which the compiler can keep in vectors without reordering any.
float sum_of_products(const float* first, const float* second, int64_t count) {
    constexpr int n_sums = 16;
    float sums[n_sums] = {};
    for (; count >= n_sums; count -= n_sums, first += n_sums, second += n_sums) {
        for (int i = 0; i < n_sums; ++i) sums[i] += first[i] * second[i];
    }
    return std::inner_product(first, first + count, second, std::accumulate(sums, sums + n_sums, 0.0f));
}

// A new sample falls between two old ones, at one of so many phases. Usual rates have few, and each gets a row of
// weights. Odd rates have thousands, and blend the two nearest rows.
class Resampler {
public:
    Resampler(Sound sound, int rate)
        : sound_(sound), rate_(rate), spacing_(std::min(1.0, static_cast<double>(rate) / sound.rate)),
          n_phases_(std::min(rate / std::gcd(rate, sound.rate), static_cast<int>(std::ceil(spacing_ / finest_step)))),
          n_before_(static_cast<int>(reach / spacing_)), weights_(n_phases_ + 1, 2 * n_before_ + 2) {
        for (int phase = 0; phase <= n_phases_; ++phase) {
            const double centre = n_before_ + static_cast<double>(phase) / n_phases_;
            for (int i = 0; float& weight : weights_[phase])
                weight = static_cast<float>(spacing_ * impulse_response((i++ - centre) * spacing_));
        }
    }

    float operator[](int64_t index) const {
        const int64_t time = index * sound_.rate, start = time / rate_ - n_before_, phases = time % rate_ * n_phases_;
        const float value = filtered(start, phases / rate_);
        if (phases % rate_ == 0) return value;
        const float share = static_cast<float>(phases % rate_) / static_cast<float>(rate_);
        return value + share * (filtered(start, phases / rate_ + 1) - value);
    }

private:
    // There is silence beyond both ends.
    float filtered(int64_t start, int64_t phase) const {
        const int64_t begin = std::max<int64_t>(start, 0);
        const int64_t end = std::min<int64_t>(start + weights_.width, std::ssize(sound_.samples));
        return sum_of_products(&sound_.samples[begin], &weights_[phase][begin - start], end - begin);
    }

    const Sound sound_;
    const int rate_;
    const double spacing_; // of the old samples
    const int n_phases_;
    const int n_before_;
    Rows weights_;
};

} // namespace

std::vector<float> resampled(Sound sound, int rate, ThreadPool& threads) {
    if (rate == sound.rate) return {sound.samples.begin(), sound.samples.end()};
    constexpr int64_t task_size = 4096;
    const Resampler resampler(sound, rate);
    const int64_t length = sound.length_at(rate);
    std::vector<float> samples(length);
    threads.for_each(static_cast<int>(divide_up(length, task_size)), [&](int task, int) {
        for (int64_t i = task * task_size; i < std::min(length, (task + 1) * task_size); ++i) samples[i] = resampler[i];
    });
    return samples;
}

} // namespace llama::media
