#include <algorithm>
#include <cmath>

#include "backends/reference/pass.h"

namespace llama::reference {
namespace {

using Vector = std::vector<double>;

double sigmoid(double x) { return activate(Activation::sigmoid, x); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }

double dot(const Vector& a, const Vector& b) {
    double sum = 0;
    for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
    return sum;
}

Vector scaled(Vector vector, double factor) {
    for (double& element : vector) element *= factor;
    return vector;
}

// One head of a scan, at one token.
struct Step {
    const ScanHeads& heads;
    const Pass& pass;
    float* states;
    int t, head;
    const int n_rows = heads.key_size(), n_columns = heads.value_size();
    const Vector query = by_row(heads.queries), key = by_row(heads.keys);

    // This head's part of something that is as wide as the keys.
    Vector by_row(const float* all) const {
        return {all + heads.first_key(head), all + heads.first_key(head) + n_rows};
    }
    Vector by_row(Value all) const { return by_row(pass.rows(all)[t]); }
    // And an element of something as wide as the values.
    float& at(Value all, int column) const { return pass.rows(all)[t][head * n_columns + column]; }
    double value(int column) const { return at(heads.values, column); }

    double read(const Vector& with, int column) const {
        double sum = 0;
        for (int row = 0; row < n_rows; ++row) sum += with[row] * states[heads.index(head, row, column)];
        return sum;
    }

    // Replaces each element of a column with change(row, element).
    void update(int column, auto change) const {
        for (int row = 0; row < n_rows; ++row) {
            float& element = states[heads.index(head, row, column)];
            element = static_cast<float>(change(row, element));
        }
    }
};

void for_each_step(const ScanHeads& heads, const Pass& pass, auto body) {
    for (const Run& run : pass.batch.runs) {
        for (int t = run.first_row; t < run.first_row + run.n_rows; ++t) {
            for (int h = 0; h < heads.count; ++h) body(Step{heads, pass, pass.pages.state(run, heads.state), t, h});
        }
    }
}

} // namespace

void run(const op::Convolve& op, const Pass& pass) {
    const size_t width = op.in.width;
    const std::vector<float> taps = op.taps ? op.taps->decoded() : op.fixed_taps;
    const std::vector<float> bias = op.bias ? op.bias->decoded() : std::vector<float>(width);
    for (const Run& run : pass.batch.runs) {
        float* const history = pass.pages.state(run, op.state);
        for (int t = run.first_row; t < run.first_row + run.n_rows; ++t) {
            std::vector<float> window(history, history + op.span() * width);
            window.insert(window.end(), pass.rows(op.in)[t], pass.rows(op.in)[t] + width);
            for (size_t c = 0; c < width; ++c) {
                double sum = bias[c];
                for (int tap = 0; tap < op.n_taps(); ++tap) {
                    sum += double{taps[(op.taps ? c * op.n_taps() : 0) + tap]} * window[tap * op.dilation * width + c];
                }
                pass.rows(op.out)[t][c] = static_cast<float>(op.silu ? activate(Activation::silu, sum) : sum);
            }
            std::copy(window.begin() + width, window.end(), history);
        }
    }
}

void run(const op::DeltaRule& op, const Pass& pass) {
    const std::vector<float> bias = op.time.bias->decoded(), rates = op.time.rates->decoded();
    const auto unit = [](const Vector& vector) { return scaled(vector, 1 / std::sqrt(dot(vector, vector) + 1e-6)); };
    for_each_step(op.heads, pass, [&](const Step& s) {
        const Vector query = scaled(unit(s.query), 1 / std::sqrt(s.n_rows)), key = unit(s.key);
        const double decay = std::exp(softplus(pass.at(op.time.steps, s.t, s.head) + bias[s.head]) * rates[s.head]);
        for (int j = 0; j < s.n_columns; ++j) {
            const double change = sigmoid(pass.at(op.strengths, s.t, s.head)) * (s.value(j) - decay * s.read(key, j));
            s.update(j, [&](int i, double old) { return decay * old + key[i] * change; });
            s.at(op.out, j) = static_cast<float>(s.read(query, j));
        }
    });
}

void run(const op::SelectiveScan& op, const Pass& pass) {
    const std::vector<float> bias = op.time.bias->decoded(), rates = op.time.rates->decoded();
    const std::vector<float> skips = op.skips->decoded();
    for_each_step(op.heads, pass, [&](const Step& s) {
        for (int j = 0; j < s.n_columns; ++j) {
            const size_t own = op.by_column ? j : s.head;
            const double step = softplus(pass.at(op.time.steps, s.t, own) + bias[own]);
            s.update(j, [&](int i, double old) {
                return std::exp(step * rates[op.by_column ? own * s.n_rows + i : own]) * old +
                       step * s.key[i] * s.value(j);
            });
            s.at(op.out, j) = static_cast<float>(s.read(s.query, j) + skips[own] * s.value(j));
        }
    });
}

void run(const op::Wkv6& op, const Pass& pass) {
    const std::vector<float> bonuses = op.bonus->decoded();
    for_each_step(op.heads, pass, [&](const Step& s) {
        const Vector decays = s.by_row(op.decays), bonus = s.by_row(bonuses.data());
        double match = 0;
        for (int i = 0; i < s.n_rows; ++i) match += s.query[i] * bonus[i] * s.key[i];
        for (int j = 0; j < s.n_columns; ++j) {
            s.at(op.out, j) = static_cast<float>(s.read(s.query, j) + match * s.value(j));
            s.update(j,
                     [&](int i, double old) { return std::exp(-std::exp(decays[i])) * old + s.key[i] * s.value(j); });
        }
    });
}

void run(const op::Wkv7& op, const Pass& pass) {
    const std::vector<float> scales = op.key_scales->decoded(), shares = op.key_shares->decoded();
    const std::vector<float> bonuses = op.bonus->decoded();
    for_each_step(op.heads, pass, [&](const Step& s) {
        const Vector decays = s.by_row(op.decays), strengths = s.by_row(op.strengths);
        const Vector share = s.by_row(shares.data()), bonus = s.by_row(bonuses.data());
        Vector sought = s.by_row(scales.data()), written = s.key;
        double match = 0;
        for (int i = 0; i < s.n_rows; ++i) {
            sought[i] *= s.key[i];
            written[i] *= 1 + (sigmoid(strengths[i]) - 1) * share[i];
            match += s.query[i] * bonus[i] * written[i];
        }
        sought = scaled(sought, 1 / std::max(std::sqrt(dot(sought, sought)), 1e-12));

        for (int j = 0; j < s.n_columns; ++j) {
            const double found = s.read(sought, j);
            s.update(j, [&](int i, double old) {
                const double kept = std::exp(-std::exp(-0.5) * sigmoid(decays[i])) * old;
                return kept - sigmoid(strengths[i]) * sought[i] * found + written[i] * s.value(j);
            });
            s.at(op.out, j) = static_cast<float>(s.read(s.query, j));
            s.at(op.bonus_out, j) = static_cast<float>(match * s.value(j));
        }
    });
}

} // namespace llama::reference
