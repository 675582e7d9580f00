#include "runtime/context.h"

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"

namespace llama {
namespace {

constexpr int64_t poll_interval_us = 50'000;

int checked(const char* name, int64_t value, int64_t highest) {
    if (value < 1 || value > highest) fail(Status::invalid_argument, name, " must be 1 to ", highest, ", not ", value);
    return static_cast<int>(value);
}

int context_length(const ContextOptions& options, const Hyperparameters& sizes) {
    const int64_t own = std::min<int64_t>(sizes.n_ctx_train, ContextOptions::max_tokens);
    return checked("n_ctx", options.n_ctx != 0 ? options.n_ctx : own, ContextOptions::max_tokens);
}

Hyperparameters with_overrides(Hyperparameters sizes, const ContextOptions& options) {
    const auto override_with = [](float& setting, float value, const char* name) {
        if (!std::isfinite(value) || value < 0) fail(Status::invalid_argument, name, " cannot be ", value);
        if (value > 0) setting = value;
    };
    override_with(sizes.rope_base, options.rope_base, "rope_freq_base");
    override_with(sizes.rope_scale, options.rope_scale, "rope_freq_scale");
    return sizes;
}

} // namespace

Context::Context(const Model& model, const ContextOptions& options)
    : counters{now_us()}, model_(model), sizes_(with_overrides(model.sizes(), options)),
      n_ctx_(context_length(options, sizes_)),
      n_ubatch_(
          checked("n_ubatch", std::min({options.n_ubatch, ContextOptions::max_micro_batch, int64_t{n_ctx_}}), n_ctx_)),
      graph_(model.graph(sizes_, {0, sizes_.n_layer})), pages_(model.residence().make_pages(graph_)),
      executor_(model.residence().compile(graph_, *pages_, n_ubatch_)),
      cache_(*pages_, std::max(checked("n_seq_max", options.n_sequences, ContextOptions::max_sequences),
                               options.spare_sequences ? 256 : 1)),
      checker_(cache_, sizes_.n_vocab, n_ctx_) {
    set_threads(options.n_threads, options.n_threads_batch);
    if (n_ctx_ / options.n_sequences > sizes_.n_ctx_train) {
        log(LogLevel::warning, "n_ctx is ", n_ctx_, ", but the model was trained on ", sizes_.n_ctx_train,
            " tokens and may falter beyond them");
    }
}

void Context::set_threads(int for_single_tokens, int for_batches) {
    const auto pool_of = [](int size, std::shared_ptr<ThreadPool> old) {
        return old && old->size() == size && !old->lost_to_fork() ? old : std::make_shared<ThreadPool>(size);
    };
    auto single = pool_of(for_single_tokens > 0 ? for_single_tokens : usable_cores(), single_threads_);
    batch_threads_ = for_batches <= 0 || for_batches == single->size() ? single : pool_of(for_batches, batch_threads_);
    single_threads_ = std::move(single);
}

void Context::decode(const Batch& batch) {
    const int64_t start = now_us();
    const std::span<const int32_t> positions = checker_.check(batch);
    if (single_threads_->lost_to_fork()) set_threads(n_threads(), n_threads_batch());

    output_tokens_.clear();
    try {
        for (int i = 0; i < batch.n_tokens; ++i) {
            if (batch.wants_output(i)) output_tokens_.push_back(i);
        }
        // The room that a long prompt's logits once took is not kept for ever.
        const size_t bytes = output_tokens_.size() * sizes_.n_vocab * sizeof(float);
        if (logits_.size() < bytes || logits_.size() > bytes + (size_t{32} << 20)) logits_ = Buffer(bytes, "logits");

        float* logits = logits_.as<float>();
        for (int begin = 0, end; begin < batch.n_tokens; begin = end) {
            end = end_of_micro_batch(batch, begin);
            logits += run_micro_batch(batch, begin, positions.subspan(begin, end - begin), logits) * sizes_.n_vocab;
        }
    } catch (...) {
        output_tokens_.clear();
        throw;
    }

    Work& work = batch.n_tokens == 1 ? counters.single_tokens : counters.batches;
    work.tokens += batch.n_tokens;
    work.microseconds += now_us() - start;
}

// Tokens that several sequences share are computed for the first and copied to the rest, so they run apart from
// tokens that would see those copies.
int Context::end_of_micro_batch(const Batch& batch, int begin) const {
    const std::span<const int32_t> first = batch.sequences(begin);
    const auto belongs = [&](std::span<const int32_t> sequences) {
        return first.size() == 1 ? sequences.size() == 1 : std::ranges::equal(sequences, first);
    };
    int end = begin + 1;
    while (end < batch.n_tokens && end - begin < n_ubatch_ && belongs(batch.sequences(end))) ++end;
    return end;
}

size_t Context::run_micro_batch(const Batch& batch, int begin, std::span<const int32_t> positions, float* logits) {
    poll(true);
    model_.check_source();
    output_rows_.clear();
    for (int row = 0; row < std::ssize(positions); ++row) {
        if (batch.wants_output(begin + row)) output_rows_.push_back(row);
    }

    try {
        claim_slots(batch, begin, positions);
        executor_->run({
            .positions = positions,
            .tokens = batch.tokens ? batch.tokens + begin : nullptr,
            .vectors = batch.vectors ? batch.vectors + static_cast<size_t>(begin) * sizes_.n_embd : nullptr,
            .runs = runs_,
            .outputs = output_rows_,
            .result = logits,
            .threads = positions.size() == 1 ? *single_threads_ : *batch_threads_,
            .poll = [this] { poll(false); },
            .observe = statistics_ ? [this](auto&&... seen) { statistics_->add(seen...); } : InputObserver(),
        });
    } catch (...) {
        for (size_t i = 0; i < runs_.size(); ++i) cache_.truncate(run_sequences_[i], runs_[i].first_slot);
        throw;
    }

    const std::span<const int32_t> sequences = batch.sequences(begin);
    for (const int32_t other : sequences.subspan(1)) cache_.copy(sequences[0], other, cache_.length(sequences[0]));
    ++counters.replays;
    return output_rows_.size();
}

void Context::claim_slots(const Batch& batch, int begin, std::span<const int32_t> positions) {
    runs_.clear();
    run_sequences_.clear();
    for (int row = 0; row < std::ssize(positions); ++row) {
        const int32_t seq = batch.sequences(begin + row).front();
        if (runs_.empty() || run_sequences_.back() != seq) {
            run_sequences_.push_back(seq);
            runs_.push_back({.first_row = row, .n_rows = 0, .first_slot = cache_.length(seq), .pages = {}});
        }
        cache_.append(seq, positions[row]);
        ++runs_.back().n_rows;
    }
    for (size_t i = 0; i < runs_.size(); ++i) runs_[i].pages = cache_.pages(run_sequences_[i]);
}

void Context::poll(bool at_once) {
    if (!should_abort || (!at_once && now_us() < next_poll_us_)) return;
    if (should_abort()) fail(Status::aborted, "decoding was aborted");
    next_poll_us_ = now_us() + poll_interval_us;
}

float* Context::all_logits() const {
    if (output_tokens_.empty()) fail(Status::invalid_argument, "the latest batch produced no logits");
    return logits_.as<float>();
}

float* Context::logits(int i) const {
    float* const all = all_logits();
    const auto found = std::ranges::lower_bound(output_tokens_, i);
    const ptrdiff_t row = i < 0 ? std::ssize(output_tokens_) + i : found - output_tokens_.begin();
    if (i < 0 ? row < 0 : found == output_tokens_.end() || *found != i) {
        fail(Status::invalid_argument, "the latest batch has no logits at index ", i);
    }
    return all + row * sizes_.n_vocab;
}

} // namespace llama
