#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "capi/context_handle.h"
#include "runtime/draft_head.h"

using namespace llama;
using namespace llama::capi;

namespace {

// Of an enum that runs from -1, for the model's own.
int choice(const char* name, const auto& value, int highest) {
    const auto id = static_cast<int32_t>(id_of(value));
    if (id < -1 || id > highest) fail(Status::invalid_argument, name, " cannot be ", id);
    return id;
}

RopeOverrides rope_overrides(const llama_context_params& params) {
    const int scaling = choice("rope_scaling_type", params.rope_scaling_type, LLAMA_ROPE_SCALING_TYPE_MAX_VALUE);
    return {
        .scaling = static_cast<RopeOverrides::Scaling>(scaling),
        .base = params.rope_freq_base,
        .scale = params.rope_freq_scale,
        .magnitude = std::max(params.yarn_attn_factor, 0.0f),
        .yarn_mix = params.yarn_ext_factor < 0 ? std::nullopt : std::optional(params.yarn_ext_factor),
        .fast_turns = std::max(params.yarn_beta_fast, 0.0f),
        .slow_turns = std::max(params.yarn_beta_slow, 0.0f),
        .original_length = params.yarn_orig_ctx,
    };
}

ContextOptions context_options(const llama_context_params& params) {
    check_reserved(params);
    const int pooling = choice("pooling_type", params.pooling_type, LLAMA_POOLING_TYPE_RANK);
    choice("attention_type", params.attention_type, LLAMA_ATTENTION_TYPE_NON_CAUSAL);
    if (params.n_batch == 0) fail(Status::invalid_argument, "n_batch cannot be 0");
    return {
        .n_ctx = params.n_ctx,
        .n_ubatch = params.n_ubatch != 0 ? params.n_ubatch : params.n_batch,
        .n_sequences = std::max(params.n_seq_max, 1u),
        .spare_sequences = params.kv_unified,
        .n_threads = params.n_threads,
        .n_threads_batch = params.n_threads_batch,
        .key_type = Type{id_of(params.type_k)},
        .value_type = Type{id_of(params.type_v)},
        .n_checkpoints = params.n_checkpoints,
        .whole_windows = params.swa_full,
        .rope = rope_overrides(params),
        .pooling = pooling < 0 ? std::nullopt : std::optional(static_cast<Pooling>(pooling)),
    };
}

int32_t run(llama_context* ctx, const llama_batch& batch, void (Context::*stage)(const Batch&),
            const llama_media_place* places = nullptr, size_t n_places = 0) {
    return decode_result(guard_status([&] {
        Context& context = idle(ctx);
        const Decoding running(ctx->memory);
        Batch given{batch.n_tokens, batch.token, batch.embd, batch.pos, batch.n_seq_id, batch.seq_id, batch.logits};
        given.has_axes = context.has_axes() && batch.embd && batch.pos;
        std::vector<MediaPlace> media;
        for (size_t i = 0; i < n_places; ++i) {
            const llama_media_place& place = not_null(places, "places")[i];
            media.push_back({&own_media(ctx, place.media), place.seq_id, place.pos});
        }
        given.media = media;
        (context.*stage)(given);
    }));
}

int32_t count_of(const llama_context* ctx, int (Context::*count)() const) {
    return guard(0, [&] { return (live(ctx).context.*count)(); });
}

const std::vector<InputStatistics::Entry>& statistics_of(const llama_context* ctx) {
    const InputStatistics* statistics = live(ctx).context.statistics();
    if (!statistics) fail(Status::invalid_argument, "the context is not collecting statistics");
    return statistics->entries();
}

void report_work(const char* name, const Context::Work& work) {
    const double seconds = static_cast<double>(work.microseconds) / 1e6;
    report(concat(name, ": ", work.tokens, " tokens in ", seconds, " s (",
                  seconds > 0 ? static_cast<double>(work.tokens) / seconds : 0, " tokens/s)"));
}

void report_traffic(const WeightTraffic& traffic) {
    if (const uint64_t n_uses = traffic.expert_hits + traffic.expert_misses; n_uses > 0)
        report(concat("expert cache: ", traffic.expert_hits, " hits in ", n_uses, " uses"));
    if (traffic.promoted_bytes + traffic.streamed_bytes + traffic.fetched_bytes > 0)
        report(concat("uploads: ", traffic.promoted_bytes >> 20, " MiB promoted, ", traffic.streamed_bytes >> 20,
                      " MiB streamed, ", traffic.fetched_bytes >> 20, " MiB fetched"));
}

} // namespace

