#include <algorithm>

#include "capi/context_handle.h"
#include "runtime/saved_state.h"

using namespace llama;
using namespace llama::capi;

namespace {

Fingerprint fingerprint_of(llama_context* ctx) {
    const Context& context = idle(ctx);
    if (!ctx->model_digest) ctx->model_digest = digest_of(ctx->model->gguf.file);
    return Fingerprint::of(*ctx->model_digest, context.graph(), context.adapters());
}

StateScope scope_of(std::optional<int> seq, llama_state_seq_flags flags) {
    if (flags & ~(LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY | LLAMA_STATE_SEQ_FLAGS_ON_DEVICE)) {
        fail(Status::invalid_argument, "the flags ", flags, " are not known");
    }
    return {seq, (flags & LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) != 0};
}

StateWriter writer_of(llama_context* ctx, StateScope scope, std::span<const int32_t> tokens = {}) {
    Fingerprint fingerprint = fingerprint_of(ctx);
    return {ctx->context, std::move(fingerprint), scope, tokens};
}

size_t get_size(llama_context* ctx, std::optional<int> seq, llama_state_seq_flags flags = 0) {
    return guard(size_t{0}, [&] { return writer_of(ctx, scope_of(seq, flags)).size(); });
}

size_t get_data(llama_context* ctx, uint8_t* dst, size_t size, std::optional<int> seq,
                llama_state_seq_flags flags = 0) {
    return guard(size_t{0}, [&] {
        const StateWriter writer = writer_of(ctx, scope_of(seq, flags));
        writer.write(std::as_writable_bytes(std::span(not_null(dst, "dst"), size)));
        return writer.size();
    });
}

size_t set_data(llama_context* ctx, const uint8_t* src, size_t size, std::optional<int> seq,
                llama_state_seq_flags flags = 0) {
    return guard(size_t{0}, [&] {
        const Fingerprint fingerprint = fingerprint_of(ctx);
        const StateReader reader(std::as_bytes(std::span(not_null(src, "src"), size)), fingerprint);
        reader.load_into(ctx->context, scope_of(seq, flags));
        return reader.size();
    });
}

size_t save_file(llama_context* ctx, const char* path, std::optional<int> seq, const llama_token* tokens,
                 size_t count) {
    return guard(size_t{0}, [&] {
        const StateWriter writer = writer_of(ctx, {seq}, {count > 0 ? not_null(tokens, "tokens") : tokens, count});
        writer.write_file(not_null(path, "the path"));
        return writer.size();
    });
}

size_t load_file(llama_context* ctx, const char* path, std::optional<int> seq, llama_token* tokens, size_t capacity,
                 size_t* count) {
    return guard(size_t{0}, [&] {
        const Fingerprint fingerprint = fingerprint_of(ctx);
        *not_null(count, "n_token_count_out") = 0;
        if (capacity > 0) not_null(tokens, "tokens_out");
        const MappedFile file(not_null(path, "the path"));
        try {
            const StateReader reader(file.bytes(), fingerprint);
            if (reader.tokens().size() > capacity) {
                *count = reader.tokens().size();
                fail(Status::invalid_argument, "it has ", *count, " tokens, and there is room for ", capacity);
            }
            reader.load_into(ctx->context, {seq});
            std::ranges::copy(reader.tokens(), tokens);
            *count = reader.tokens().size();
            return reader.size();
        } catch (const Error& error) {
            fail(error.status(), "cannot load '", path, "': ", error.what());
        }
    });
}

} // namespace

size_t llama_state_get_size(llama_context* ctx) { return get_size(ctx, {}); }

size_t llama_state_get_data(llama_context* ctx, uint8_t* dst, size_t size) { return get_data(ctx, dst, size, {}); }

size_t llama_state_set_data(llama_context* ctx, const uint8_t* src, size_t size) {
    return set_data(ctx, src, size, {});
}

bool llama_state_save_file(llama_context* ctx, const char* path_session, const llama_token* tokens,
                           size_t n_token_count) {
    return save_file(ctx, path_session, {}, tokens, n_token_count) > 0;
}

bool llama_state_load_file(llama_context* ctx, const char* path_session, llama_token* tokens_out,
                           size_t n_token_capacity, size_t* n_token_count_out) {
    return load_file(ctx, path_session, {}, tokens_out, n_token_capacity, n_token_count_out) > 0;
}

size_t llama_state_seq_get_size(llama_context* ctx, llama_seq_id seq_id) { return get_size(ctx, seq_id); }

size_t llama_state_seq_get_data(llama_context* ctx, uint8_t* dst, size_t size, llama_seq_id seq_id) {
    return get_data(ctx, dst, size, seq_id);
}

size_t llama_state_seq_set_data(llama_context* ctx, const uint8_t* src, size_t size, llama_seq_id dest_seq_id) {
    return set_data(ctx, src, size, dest_seq_id);
}

size_t llama_state_seq_save_file(llama_context* ctx, const char* filepath, llama_seq_id seq_id,
                                 const llama_token* tokens, size_t n_token_count) {
    return save_file(ctx, filepath, seq_id, tokens, n_token_count);
}

size_t llama_state_seq_load_file(llama_context* ctx, const char* filepath, llama_seq_id dest_seq_id,
                                 llama_token* tokens_out, size_t n_token_capacity, size_t* n_token_count_out) {
    return load_file(ctx, filepath, dest_seq_id, tokens_out, n_token_capacity, n_token_count_out);
}

size_t llama_state_seq_get_size_ext(llama_context* ctx, llama_seq_id seq_id, llama_state_seq_flags flags) {
    return get_size(ctx, seq_id, flags);
}

size_t llama_state_seq_get_data_ext(llama_context* ctx, uint8_t* dst, size_t size, llama_seq_id seq_id,
                                    llama_state_seq_flags flags) {
    return get_data(ctx, dst, size, seq_id, flags);
}

size_t llama_state_seq_set_data_ext(llama_context* ctx, const uint8_t* src, size_t size, llama_seq_id dest_seq_id,
                                    llama_state_seq_flags flags) {
    return set_data(ctx, src, size, dest_seq_id, flags);
}
