#include "runtime/calibration/calibration.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"
#include "gguf/writer.h"
#include "quant/feedback/rounder.h"
#include "runtime/calibration/encoding.h"
#include "runtime/calibration/survey.h"

namespace llama {
namespace {

using enum Type;
using Step = QuantizePlan::Step;

constexpr float survey_share = 0.45f; // of the time

// Smallest first.
constexpr Type candidates[] = {iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, q2_k, iq3_xxs, q3_k, iq3_s, iq4_xs,
                               q4_k,  q4_0,  iq4_nl,  q4_1,   q5_k,  q5_0, q5_1,    q6_k, q8_0,  f16};

// The tensor's own type is among them, and none that takes more room.
TypeOptions options_for(const gguf::TensorInfo& tensor, uint64_t alignment) {
    const auto option = [&](Type type) {
        return TypeOption{type, round_up<uint64_t>(info(type).bytes_of(tensor.count()), alignment)};
    };
    TypeOptions options;
    for (const Type type : candidates) {
        const bool is_smaller = info(type).bytes_of(tensor.count()) < tensor.size;
        if (tensor.shape[0] % info(type).block_size == 0 && is_smaller) options.push_back(option(type));
    }
    options.push_back(option(tensor.type));
    return options;
}

// It gives the file its general.file_type, and a type to any tensor that cannot be measured.
const Mix& mix_nearest_in_size(const gguf::File& model, QuantizeOptions options, uint64_t bytes) {
    const Mix* nearest = nullptr;
    uint64_t least_gap = UINT64_MAX;
    options.allow_requantize = true;
    for (const Mix* mix : mixes_by_size()) {
        options.mix = mix;
        const uint64_t size = gguf::file_size(QuantizePlan(model, options).header);
        const uint64_t gap = std::max(size, bytes) - std::min(size, bytes);
        if (gap < least_gap) nearest = mix, least_gap = gap;
    }
    return *nearest;
}

[[noreturn]] void refuse_size(const gguf::File& smallest, uint64_t max_bytes) {
    double n_weights = 0, n_bytes = 0;
    for (const gguf::TensorInfo& tensor : smallest.tensors()) {
        n_weights += static_cast<double>(tensor.count());
        n_bytes += static_cast<double>(round_up(tensor.size, smallest.alignment()));
    }
    fail(Status::invalid_argument, "it cannot fit in ", max_bytes,
         " bytes: the smallest types that suit its tensors take ", gguf::file_size(smallest), ", which is ",
         std::ceil(800 * n_bytes / n_weights) / 100, " bits a weight");
}

bool gains_from_feedback(const Step& step) {
    return step.type != step.input->type && feedback::rounder_for(step.type).make;
}

} // namespace

Calibration::Calibration(const gguf::File& model, CalibrationText text, const QuantizeRun& run)
    : model_(model), text_(text), run_(run), workers_{ThreadPool(run.n_threads), [this] { run_.progress(done_); }},
      reader_(model, text.chunk_size, workers_), passage_{{text.tokens.begin(), text.tokens.end()}} {
    for (const bool must_multiply : {true, false}) {
        for (int layer = 0; layer < reader_.n_layers(); ++layer) {
            for (const auto& [weight, use] : reader_.weights_in(layer)) {
                if (use.multiplied || !must_multiply) layers_.emplace(weight->name, layer);
            }
        }
    }
}

QuantizePlan Calibration::plan(QuantizeOptions options, uint64_t max_bytes) {
    options.has_text = true;
    if (max_bytes > 0) fit_to_size(options, max_bytes);
    QuantizePlan plan(model_, options);
    plan.sort_by([this](const Step& step) {
        const auto found = layers_.find(step.input->name);
        return found == layers_.end() ? reader_.n_layers() : found->second;
    });
    return plan;
}

void Calibration::fit_to_size(QuantizeOptions& options, uint64_t max_bytes) {
    if (std::ssize(text_.tokens) < 2 * int64_t{text_.chunk_size}) {
        fail(Status::invalid_argument, "the text is too short: fitting a size takes two chunks of ", text_.chunk_size,
             " tokens, and there is one");
    }
    options.mix = &mix_nearest_in_size(model_, options, max_bytes);

    OptionsByTensor open;
    for (const Step& step : QuantizePlan(model_, options).steps) {
        const gguf::TensorInfo& tensor = *step.input;
        const bool takes_blocks = tensor.shape[0] % feedback::strip_width == 0 && tensor.shape[3] == 1;
        if (step.is_pinned || !takes_blocks || !layers_.contains(tensor.name)) continue;
        open[tensor.name] = options_for(tensor, model_.alignment());
        options.chosen[tensor.name] = open[tensor.name].front().type;
    }
    const gguf::File smallest = QuantizePlan(model_, options).header;
    if (gguf::file_size(smallest) > max_bytes) refuse_size(smallest, max_bytes);

    survey(model_, reader_, text_.tokens, open, workers_, [this](float share) { done_ = share * survey_share; });
    done_ = survey_share;

    std::vector<TypeOptions> tensors;
    for (const auto& [name, choices] : open) tensors.push_back(choices);
    const std::vector<Type> types = allocate(tensors, max_bytes - gguf::file_size(smallest));
    for (size_t i = 0; auto& [name, type] : options.chosen) type = types[i++];
}

void Calibration::write(const QuantizePlan& plan, const std::string& path) {
    QuantizeRun run = run_;
    run.progress = [this, start = done_](float share) { run_.progress(done_ = 1 - (1 - start) * (1 - share)); };
    run.encoded = [&](const Step& step) { return encoded(plan, step); };
    quantize(model_, plan, path, run);
}

std::span<const std::byte> Calibration::encoded(const QuantizePlan& plan, const Step& step) {
    const std::string& name = step.input->name;
    if (!gains_from_feedback(step) || !layers_.contains(name)) return {};

    for (; next_layer_ <= layers_.at(name); ++next_layer_) {
        inputs_.emplace(reader_, passage_, next_layer_);
        reader_.release(next_layer_);
    }
    const SharedInputs* const inputs = inputs_->find(*step.input);
    if (!inputs) return {};

    if (!waiting_.contains(name)) {
        std::vector<EncodingJob> jobs;
        for (const Step& other : std::span(&step, plan.steps.data() + plan.steps.size())) {
            if (inputs_->find(*other.input) == inputs && gains_from_feedback(other))
                jobs.push_back({other.input, other.type});
        }
        EncodedTogether together = encode_together(jobs, inputs, reader_.is_looked_up(name), workers_);
        for (size_t i = 0; i < jobs.size(); ++i) waiting_.emplace(jobs[i].tensor->name, std::move(together.tensors[i]));
    }
    current_ = std::move(waiting_.extract(name).mapped().bytes);
    return {current_.data(), current_.size()};
}

} // namespace llama
