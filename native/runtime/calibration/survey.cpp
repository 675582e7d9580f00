#include "runtime/calibration/survey.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "quant/encode/encoder.h"
#include "runtime/calibration/encoding.h"

namespace llama {
namespace {

constexpr Type probe_type = Type::q4_0;
constexpr int n_bands = 8;
constexpr size_t probed_tokens = 512;
constexpr size_t sample_weights = 1 << 14, least_sample_rows = 8;

// One layer's use of a tensor.
struct Effect {
    std::string tensor;
    bool is_exercised;                     // by the text, as a classifier is not
    std::vector<std::string> streams = {}; // that carry its probe to the end; none from the last layer
    std::vector<double> errors = {};       // for each of the tensor's options, with the probe's as 1
    double size = 0;                       // of the probe's effect
};

// Such as "blk..ffn_up.weight".
std::string kind_of(std::string name) {
    const size_t begin = name.find_first_of("0123456789");
    if (begin != std::string::npos) name.erase(begin, name.find_first_not_of("0123456789", begin) - begin);
    return name;
}

// The first layers differ most from their neighbours, so their bands are the narrowest.
std::string band_of(int layer, int n_layers) {
    return concat(static_cast<int>(n_bands * std::sqrt(static_cast<double>(layer) / (n_layers - 1))));
}

double relative_error(std::span<const float> expected, std::span<const float> found) {
    double error = 0, energy = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
        error += static_cast<double>(found[i] - expected[i]) * (found[i] - expected[i]);
        energy += static_cast<double>(expected[i]) * expected[i];
    }
    return energy > 0 ? error / energy : 0;
}

double kl_divergence(std::span<const float> expected, std::span<const float> found) {
    const float expected_top = std::ranges::max(expected), found_top = std::ranges::max(found);
    double expected_total = 0, found_total = 0, gaps = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
        const float a = expected[i] - expected_top, b = found[i] - found_top;
        const double share = std::exp(a);
        expected_total += share;
        found_total += std::exp(b);
        gaps += share * (a - b);
    }
    return std::max(gaps / expected_total + std::log(found_total / expected_total), 0.0);
}

// The error that a type would add to a product, in evenly spread rows.
double sample_error(const gguf::TensorInfo& tensor, Type type, std::span<const float> importance, double input_noise) {
    const size_t n_columns = tensor.shape[0], n_rows = tensor.shape[1] * tensor.shape[2];
    const size_t n_samples = std::min(std::max(sample_weights / n_columns, least_sample_rows), n_rows);
    const TypeInfo& stored = info(tensor.type);
    std::vector<float> values(n_columns), decoded(n_columns);
    std::vector<std::byte> encoded(info(type).bytes_of(n_columns));
    double error = 0;
    for (size_t sample = 0; sample < n_samples; ++sample) {
        const size_t row = (2 * sample + 1) * n_rows / (2 * n_samples);
        const float* const weights = &importance[row / tensor.shape[1] * n_columns];
        stored.decode(tensor.data + row * stored.bytes_of(n_columns), values.data(), n_columns);
        decoded = values;
        if (type != tensor.type) {
            try {
                encoder_for(type)(values.data(), weights, encoded.data(), n_columns);
            } catch (const Error& refusal) {
                fail(refusal.status(), "in the tensor ", quote(tensor.name), ", ", refusal.what(),
                     "; give that tensor a type");
            }
            info(type).decode(encoded.data(), decoded.data(), n_columns);
        }
        for (size_t c = 0; c < n_columns; ++c) {
            const double value = values[c], gap = decoded[c] - value;
            error += weights[c] * gap * gap + input_noise * value * value;
        }
    }
    return error;
}

class Survey {
public:
    Survey(const gguf::File& model, const Reader& reader, std::span<const int32_t> tokens, OptionsByTensor& options,
           Workers& workers)
        : model_(model), reader_(reader), options_(options), workers_(workers) {
        // Probes are tried on other text than they were made from. A rough one will do, so that is only a share.
        const size_t size = reader.chunk_size(), n_chunks = tokens.size() / size;
        const size_t n_probed = std::clamp<size_t>(probed_tokens / size, 1, n_chunks / 2);
        const size_t n_used = n_probed + divide_up<size_t>(n_chunks, 4);
        for (size_t i = 0; i < n_used; ++i) {
            const auto chunk = tokens.subspan(i * n_chunks / n_used * size, size);
            std::vector<int32_t>& to = (i + n_probed < n_used ? observed_ : clean_).tokens;
            to.insert(to.end(), chunk.begin(), chunk.end());
        }
    }

    void visit(int layer) {
        const size_t first = effects_.size();
        make_probes(layer);
        const std::span effects = std::span(effects_).subspan(first);
        layer + 1 < reader_.n_layers() ? try_in_layer(layer, effects) : try_in_last_layer(effects);
        probes_.clear();
        reader_.release(layer);
    }