llama_context_params llama_context_default_params(void) {
    llama_context_params params{};
    params.n_batch = 2048;
    params.n_ubatch = ContextOptions{}.n_ubatch;
    params.n_seq_max = 1;
    params.n_checkpoints = MemoryOptions{}.n_checkpoints;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_AUTO;
    params.offload_kqv = params.op_offload = true;
    params.type_k = params.type_v = LLAMA_TYPE_F16;
    params.rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED;
    params.pooling_type = LLAMA_POOLING_TYPE_UNSPECIFIED;
    params.attention_type = LLAMA_ATTENTION_TYPE_UNSPECIFIED;
    params.yarn_ext_factor = params.yarn_attn_factor = params.yarn_beta_fast = params.yarn_beta_slow = -1;
    return params;
}

llama_context* llama_init_from_model(llama_model* model, llama_context_params params) {
    return guard_pointer([&] {
        if (!live(model).callers_share) fail(Status::invalid_argument, "the model has been freed");
        if (!model->loaded) fail(Status::invalid_argument, "the model was loaded with vocab_only, so it cannot run");
        const bool usually_causal = ArchitectureKeys(model->gguf.file.metadata).flag("attention.causal", true);
        auto* ctx = new llama_context(model->callers_share, context_options(params), params);
        llama_set_abort_callback(ctx, params.abort_callback, params.abort_callback_data);
        ctx->context.wants_embeddings = params.embeddings;
        ctx->context.causal = params.attention_type == LLAMA_ATTENTION_TYPE_UNSPECIFIED
                                  ? usually_causal
                                  : params.attention_type == LLAMA_ATTENTION_TYPE_CAUSAL;
        return ctx;
    });
}

void llama_free(llama_context* ctx) {
    if (!ctx) return;
    guard_void([&] {
        idle(ctx);
        delete ctx;
    });
}

const llama_model* llama_get_model(const llama_context* ctx) {
    return guard_pointer([&] { return live(ctx).model.get(); });
}

uint32_t llama_n_ctx(const llama_context* ctx) { return count_of(ctx, &Context::n_ctx); }

uint32_t llama_n_ctx_seq(const llama_context* ctx) {
    return guard(0u, [&] {
        return live(ctx).params.kv_unified ? llama_n_ctx(ctx) : std::max(llama_n_ctx(ctx) / llama_n_seq_max(ctx), 1u);
    });
}

uint32_t llama_n_batch(const llama_context* ctx) {
    return guard(0u, [&] { return std::min(live(ctx).params.n_batch, llama_n_ctx(ctx)); });
}

uint32_t llama_n_segment(const llama_context* ctx) { return count_of(ctx, &Context::n_segment); }
uint32_t llama_n_ubatch(const llama_context* ctx) { return count_of(ctx, &Context::n_ubatch); }

uint32_t llama_n_seq_max(const llama_context* ctx) {
    return guard(0u, [&] { return std::max(live(ctx).params.n_seq_max, 1u); });
}

size_t llama_max_parallel_sequences(void) { return ContextOptions::max_sequences; }

int32_t llama_n_threads(llama_context* ctx) { return count_of(ctx, &Context::n_threads); }

int32_t llama_n_threads_batch(llama_context* ctx) { return count_of(ctx, &Context::n_threads_batch); }

void llama_set_n_threads(llama_context* ctx, int32_t n_threads, int32_t n_threads_batch) {
    guard_void([&] { idle(ctx).set_threads(n_threads, n_threads_batch); });
}

void llama_set_abort_callback(llama_context* ctx, llama_abort_callback abort_callback, void* abort_callback_data) {
    guard_void([&] {
        auto& should_abort = idle(ctx).should_abort = nullptr;
        if (abort_callback) should_abort = [=] { return abort_callback(abort_callback_data); };
    });
}

