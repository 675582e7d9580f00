#include "context_calls.h"

#include <algorithm>

namespace llama::fuzz {
namespace {

// C lets an enum hold any integer.
template <class Enum>
void set_enum(Enum& field, int32_t value) {
    std::memcpy(&field, &value, sizeof field);
}

void change_parameter(llama_context_params& params, Choices& choose) {
    switch (choose.below(16)) {
    case 1: params.n_ctx = choose.integer(200); break;
    case 2: params.n_ubatch = choose.integer(9); break;
    case 3: params.n_checkpoints = choose.integer(4); break;
    case 4: params.swa_full = true; break;
    case 5: params.kv_unified = true; break;
    case 6: set_enum(choose.one_in(2) ? params.type_k : params.type_v, choose.integer(10)); break;
    case 7: set_enum(params.pooling_type, choose.integer(5)); break;
    case 8: set_enum(params.rope_scaling_type, choose.integer(4)); break;
    case 9: params.yarn_orig_ctx = choose.integer(100); break;
    case 10: params.n_batch = choose.integer(9); break;
    case 11: params.n_seq_max = choose.integer(4); break;
    case 12:
        *choose.among({&params.rope_freq_base, &params.rope_freq_scale, &params.yarn_ext_factor,
                       &params.yarn_attn_factor, &params.yarn_beta_fast, &params.yarn_beta_slow}) = choose.real();
    }
}

template <class T>
std::vector<T> copy_of(const T* values, size_t count) {
    return {values, values + count};
}

} // namespace

ContextCalls::ContextCalls(llama_model* model, llama_adapter_lora* adapter, Choices& choose)
    : model_(model), adapter_(adapter) {
    for (int i = 0; i < 4; ++i) change_parameter(params_, choose);
    params_.abort_callback = [](void* left) { return (*static_cast<int*>(left))-- == 0; };
    params_.abort_callback_data = &polls_left_;
    // The calls on one that failed are calls on NULL.
    SUCCEEDS((context_.reset(llama_init_from_model(model, params_)), context_ != nullptr));
    memory_ = llama_get_memory(context());
    known_.fill(Tokens());
    is_plain_ = !llama_model_has_encoder(model);
}

void ContextCalls::call(Choices& choose) {
    using Self = ContextCalls;
    (this->*choose.among({&Self::append, &Self::append, &Self::append, &Self::decode_any, &Self::process_any,
                          &Self::decode_media, &Self::edit_memory, &Self::edit_memory, &Self::edit_memory,
                          &Self::edit_memory, &Self::save_or_load, &Self::save_or_load, &Self::change_setting,
                          &Self::read_outputs}))(choose);

    // Removals, rewinds and failures take tokens from the end.
    for (llama_seq_id seq = 0; seq < n_sequences; ++seq) {
        const size_t length = llama_memory_seq_pos_max(memory_, seq) + 1;
        if (!known_[seq]) continue;
        EXPECT(length <= known_[seq]->size());
        known_[seq]->resize(length);
    }
}

void ContextCalls::forget(llama_seq_id seq) {
    for (llama_seq_id each = 0; each < n_sequences; ++each) {
        if (seq < 0 || seq == each) known_[each].reset();
    }
}

template <class Batch, class Stage>
bool ContextCalls::run(Batch batch, Stage stage) {
    const int32_t n_held = llama_memory_n_tokens(memory_, nullptr, 0);
    int32_t result;
    if (SUCCEEDS((result = stage(context(), batch)) == 0)) return true;
    if (result == 1 || result == -1) EXPECT(llama_memory_n_tokens(memory_, nullptr, 0) == n_held);
    return false;
}

// Runs of tokens that continue their sequences, in one batch.
void ContextCalls::append(Choices& choose) {
    llama_seq_id ids[] = {0, 1, 2};
    Tokens tokens;
    std::vector<llama_seq_id*> sequences;
    for (int left = 1 + choose.below(3); left > 0; --left) {
        const llama_seq_id seq = choose.below(n_sequences);
        const int count = choose.among({1, 2, 3, 7, 20, 63, 66}), first = choose.any<uint8_t>();
        for (int i = 0; i < count; ++i) {
            tokens.push_back((first + 7 * i) % 256);
            sequences.push_back(&ids[seq]);
            if (known_[seq]) known_[seq]->push_back(tokens.back());
        }
    }
    llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int32_t>(tokens.size()));
    batch.seq_id = sequences.data();
    run(batch, llama_model_has_encoder(model_) && choose.one_in(2) ? llama_encode : llama_decode);
}

