#include "text/merge_table.h"

#include "base/error.h"

namespace llama::text {

MergeTable::MergeTable(const gguf::Metadata& metadata, const TokenTable& table) {
    constexpr std::string_view key = "tokenizer.ggml.merges";
    const auto* merges = metadata.texts(key);
    if (!merges) fail(Status::bad_format, key, " is missing");

    std::vector<Slot> entries;
    entries.reserve(merges->size());
    std::string joined;
    Token merged = no_token;
    for (uint32_t rank = 0; rank < merges->size(); ++rank) {
        const std::string_view merge = (*merges)[rank];
        const auto refuse = [&](const auto&... why) {
            fail(Status::bad_format, "entry ", rank, " of ", key, ", ", quote(merge), ", ", why...);
        };
        const auto token_for = [&](std::string_view text) {
            const Token token = table.find(text);
            if (token == no_token) refuse("needs the token ", quote(text), ", which does not exist");
            return token;
        };

        const size_t gap = merge.find(' ', 1);
        if (gap == std::string_view::npos) refuse("is not two tokens with a space between");
        const std::string_view first = merge.substr(0, gap), second = merge.substr(gap + 1);
        const Token left = token_for(first), right = token_for(second);
        joined.assign(first).append(second);
        // Training numbers tokens in the order of their merges, so this guess saves most cache misses.
        const bool is_next = merged + 1 < table.size() && table.text(merged + 1) == joined;
        merged = is_next ? merged + 1 : token_for(joined);
        if (!table.traits(merged).is_reserved()) entries.push_back({left, right, merged, rank});
    }

    // A loop of its own lets the misses of many entries overlap.
    slots_.resize(slots_for(entries.size()));
    for (const Slot& entry : entries) {
        Slot& slot = slots_[slot_of(entry.left, entry.right)];
        if (slot.merged == no_token) slot = entry;
    }
}

} // namespace llama::text
