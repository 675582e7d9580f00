#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "memory/byte_stream.h"
#include "model/hyperparameters.h"
#include "runtime/batch.h"

namespace llama {

// What the latest batch produced: logits or scores, embeddings, and each sequence's pooled embedding.
class Outputs {
public:
    struct Request {
        int result_width;    // 0: no result
        int embedding_width; // 0: no embeddings
        Pooling pooling;
        bool ranks_by_first; // token of a sequence, and not by its last
    };

    // Where the outputs of some of a batch's tokens go.
    struct Places {
        std::span<const int> rows; // counted from the first of those tokens
        float* results;
        float* embeddings;
    };

    // Picks the tokens that have outputs, and makes room.
    void begin(const Batch& batch, const Request& request);
    Places places(int begin, int end);
    void finish(const Batch& batch);
    void clear();
    // Those of the batch that have an output, rising.
    std::span<const int32_t> tokens() const { return tokens_; }

    // For token `i` of the batch, or counting back through the outputs if negative.
    float* logits(int i) const { return all_logits() + row_of(i, "logits") * request_.result_width; }
    float* embedding(int i) const { return all_embeddings() + row_of(i, "embedding") * request_.embedding_width; }
    float* all_logits() const;
    float* all_embeddings() const;
    float* pooled(int seq);

    // As part of a saved state.
    void write(ByteWriter& out) const;
    static Outputs read(ByteReader& in, const Graph& graph, Pooling pooling);

private:
    int logit_width() const { return request_.pooling == Pooling::rank ? 0 : request_.result_width; }
    void choose_tokens(const Batch& batch);
    ptrdiff_t row_of(int i, const char* what) const;

    Request request_{};
    std::vector<int> tokens_; // the batch index of each row
    std::vector<int> rows_;
    Buffer results_, embeddings_;
    std::map<int, std::vector<float>> pooled_;
};

} // namespace llama