void ContextCalls::decode_any(Choices& choose) {
    const int n_tokens = choose.below(6), width = choose.one_in(3) ? llama_model_n_embd_inp(model_) : 0;
    const llama_batch whole = llama_batch_init(n_tokens, width, 2);
    const std::unique_ptr<const llama_batch, void (*)(const llama_batch*)> owner(
        &whole, [](const llama_batch* batch) { llama_batch_free(*batch); });

    llama_batch batch = whole;
    batch.n_tokens = n_tokens;
    const llama_seq_id seq = choose.integer(n_sequences), other = choose.integer(n_sequences);
    const int64_t first = choose.one_in(2) ? choose.integer(80) : llama_memory_seq_pos_max(memory_, seq) + 1;
    const int step = choose.among({1, 1, 0, 2}), n_shared = choose.below(4), wanted = choose.any<uint8_t>();
    const llama_token token = choose.integer(256);
    if (batch.embd) std::fill_n(batch.embd, n_tokens * width, choose.real());
    for (int i = 0; i < n_tokens; ++i) {
        if (batch.token) batch.token[i] = token;
        for (int axis = 0; axis < (width > 0 ? 4 : 1); ++axis)
            batch.pos[axis * n_tokens + i] = static_cast<llama_pos>(first + i * step + axis);
        batch.n_seq_id[i] = i < n_shared ? 2 : 1;
        batch.seq_id[i][0] = seq, batch.seq_id[i][1] = other;
        batch.logits[i] = static_cast<int8_t>(wanted >> i & 1);
    }
    if (choose.one_in(4)) batch.pos = nullptr;
    if (choose.one_in(4)) batch.logits = nullptr;
    run(batch, choose.one_in(8) ? llama_encode : llama_decode);
    if (is_sequence(seq)) forget(seq);
    if (is_sequence(other) && n_shared > 0) forget(other);
}

void ContextCalls::process_any(Choices& choose) {
    const llama_batch_ext_ptr owner(llama_batch_ext_init(context()));
    llama_batch_ext* const batch = owner.get();
    const std::vector<float> vector(llama_model_n_embd_inp(model_), choose.real());
    const llama_seq_id seq = choose.integer(n_sequences), other = choose.integer(n_sequences);
    const int64_t first = choose.one_in(2) ? choose.integer(80) : llama_memory_seq_pos_max(memory_, seq) + 1;
    const bool has_vectors = choose.one_in(3), has_positions = choose.one_in(2);
    for (int left = choose.below(8); left > 0; --left) {
        int32_t i;
        if (has_vectors != choose.one_in(16)) {
            SUCCEEDS((i = llama_batch_ext_add_embd(batch, seq, {vector.data(), 1, vector.size()})) >= 0);
        } else {
            SUCCEEDS((i = llama_batch_ext_add_token(batch, seq, choose.integer(256))) >= 0);
        }
        const llama_pos axes[] = {static_cast<llama_pos>(first + i), 1, 2, 3};
        if (has_positions != choose.one_in(16)) SUCCEEDS(llama_batch_ext_set_pos(batch, i, axes));
        if (choose.one_in(4)) SUCCEEDS(llama_batch_ext_add_seq(batch, i, other));
        if (choose.one_in(2)) SUCCEEDS(llama_batch_ext_set_output_logits(batch, i, true));
    }
    const llama_process_type type = choose.one_in(8) ? LLAMA_PROCESS_TYPE_ENCODE : LLAMA_PROCESS_TYPE_DECODE;
    run(batch, [&](llama_context* ctx, llama_batch_ext* entries) { return llama_process(ctx, type, entries); });
    if (is_sequence(seq)) forget(seq);
    if (is_sequence(other)) forget(other);
}

