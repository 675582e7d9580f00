#include "runtime/outputs.h"

#include <algorithm>

#include "base/error.h"

namespace llama {
namespace {

// The room that a long prompt's outputs once took is not kept for ever.
void fit(Buffer& buffer, size_t n_floats, const char* purpose) {
    const size_t bytes = n_floats * sizeof(float);
    if (buffer.size() < bytes || buffer.size() > bytes + (size_t{32} << 20)) buffer = Buffer(bytes, purpose);
}

} // namespace

void Outputs::begin(const Batch& batch, const Request& request) {
    clear();
    request_ = request;
    choose_tokens(batch);
    fit(results_, tokens_.size() * request.result_width, "logits");
    fit(embeddings_, tokens_.size() * request.embedding_width, "embeddings");
}

void Outputs::choose_tokens(const Batch& batch) {
    const Pooling pooling = request_.pooling;
    if (pooling == Pooling::none || pooling == Pooling::mean) {
        const bool all = pooling == Pooling::mean || (request_.embedding_width > 0 && !batch.wanted);
        for (int i = 0; i < batch.n_tokens; ++i) {
            if (all || batch.wants_output(i)) tokens_.push_back(i);
        }
        return;
    }
    const bool first = pooling == Pooling::first || (pooling == Pooling::rank && request_.ranks_by_first);
    std::map<int, int> token_of;
    for (int i = 0; i < batch.n_tokens; ++i) {
        for (const int seq : batch.sequences(i)) {
            if (!first || !token_of.contains(seq)) token_of[seq] = i;
        }
    }
    for (const auto& [seq, token] : token_of) tokens_.push_back(token);
    std::ranges::sort(tokens_);
    tokens_.erase(std::ranges::unique(tokens_).begin(), tokens_.end());
}

Outputs::Places Outputs::places(int begin, int end) {
    const size_t first = std::ranges::lower_bound(tokens_, begin) - tokens_.begin();
    rows_.clear();
    for (size_t row = first; row < tokens_.size() && tokens_[row] < end; ++row) rows_.push_back(tokens_[row] - begin);
    const auto place = [&](const Buffer& buffer, int width) {
        return width > 0 ? buffer.as<float>() + first * width : nullptr;
    };
    return {rows_, place(results_, request_.result_width), place(embeddings_, request_.embedding_width)};
}

void Outputs::finish(const Batch& batch) {
    const Pooling pooling = request_.pooling;
    if (pooling == Pooling::none) return;
    const size_t width = pooling == Pooling::rank ? request_.result_width : request_.embedding_width;
    const float* const all = (pooling == Pooling::rank ? results_ : embeddings_).as<float>();
    const bool first = pooling == Pooling::first || (pooling == Pooling::rank && request_.ranks_by_first);

    std::map<int, int> counts;
    for (size_t row = 0; row < tokens_.size(); ++row) {
        const float* const values = all + row * width;
        for (const int seq : batch.sequences(tokens_[row])) {
            std::vector<float>& pooled = pooled_[seq];
            if (counts[seq]++ == 0 || (pooling != Pooling::mean && !first)) {
                pooled.assign(values, values + width);
            } else if (pooling == Pooling::mean) {
                std::transform(values, values + width, pooled.begin(), pooled.begin(), std::plus());
            }
        }
    }
    if (pooling != Pooling::mean) return;
    for (const auto& [seq, count] : counts) {
        for (float& value : pooled_[seq]) value /= static_cast<float>(count);
    }
}

void Outputs::clear() {
    tokens_.clear();
    pooled_.clear();
}

float* Outputs::all_logits() const {
    if (tokens_.empty() || logit_width() == 0) fail(Status::invalid_argument, "the latest batch produced no logits");
    return results_.as<float>();
}

float* Outputs::all_embeddings() const {
    if (tokens_.empty() || request_.embedding_width == 0) {
        fail(Status::invalid_argument, "the latest batch produced no embeddings");
    }
    return embeddings_.as<float>();
}

float* Outputs::pooled(int seq) {
    const auto found = pooled_.find(seq);
    if (found == pooled_.end())
        fail(Status::invalid_argument, "the latest batch has no pooled embedding of sequence ", seq);
    return found->second.data();
}

void Outputs::write(ByteWriter& out) const {
    const auto write_rows = [&](const Buffer& rows, int width) {
        out.put<int32_t>(tokens_.empty() ? 0 : width);
        out.put_bytes({rows.data(), tokens_.size() * width * sizeof(float)});
    };
    out.put_array<int32_t>(tokens_);
    write_rows(results_, logit_width());
    write_rows(embeddings_, request_.embedding_width);
    out.put(static_cast<int32_t>(pooled_.size()));
    for (const auto& [seq, values] : pooled_) {
        out.put<int32_t>(seq);
        out.put_array<float>(values);
    }
}

Outputs Outputs::read(ByteReader& in, const Graph& graph, Pooling pooling) {
    Outputs outputs;
    outputs.tokens_ = in.get_array<int32_t>();
    in.require(std::ranges::is_sorted(outputs.tokens_), "output");
    const auto read_rows = [&](Buffer& rows, int own_width, const char* purpose) {
        const auto width = in.get<int32_t>();
        in.require(width == 0 || width == own_width, "output");
        const std::span<const std::byte> bytes = in.take(outputs.tokens_.size() * width, sizeof(float));
        rows = Buffer(bytes.size(), purpose);
        std::ranges::copy(bytes, rows.data());
        return width;
    };
    outputs.request_.result_width = read_rows(outputs.results_, graph.n_classes ? 0 : graph.result.width, "logits");
    outputs.request_.embedding_width = read_rows(outputs.embeddings_, graph.embedding_width, "embeddings");
    // Scores are of no use to a context that embeds, nor embeddings to one that ranks.
    const int pooled_width = pooling == Pooling::rank ? graph.n_classes : graph.embedding_width;
    for (auto left = in.get<uint32_t>(); left > 0; --left) {
        const auto seq = in.get<int32_t>();
        std::vector<float> values = in.get_array<float>();
        if (std::ssize(values) == pooled_width) outputs.pooled_[seq] = std::move(values);
    }
    return outputs;
}

ptrdiff_t Outputs::row_of(int i, const char* what) const {
    const auto found = std::ranges::lower_bound(tokens_, i);
    const ptrdiff_t row = i < 0 ? std::ssize(tokens_) + i : found - tokens_.begin();
    if (i < 0 ? row < 0 : found == tokens_.end() || *found != i) {
        fail(Status::invalid_argument, "the latest batch has no ", what, " at index ", i);
    }
    return row;
}

} // namespace llama
