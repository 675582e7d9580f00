#include "other_calls.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace llama::fuzz {
namespace {

// What an encoder takes must come back finite, however it is weighted.
void encode_weights(const llama_model*, Choices& choose) {
    const auto type = static_cast<llama_type>(choose.below(44));
    const size_t block = std::max<size_t>(llama_type_block_size(type), 1), count = block + choose.one_in(16);
    const float spread = choose.real(), odd = choose.real(), weight = choose.real(), odd_weight = choose.real();
    std::vector<float> values(count), importance(count, weight);
    for (size_t i = 0; i < count; ++i) values[i] = spread * (static_cast<float>(i * 89 % 23) - 11) / 11;
    choose.among(values) = odd;
    choose.among(importance) = odd_weight;

    std::vector<char> bytes(count / block * llama_type_size(type));
    const float* const weights = choose.one_in(2) ? importance.data() : nullptr;
    if (!SUCCEEDS(llama_type_encode_weighted(type, values.data(), weights, bytes.data(), count) == 0)) return;
    EXPECT(llama_type_decode(type, bytes.data(), values.data(), count) == 0, llama_last_error());
    EXPECT(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }), llama_type_name(type));
}

// What the writer makes must open.
void write_header(const llama_model*, Choices& choose) {
    const llama_gguf_ptr header(llama_gguf_init());
    const uint64_t numbers[] = {static_cast<uint64_t>(choose.integer(130)), 0};
    const llama_string texts[] = {{"a\0b", 3}, {"", 0}};
    llama_gguf_entry entry{choose.among({"key", "general.alignment", "split.count", ""}),
                           static_cast<llama_gguf_type>(choose.below(16)), choose.one_in(3),
                           choose.among<size_t>({1, 0, 2}), numbers};
    if (entry.type == LLAMA_GGUF_TYPE_STRING) entry.data = texts;
    SUCCEEDS(llama_gguf_set_entry(header.get(), &entry) == 0);
    llama_gguf_tensor tensor{"t", static_cast<llama_type>(choose.below(44)), choose.integer(5), {}, 0, nullptr};
    for (int64_t& extent : tensor.shape) extent = choose.integer(4);
    tensor.shape[0] *= 32;
    SUCCEEDS(llama_gguf_add_tensor(header.get(), &tensor) == 0);

    int64_t size;
    if (!SUCCEEDS((size = llama_gguf_file_size(header.get())) >= 0) || size > 1 << 16) return;
    const std::string path = scratch_path("written.gguf");
    const llama_gguf_writer_ptr writer(llama_gguf_writer_open(header.get(), path.c_str()));
    const std::vector<char> data(llama_gguf_get_tensor(header.get(), 0, &tensor) == 0 ? tensor.size : 0);
    SUCCEEDS(llama_gguf_writer_write(writer.get(), data.data(), data.size() - (!data.empty() && choose.one_in(8))) ==
             0);
    if (!SUCCEEDS(llama_gguf_writer_finish(writer.get()) == 0)) return;
    const llama_gguf_ptr read(llama_gguf_open(path.c_str()));
    EXPECT(llama_gguf_file_size(read.get()) == size, llama_last_error());
}

void name_parts(const llama_model*, Choices& choose) {
    std::vector<char> path(choose.below(30)), prefix(choose.below(8));
    const int32_t number = choose.integer(9), count = choose.integer(9);
    if (!SUCCEEDS(llama_split_path(path.data(), path.size(), "model", number, count) > 0)) return;
    if (SUCCEEDS(llama_split_prefix(prefix.data(), prefix.size(), path.data(), number, count) > 0))
        EXPECT(std::string_view(prefix.data()) == "model");
}

void replay_routes(const llama_model*, Choices& choose) {
    const std::vector<int32_t> step_sizes{1 + choose.below(4), 1, 2, 1, 1, 1};
    const bool is_prompt[] = {!choose.one_in(2), false, choose.one_in(4), false, false, false};
    llama_routes routes{};
    routes.n_layers = 1 + choose.below(3);
    routes.n_used = 1 + choose.below(3);
    routes.n_experts = choose.integer(9);
    routes.n_steps = std::ssize(step_sizes);
    routes.n_tokens = std::accumulate(step_sizes.begin(), step_sizes.end(), 0);
    std::vector<int16_t> experts(routes.n_tokens * routes.n_layers * routes.n_used);
    std::minstd_rand random(choose.any<uint8_t>());
    for (int16_t& expert : experts) expert = static_cast<int16_t>(random() % std::clamp(routes.n_experts, 1, 9));
    choose.among(experts) = static_cast<int16_t>(choose.integer(2));
    routes.step_sizes = step_sizes.data();
    routes.experts = experts.data();

    llama_replay_params params = llama_replay_default_params();
    params.policy = static_cast<llama_expert_policy>(choose.below(4));
    params.n_slots = choose.integer(5);
    params.shared = choose.one_in(2);
    params.budget = params.prompt_budget = choose.integer(4);
    params.memory = 1 + choose.real(), params.margin = choose.real();
    std::vector<llama_replay_counts> counts(routes.n_steps * routes.n_layers);
    if (!SUCCEEDS(llama_replay_routes(&routes, is_prompt, params, counts.data()) == 0)) return;
    for (const auto& [hits, misses, promotions] : counts)
        EXPECT(std::min({hits, misses, promotions}) >= 0 && hits + misses <= routes.n_experts);
}

void read_text(const llama_model* model, Choices& choose) {
    const llama_vocab* const vocab = llama_model_get_vocab(model);
    std::vector<char> text(choose.below(12));
    const int32_t room = std::min<int32_t>(choose.integer(12), std::ssize(text)), index = choose.integer(270);
    SUCCEEDS(llama_model_meta_key_by_index(model, index, text.data(), text.size()) >= 0);
    SUCCEEDS(llama_model_meta_val_str_by_index(model, index, text.data(), text.size()) >= 0);
    SUCCEEDS(llama_vocab_get_text(vocab, index));
    SUCCEEDS(llama_token_to_piece(vocab, index, text.data(), room, choose.integer(3), true) != INT32_MIN);
    llama_token tokens[] = {index, choose.integer(270)};
    SUCCEEDS(llama_detokenize(vocab, tokens, std::min(choose.integer(3), 2), text.data(), room, true, true) !=
             INT32_MIN);
    const llama_text_span span{choose.integer(12), choose.integer(12)};
    SUCCEEDS(llama_tokenize_spans(vocab, text.data(), room, &span, 1, tokens, 2, true) != INT32_MIN);
}

} // namespace

void call_without_context(const llama_model* model, Choices& choose) {
    choose.among({encode_weights, write_header, name_parts, replay_routes, read_text})(model, choose);
}

} // namespace llama::fuzz