void ContextCalls::decode_media(Choices& choose) {
    const std::vector<uint8_t> pixels(3 * 32 * 32, 99);
    const int width = std::min(choose.integer(33), 32), height = std::min(choose.integer(33), 32);
    llama_media_ptr media;
    if (!SUCCEEDS((media.reset(llama_media_init_from_image(model_, pixels.data(), width, height, choose.integer(9))),
                   media != nullptr)))
        return;
    Tokens tokens = copy_of(llama_media_tokens(media.get()), llama_media_n_tokens(media.get()));
    const llama_pos next = llama_memory_seq_pos_max(memory_, 0) + 1;
    const llama_media_place place{media.get(), choose.one_in(8) ? choose.integer(2) : 0,
                                  choose.one_in(8) ? choose.integer(80) : next};
    const int cut = choose.below(tokens.size());
    llama_media_next_cut(media.get(), choose.integer(9));
    for (const std::span piece : {std::span(tokens).first(cut), std::span(tokens).subspan(cut)}) {
        const llama_batch batch = llama_batch_get_one(piece.data(), static_cast<int32_t>(piece.size()));
        SUCCEEDS(llama_decode_media(context(), batch, &place, 1) == 0);
    }
    forget(0);
}

void ContextCalls::edit_memory(Choices& choose) {
    const int kind = choose.below(12);
    const llama_seq_id seq = choose.integer(n_sequences), other = choose.integer(n_sequences);
    const llama_pos last = llama_memory_seq_pos_max(memory_, seq);
    const auto position = [&] { return choose.one_in(2) ? choose.integer(80) : last - choose.below(8); };
    const llama_pos p0 = choose.one_in(4) ? -1 : position(), p1 = choose.one_in(2) ? position() : -1;
    const int32_t amount = choose.integer(80);
    const std::string before = choose.one_in(4) ? state_of(context()) : "";

    bool changes_logits = false;
    llama_clear_error();
    switch (kind) {
    case 0: llama_memory_seq_keep(memory_, seq); break;
    case 1: llama_memory_seq_checkpoint(memory_, seq); break;
    case 2: llama_memory_seq_begin_draft(memory_, seq); break;
    case 3: changes_logits = true, llama_memory_seq_div(memory_, seq, p0, p1, amount); break;
    case 4: changes_logits = true, llama_memory_seq_add(memory_, seq, p0, p1, amount); break;
    case 5: changes_logits = true, llama_memory_seq_add(memory_, seq, p0, p1, ~amount); break;
    case 6:
    case 7: changes_logits = p1 >= 0, llama_memory_seq_rm(memory_, seq, p0, p1); break;
    case 8:
    case 9: llama_memory_seq_cp(memory_, seq, other, p0, p1); break;
    case 10: {
        const llama_pos reach = llama_memory_seq_reach(memory_, seq, p0);
        EXPECT(llama_memory_seq_rewind(memory_, seq, p0) == reach);
        break;
    }
    default: llama_memory_clear(memory_, amount % 2), known_.fill(Tokens());
    }

    if (!explained(llama_last_status() == LLAMA_STATUS_OK, __FILE_NAME__, __LINE__)) {
        EXPECT(before.empty() || state_of(context()) == before, kind);
    } else if (changes_logits) {
        forget(seq);
    } else if ((kind == 8 || kind == 9) && is_sequence(other) && other != seq) {
        known_[other] = is_sequence(seq) && p0 <= 0 && p1 < 0 ? known_[seq] : std::nullopt;
    }
}

void ContextCalls::save_or_load(Choices& choose) {
    const llama_seq_id seq = choose.one_in(4) ? -1 : choose.integer(n_sequences);
    switch (choose.below(5)) {
    case 0:
    case 1:
        saved_.flags = choose.among({0, 0, 1, 2, 7});
        saved_.bytes = state_of(context(), seq, saved_.flags);
        saved_.tokens = is_sequence(seq) && saved_.flags == 0 ? known_[seq] : std::nullopt;
        break;
    case 2:
    case 3:
        if (!restore(context(), saved_.bytes, seq, saved_.flags)) break;
        is_sequence(seq) ? void(known_[seq] = saved_.tokens) : forget(seq);
        break;
    default:
        if (!context()) break;
        const std::string path = scratch_path("saved.state");
        Tokens tokens(choose.below(4), 5);
        size_t count;
        EXPECT(llama_state_save_file(context(), path.c_str(), tokens.data(), tokens.size()), llama_last_error());
        // Shifting a copy makes its tokens its own, which can take the memory past n_ctx.
        const bool fits = llama_memory_n_tokens(memory_, nullptr, 0) <= int64_t{llama_n_ctx(context())};
        EXPECT(llama_state_load_file(context(), path.c_str(), tokens.data(), tokens.size(), &count) == fits,
               llama_last_error());
        EXPECT(fits ? count == tokens.size() : llama_last_status() == LLAMA_STATUS_CONTEXT_FULL);
    }
}

