#include "text/pair_template.h"

#include <algorithm>

#include "base/error.h"

namespace llama::text {
namespace {

std::vector<PairSlot> implied_template(const SpecialTokens& special) {
    // The models that put a second separator between the texts have no segments.
    const int32_t second_type = special.add_sep ? 0 : special.second_type;
    std::vector<PairSlot> slots;
    if (special.add_bos) slots.push_back({special.bos, 0});
    slots.push_back({PairSlot::first_text, 0});
    if (special.add_eos) slots.push_back({special.eos, 0});
    if (special.add_sep) slots.push_back({special.sep, 0});
    slots.push_back({PairSlot::second_text, second_type});
    if (special.add_eos) slots.push_back({special.eos, second_type});
    return slots;
}

} // namespace

std::vector<PairSlot> read_pair_template(const gguf::Metadata& metadata, const SpecialTokens& special,
                                         int32_t n_tokens) {
    constexpr std::string_view key = "tokenizer.llama_engine.pair_token_ids";
    const auto ids = metadata.integers(key), types = metadata.integers("tokenizer.llama_engine.pair_token_types");
    if (!ids) return implied_template(special);
    if (std::ranges::count(*ids, PairSlot::first_text) != 1 || std::ranges::count(*ids, PairSlot::second_text) != 1 ||
        !types || types->size() != ids->size()) {
        fail(Status::bad_format, key, " needs one place for each text, and a type for each entry");
    }

    std::vector<PairSlot> slots;
    for (size_t i = 0; i < ids->size(); ++i) {
        const int64_t id = (*ids)[i], type = (*types)[i];
        if (id < PairSlot::second_text || id >= n_tokens || type < 0 || type > INT32_MAX) {
            fail(Status::bad_format, key, " cannot hold token ", id, " with type ", type);
        }
        slots.push_back({static_cast<Token>(id), static_cast<int32_t>(type)});
    }
    return slots;
}

} // namespace llama::text
