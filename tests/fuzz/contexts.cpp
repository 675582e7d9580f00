#include "contexts.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace llama::fuzz {

llama_model_params model_params() {
    llama_model_params params = llama_model_default_params();
    params.device = "cpu";
    return params;
}

llama_context_params context_params() {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = 256;
    params.n_ubatch = 32;
    params.n_seq_max = 3;
    params.n_threads = 1;
    return params;
}

llama_model* sound_model(const std::filesystem::path& path, llama_model_params params) {
    llama_model* const model = llama_model_load_from_file(path.c_str(), params);
    EXPECT(model, llama_last_error());
    return model;
}

int vocabulary_size(const llama_model* model) { return llama_vocab_n_tokens(llama_model_get_vocab(model)); }

Tokens some_tokens(const llama_model* model, int count) {
    const int n_vocab = vocabulary_size(model);
    Tokens tokens;
    for (int i = 0; i < count; ++i) tokens.push_back(i % 3 == 1 ? n_vocab - 1 : i * 37 % std::max(n_vocab, 1));
    return tokens;
}

bool feed(llama_context* context, Tokens tokens, llama_seq_id seq, int32_t (*call)(llama_context*, llama_batch)) {
    std::vector<llama_seq_id*> sequences(tokens.size(), &seq);
    llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int32_t>(tokens.size()));
    batch.seq_id = sequences.data();
    return SUCCEEDS(call(context, batch) == 0);
}

std::vector<float> last_logits(llama_context* context) {
    const float* logits;
    if (!SUCCEEDS(logits = llama_get_logits_ith(context, -1))) return {};
    return {logits, logits + vocabulary_size(llama_get_model(context))};
}

bool same_bits(std::span<const float> first, std::span<const float> second) {
    return std::ranges::equal(first, second, [](float a, float b) {
        return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) || (std::isnan(a) && std::isnan(b));
    });
}

std::string state_of(llama_context* context, llama_seq_id seq, llama_state_seq_flags flags) {
    size_t size;
    if (!SUCCEEDS(size = seq == -1 ? llama_state_get_size(context) : llama_state_seq_get_size_ext(context, seq, flags)))
        return {};
    std::string state(size, '\0');
    auto* const bytes = reinterpret_cast<uint8_t*>(state.data());
    const size_t written = seq == -1 ? llama_state_get_data(context, bytes, size)
                                     : llama_state_seq_get_data_ext(context, bytes, size, seq, flags);
    EXPECT(written == size, llama_last_error());
    return state;
}

bool restore(llama_context* context, std::string_view state, llama_seq_id seq, llama_state_seq_flags flags) {
    const std::vector<uint8_t> bytes(state.begin(), state.end());
    return SUCCEEDS(seq == -1 ? llama_state_set_data(context, bytes.data(), bytes.size())
                              : llama_state_seq_set_data_ext(context, bytes.data(), bytes.size(), seq, flags));
}

} // namespace llama::fuzz