void ContextCalls::change_setting(Choices& choose) {
    const bool on = !choose.one_in(4);
    llama_adapter_lora* adapters[] = {adapter_, adapter_};
    float scales[] = {choose.real(), 1};
    switch (choose.below(10)) {
    case 0: llama_set_embeddings(context(), on); break;
    case 1: llama_set_causal_attn(context(), !on), is_plain_ = false; break;
    case 2:
        SUCCEEDS(llama_set_adapters_lora(context(), adapters, choose.below(3), scales) == 0), is_plain_ = false;
        break;
    case 3:
    case 4: SUCCEEDS(llama_set_nextn(context(), on) == 0); break;
    case 5: SUCCEEDS(llama_set_input_statistics(context(), on) == 0); break;
    case 6: SUCCEEDS(llama_set_profiling(context(), on) == 0); break;
    case 7: SUCCEEDS(llama_set_route_recording(context(), on, choose.one_in(2)) == 0); break;
    default: polls_left_ = choose.below(4);
    }
}

void ContextCalls::read_outputs(Choices& choose) {
    const int32_t index = choose.integer(8);
    const size_t n_vocab = vocabulary_size(model_), width = llama_model_n_embd_out(model_);
    const float* values;
    if (SUCCEEDS(values = llama_get_logits_ith(context(), index))) copy_of(values, n_vocab);
    if (SUCCEEDS(values = llama_get_embeddings_ith(context(), index))) copy_of(values, width);
    if (SUCCEEDS(values = llama_get_embeddings_seq(context(), index))) copy_of(values, width);

    const llama_seq_id seq = choose.integer(n_sequences);
    const int64_t next = choose.one_in(4) ? choose.integer(80) : llama_memory_seq_pos_max(memory_, seq) + 1;
    for (int depth = 0; depth < 2; ++depth) {
        if (SUCCEEDS(values = llama_nextn_predict(context(), seq, static_cast<llama_pos>(next + depth),
                                                  choose.integer(256))))
            copy_of(values, n_vocab);
    }
    SUCCEEDS(llama_memory_n_tokens(memory_, &seq, 1) >= 0);

    llama_input_statistics statistics;
    if (SUCCEEDS(llama_get_input_statistics(context(), index, &statistics) == 0))
        copy_of(statistics.sums_of_squares, statistics.n_columns * statistics.n_experts);
    llama_op_profile profile;
    if (SUCCEEDS(llama_get_op_profile(context(), index, &profile) == 0)) EXPECT(*profile.name);
    llama_routes routes;
    if (SUCCEEDS(llama_get_routes(context(), &routes) == 0))
        copy_of(routes.experts, routes.n_tokens * routes.n_layers * routes.n_used);
    llama_perf_context_print(context());
}

void ContextCalls::check_sequences() {
    if (!context() || !is_plain_) return;
    polls_left_ = -1;
    llama_set_embeddings(context(), false);
    const llama_context_ptr fresh(llama_init_from_model(model_, params_));
    for (llama_seq_id seq = 0; seq < n_sequences; ++seq) {
        if (!known_[seq] || known_[seq]->empty() || !feed(context(), {42}, seq)) continue;
        known_[seq]->push_back(42);
        llama_memory_clear(llama_get_memory(fresh.get()), false);
        EXPECT(feed(fresh.get(), *known_[seq]), llama_last_error());
        EXPECT(same_bits(last_logits(context()), last_logits(fresh.get())), "in sequence ", seq);
    }
}

} // namespace llama::fuzz