    void conclude() {
        fit_to_streams();
        double largest = 0;
        for (const Effect& effect : effects_) largest = std::max(largest, effect.size);
        for (const Effect& effect : effects_) {
            // Even where nothing changed, a smaller error is the safer choice.
            const double size = (effect.is_exercised ? effect.size : largest) + 1e-12;
            TypeOptions& options = options_.at(effect.tensor);
            for (size_t i = 0; i < options.size(); ++i) options[i].loss += size * effect.errors[i];
        }
    }

private:
    void make_probes(int layer) {
        const LayerInputs layer_inputs(reader_, observed_, layer);
        std::vector<const gguf::TensorInfo*> tensors;
        for (const UsedWeight& used : reader_.weights_in(layer)) {
            if (options_.contains(used.weight->name)) tensors.push_back(model_.find_tensor(used.weight->name));
        }
        while (!tensors.empty()) {
            const gguf::TensorInfo* const first = tensors.front();
            const SharedInputs* const inputs = layer_inputs.find(*first);
            std::vector<EncodingJob> jobs;
            for (const gguf::TensorInfo* tensor : std::exchange(tensors, {})) {
                const bool goes_along = tensor == first || (inputs && layer_inputs.find(*tensor) == inputs);
                goes_along ? jobs.push_back({tensor, probe_type}) : tensors.push_back(tensor);
            }
            const bool is_table = reader_.is_looked_up(first->name);
            EncodedTogether encoded = encode_together(jobs, inputs, is_table, workers_);
            for (size_t i = 0; i < jobs.size(); ++i) {
                const gguf::TensorInfo& tensor = *jobs[i].tensor;
                probes_.emplace(tensor.name, std::move(encoded.tensors[i]));
                effects_.push_back({.tensor = tensor.name,
                                    .is_exercised = inputs || is_table,
                                    .errors = errors_of(tensor, encoded.importance, inputs)});
            }
        }
    }

    std::vector<double> errors_of(const gguf::TensorInfo& tensor, std::span<const float> importance,
                                  const SharedInputs* inputs) const {
        // Products with quantized weights round their inputs too, and the longer blocks suffer more from outliers.
        const double short_noise = inputs ? inputs->rounding_noise(32) : 0;
        const double long_noise = inputs ? inputs->rounding_noise(256) : 0;
        const auto error_of = [&](Type type) {
            const uint32_t block = info(type).block_size;
            return sample_error(tensor, type, importance, block == 1 ? 0 : block < 256 ? short_noise : long_noise);
        };
        const TypeOptions& options = options_.at(tensor.name);
        const double unit = error_of(probe_type) + 1e-30;
        std::vector<double> errors(options.size());
        workers_.for_each(options.size(), [&](int i) { errors[i] = error_of(options[i].type) / unit; });
        return errors;
    }

    Replacements probe_of(const Effect& effect) const { return {{effect.tensor, &probes_.at(effect.tensor)}}; }

    void try_in_layer(int layer, std::span<Effect> effects) {
        const Passage before = clean_;
        reader_.advance(clean_, layer);
        std::map<std::string, Replacements> carried;
        for (Effect& effect : effects) {
            Passage probed = before;
            reader_.advance(probed, layer, probe_of(effect));
            effect.size = mean_over_rows(relative_error, clean_.hidden, probed.hidden, clean_.width());
            effect.streams = {kind_of(effect.tensor), band_of(layer, reader_.n_layers())};
            for (const std::string& stream : effect.streams) {
                streams_.try_emplace(stream, before);
                carried[stream].merge(probe_of(effect));
            }
        }
        for (auto& [name, passage] : streams_) reader_.advance(passage, layer, carried[name]);
    }

    void try_in_last_layer(std::span<Effect> effects) {
        const Reader::Results expected = reader_.finish(clean_);
        const auto measure = reader_.predicts() ? kl_divergence : relative_error;
        const auto divergence_of = [&](const Reader::Results& found) {
            return mean_over_rows(measure, expected.rows, found.rows, expected.width);
        };
        for (Effect& effect : effects) effect.size = divergence_of(reader_.finish(clean_, probe_of(effect)));
        for (const auto& [name, passage] : streams_) divergences_[name] = divergence_of(reader_.finish(passage));
    }

    double mean_over_rows(auto measure, std::span<const float> expected, std::span<const float> found,
                          size_t width) const {
        std::vector<double> rows(expected.size() / width);
        workers_.for_each(rows.size(), [&](int row) {
            rows[row] = measure(expected.subspan(row * width, width), found.subspan(row * width, width));
        });
        return std::accumulate(rows.begin(), rows.end(), 0.0) / static_cast<double>(rows.size());
    }

    // Iterative proportional fitting: scales the effects in each stream in turn, to add up to its divergence.
    void fit_to_streams() {
        std::map<std::string, std::vector<double*>> members;
        for (Effect& effect : effects_) {
            for (const std::string& stream : effect.streams) members[stream].push_back(&effect.size);
        }
        for (int round = 0; round < 30; ++round) {
            for (const auto& [stream, sizes] : members) {
                double total = 0;
                for (const double* size : sizes) total += *size;
                for (double* size : sizes) *size = total > 0 ? *size / total * divergences_.at(stream) : 0;
            }
        }
    }

    const gguf::File& model_;
    const Reader& reader_;
    OptionsByTensor& options_;
    Workers& workers_;

    Passage observed_; // whose inputs the probes are made for
    Passage clean_;
    std::map<std::string, Passage> streams_;
    std::map<std::string, double> divergences_;
    std::map<std::string, EncodedTensor> probes_; // of the current layer
    std::vector<Effect> effects_;
};

} // namespace

void survey(const gguf::File& model, const Reader& reader, std::span<const int32_t> tokens, OptionsByTensor& options,
            Workers& workers, const std::function<void(float)>& progress) {
    Survey survey(model, reader, tokens, options, workers);
    for (int layer = 0; layer < reader.n_layers(); ++layer) {
        progress(static_cast<float>(layer) / static_cast<float>(reader.n_layers()));
        survey.visit(layer);
    }
    survey.conclude();
}

} // namespace llama