int32_t llama_decode(llama_context* ctx, llama_batch batch) { return run(ctx, batch, &Context::decode); }

int32_t llama_decode_media(llama_context* ctx, llama_batch batch, const llama_media_place* places, size_t n_places) {
    return run(ctx, batch, &Context::decode, places, n_places);
}

int32_t llama_encode(llama_context* ctx, llama_batch batch) { return run(ctx, batch, &Context::encode); }

void llama_synchronize(llama_context* ctx) {
    guard_void([&] { live(ctx); });
}

float* llama_get_logits(llama_context* ctx) {
    return guard_pointer([&] { return live(ctx).context.outputs().all_logits(); });
}

float* llama_get_logits_ith(llama_context* ctx, int32_t i) {
    return guard_pointer([&] { return live(ctx).context.outputs().logits(i); });
}

llama_status llama_set_nextn(llama_context* ctx, bool follow) {
    return guard_status([&] { idle(ctx).use_draft_head(follow); });
}

float* llama_nextn_predict(llama_context* ctx, llama_seq_id seq_id, llama_pos pos, llama_token token) {
    return guard_pointer([&] {
        DraftHead* const head = idle(ctx).draft_head();
        if (!head) fail(Status::invalid_argument, "the multi-token head is off: call llama_set_nextn before decoding");
        const Decoding running(ctx->memory);
        return head->predict(seq_id, pos, token);
    });
}

llama_status llama_set_input_statistics(llama_context* ctx, bool collect) {
    return guard_status([&] { idle(ctx).collect_statistics(collect); });
}

int64_t llama_n_input_statistics(const llama_context* ctx) {
    return guard(int64_t{-1}, [&] { return std::ssize(statistics_of(ctx)); });
}

llama_status llama_get_input_statistics(const llama_context* ctx, int64_t i, llama_input_statistics* out) {
    return guard_status([&] {
        const auto& entries = statistics_of(ctx);
        if (i < 0 || i >= std::ssize(entries)) fail(Status::invalid_argument, "there are no statistics at index ", i);
        const auto& [weight, sums, counts] = entries[i];
        *not_null(out, "out") = {weight->name.c_str(), weight->columns, weight->experts,
                                 sums.data(),          counts.data(),   {}};
    });
}

llama_perf_context_data llama_perf_context(const llama_context* ctx) {
    llama_perf_context_data data{};
    guard_status([&] {
        const auto milliseconds = [](int64_t us) { return static_cast<double>(us) / 1000; };
        const auto saturated = [](int64_t count) { return static_cast<int32_t>(std::min<int64_t>(count, INT32_MAX)); };
        const Context::Counters& counters = live(ctx).context.counters;
        data.t_start_ms = milliseconds(counters.start_us);
        data.t_load_ms = milliseconds(ctx->model->load_us);
        data.t_p_eval_ms = milliseconds(counters.batches.microseconds);
        data.t_eval_ms = milliseconds(counters.single_tokens.microseconds);
        data.n_p_eval = saturated(counters.batches.tokens);
        data.n_eval = saturated(counters.single_tokens.tokens);
        data.n_reused = saturated(counters.replays);
        data.n_expert_hits = counters.traffic.expert_hits;
        data.n_expert_misses = counters.traffic.expert_misses;
        data.promoted_bytes = counters.traffic.promoted_bytes;
        data.streamed_bytes = counters.traffic.streamed_bytes;
        data.fetched_bytes = counters.traffic.fetched_bytes;
    });
    return data;
}

void llama_perf_context_print(const llama_context* ctx) {
    guard_void([&] {
        report(concat("load: ", static_cast<double>(live(ctx).model->load_us) / 1e6, " s"));
        report_work("prefill", ctx->context.counters.batches);
        report_work("decode", ctx->context.counters.single_tokens);
        report_traffic(ctx->context.counters.traffic);
    });
}

void llama_perf_context_reset(llama_context* ctx) {
    guard_void([&] { live(ctx).context.counters = {now_us()}; });
}
