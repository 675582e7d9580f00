#include "capi/context_handle.h"

using namespace llama;
using namespace llama::capi;

static_assert(static_cast<int>(Pooling::rank) == LLAMA_POOLING_TYPE_RANK);

enum llama_pooling_type llama_pooling_type(const llama_context* ctx) {
    return guard(LLAMA_POOLING_TYPE_UNSPECIFIED,
                 [&] { return static_cast<enum llama_pooling_type>(live(ctx).context.pooling()); });
}

void llama_set_embeddings(llama_context* ctx, bool embeddings) {
    guard_void([&] { idle(ctx).wants_embeddings = embeddings; });
}

void llama_set_causal_attn(llama_context* ctx, bool causal_attn) {
    guard_void([&] { idle(ctx).causal = causal_attn; });
}

float* llama_get_embeddings(llama_context* ctx) {
    return guard_pointer([&] { return live(ctx).context.outputs().all_embeddings(); });
}

float* llama_get_embeddings_ith(llama_context* ctx, int32_t i) {
    return guard_pointer([&] { return live(ctx).context.outputs().embedding(i); });
}

float* llama_get_embeddings_seq(llama_context* ctx, llama_seq_id seq_id) {
    return guard_pointer([&] { return live(ctx).context.outputs().pooled(seq_id); });
}
