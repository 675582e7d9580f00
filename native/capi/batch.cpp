#include <cstdlib>

#include "capi/boundary.h"

using namespace llama;
using namespace llama::capi;

namespace {

template <class T>
void allocate(T*& array, size_t count) {
    // One spare, so that an empty batch has pointers too, and the list of id lists ends with a null.
    array = static_cast<T*>(std::calloc(count + 1, sizeof(T)));
    if (!array) throw std::bad_alloc();
}

} // namespace

llama_batch llama_batch_get_one(llama_token* tokens, int32_t n_tokens) {
    llama_batch batch{};
    batch.n_tokens = n_tokens;
    batch.token = tokens;
    return batch;
}

llama_batch llama_batch_init(int32_t n_tokens, int32_t embd, int32_t n_seq_max) {
    llama_batch batch{};
    const llama_status status = guard_status([&] {
        if (n_tokens < 0 || embd < 0 || n_seq_max < 0)
            fail(Status::invalid_argument, "a batch's sizes cannot be negative");
        const auto count = static_cast<size_t>(n_tokens);
        embd > 0 ? allocate(batch.embd, count * embd) : allocate(batch.token, count);
        allocate(batch.pos, embd > 0 ? 4 * count : count); // multi-section RoPE reads four axes
        allocate(batch.n_seq_id, count);
        allocate(batch.logits, count);
        allocate(batch.seq_id, count);
        for (size_t i = 0; i < count; ++i) allocate(batch.seq_id[i], n_seq_max);
    });
    if (status == LLAMA_STATUS_OK) return batch;
    llama_batch_free(batch);
    return {};
}

void llama_batch_free(llama_batch batch) {
    for (llama_seq_id** ids = batch.seq_id; ids && *ids; ++ids) std::free(*ids);
    std::free(batch.seq_id);
    std::free(batch.logits);
    std::free(batch.n_seq_id);
    std::free(batch.pos);
    std::free(batch.embd);
    std::free(batch.token);
}
