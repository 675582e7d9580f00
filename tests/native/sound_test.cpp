#include "media/sound.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "check.h"
#include "media/mel.h"

using namespace llama;
using namespace llama::media;

namespace {

constexpr int usual_and_odd_rates[] = {1000,   1009,   8000,   11'025, 15'999,  16'001, 22'050,
                                       44'100, 44'101, 48'000, 96'000, 767'999, 768'000};

std::vector<float> tone(double hertz, int rate, int length) {
    std::vector<float> samples(length);
    for (int i = 0; i < length; ++i) samples[i] = static_cast<float>(std::cos(2 * std::numbers::pi * hertz * i / rate));
    return samples;
}

// How far a tone is from `gain` times itself at 16 kHz, away from its abrupt ends.
double worst_error(double hertz, int rate, float gain) {
    ThreadPool threads(1);
    const int length = 400 * rate / std::min(rate, mel::sample_rate);
    const std::vector<float> made = resampled({tone(hertz, rate, length), rate}, mel::sample_rate, threads);
    const std::vector<float> wanted = tone(hertz, mel::sample_rate, static_cast<int>(made.size()));
    float worst = 0;
    for (size_t i = made.size() / 4; i < made.size() * 3 / 4; ++i)
        worst = std::max(worst, std::abs(made[i] - gain * wanted[i]));
    return worst;
}

} // namespace

// This also finds any delay, and any image above a lower rate's band.
TEST(resampling_keeps_tones_as_they_are) {
    for (const int rate : usual_and_odd_rates) {
        for (const double share : {0.0, 0.013, 0.2, 0.47, 0.77, 0.86, 0.91}) {
            const double hertz = share * std::min(rate, mel::sample_rate) / 2, error = worst_error(hertz, rate, 1);
            CHECK(error < 5e-6, hertz, " Hz at ", rate, " is off by ", error);
        }
    }
}

TEST(resampling_lets_no_alias_through) {
    for (const int rate : usual_and_odd_rates) {
        for (double hertz = mel::sample_rate / 2; hertz <= rate / 2; hertz += 13 + 0.7 * (hertz - 8000)) {
            const double error = worst_error(hertz, rate, 0);
            CHECK(error < 5e-6, hertz, " Hz at ", rate, " leaves ", error);
        }
    }
}

TEST(a_sound_of_any_length_is_resampled_as_if_silence_followed) {
    ThreadPool one(1), three(3);
    for (const int rate : {1000, 44'100, 44'101, 768'000}) {
        for (const int length : {1, 2, 47, 30'001}) {
            std::vector<float> samples = tone(300, rate, length);
            const std::vector<float> made = resampled({samples, rate}, mel::sample_rate, three);
            CHECK(std::ssize(made) == divide_up<int64_t>(int64_t{length} * mel::sample_rate, rate));
            CHECK(made == resampled({samples, rate}, mel::sample_rate, one));
            samples.resize(length + 5000);
            const std::vector<float> longer = resampled({samples, rate}, mel::sample_rate, one);
            for (size_t i = 0; i < made.size(); ++i) CHECK(std::abs(made[i] - longer[i]) < 2e-6, rate, " at ", i);
        }
    }
}

TEST(a_spectrogram_has_a_tone_in_its_bin_and_a_floor_80_decibels_below) {
    ThreadPool threads(2);
    // 1 kHz is 15 of the 45.25 mels up to 8 kHz.
    for (const auto& [n_bins, wanted] : {std::pair{80, 26}, {128, 42}}) {
        const Rows levels = mel::spectrogram(tone(1000, mel::sample_rate, 8000), 100, n_bins, threads);
        CHECK(std::ranges::max_element(levels[20]) - levels[20].begin() == wanted, n_bins, " bins");
        CHECK(std::abs(std::ranges::max(levels.values) - 2 - std::ranges::max(levels[99])) < 1e-6);
    }
}
