// An input is a grammar. After a NUL comes a trigger's pattern, if it is lazy, and after another the tokens to choose.
#include <algorithm>

#include "contexts.h"

namespace llama::fuzz {
namespace {

using Mask = std::vector<uint32_t>;

const llama_vocab* grammar_vocab; // Its first 256 tokens are the bytes, in another order.
llama_token token_of_byte[256];
std::vector<std::string> grammar_pieces;

std::optional<Mask> mask_of(llama_sampler* stage) {
    Mask mask((grammar_pieces.size() + 31) / 32);
    return SUCCEEDS(llama_sampler_get_token_mask(stage, mask.data(), mask.size()) == 0) ? std::optional(mask)
                                                                                        : std::nullopt;
}

bool allows(const Mask& mask, llama_token token) { return mask[token / 32] >> token % 32 & 1; }

bool accepts(llama_sampler* stage, llama_token token) {
    return SUCCEEDS((llama_sampler_accept(stage, token), llama_last_status() == LLAMA_STATUS_OK));
}

// Too costly a match is refused as well, and says nothing of the token.
bool was_forbidden() { return std::string_view(llama_last_error()).starts_with("the grammar does not allow"); }

bool same_or_failed(const std::optional<Mask>& mask, const Mask& expected) { return !mask || mask == expected; }

// The mask is found by walking a trie, and a token is accepted byte by byte.
void check_token(llama_sampler* stage, const Mask& mask, llama_token token) {
    const llama_sampler_ptr copy(llama_sampler_clone(stage));
    if (accepts(copy.get(), token)) {
        EXPECT(allows(mask, token), token);
    } else {
        EXPECT(!was_forbidden() || !allows(mask, token), token);
        EXPECT(same_or_failed(mask_of(copy.get()), mask));
    }
}

// How a text is cut into tokens makes no difference to a grammar that names none.
void check_spelling(llama_sampler* stage, llama_token token) {
    const llama_sampler_ptr whole(llama_sampler_clone(stage)), spelled(llama_sampler_clone(stage));
    if (!accepts(whole.get(), token)) return;
    for (const uint8_t byte : grammar_pieces[token]) {
        if (accepts(spelled.get(), token_of_byte[byte])) continue;
        EXPECT(!was_forbidden(), token);
        return;
    }
    if (const auto mask = mask_of(whole.get())) EXPECT(same_or_failed(mask_of(spelled.get()), *mask), token);
}

void follow(llama_sampler* stage, bool names_tokens, Choices& choose) {
    const std::optional<Mask> first = mask_of(stage);
    const auto n_vocab = static_cast<int>(grammar_pieces.size());
    for (int step = 0; step < 6 || (step < 64 && !choose.empty()); ++step) {
        const std::optional<Mask> mask = mask_of(stage);
        if (!mask) break;
        Tokens allowed;
        for (llama_token token = n_vocab - 1; token >= 0; --token) {
            if (allows(*mask, token) && !llama_vocab_is_eog(grammar_vocab, token)) allowed.push_back(token);
        }
        check_token(stage, *mask, llama_vocab_eos(grammar_vocab));
        check_token(stage, *mask, (choose.any<uint8_t>() * 3 + step * 41) % n_vocab);
        if (allowed.empty()) break;
        const llama_token token = allowed[choose.any<uint8_t>() * allowed.size() / 256];
        if (!names_tokens && token >= 256 && !llama_vocab_is_control(grammar_vocab, token))
            check_spelling(stage, token);
        if (!accepts(stage, token)) EXPECT(!was_forbidden(), token);
    }
    llama_sampler_reset(stage);
    if (first) EXPECT(same_or_failed(mask_of(stage), *first));
}

void run_grammar(std::string_view input) {
    Choices choose(input);
    const auto next_part = [&] {
        const std::string part(input.substr(0, input.find('\0')));
        input.remove_prefix(choose.take(part.size() + 1).size());
        return part;
    };
    const std::string grammar = next_part(), pattern = next_part();
    const char* patterns[] = {pattern.c_str()};
    const llama_token trigger = llama_vocab_bos(grammar_vocab);
    const auto init_lazy =
        pattern.starts_with('=') ? llama_sampler_init_grammar_lazy : llama_sampler_init_grammar_lazy_patterns;

    llama_sampler* stage;
    if (!SUCCEEDS(stage = pattern.empty()
                              ? llama_sampler_init_grammar(grammar_vocab, grammar.c_str(), "root")
                              : init_lazy(grammar_vocab, grammar.c_str(), "root", patterns, 1, &trigger, 1)))
        return;
    const llama_sampler_ptr owner(stage);
    if (pattern.empty()) return follow(stage, grammar.find('<') != grammar.npos, choose);
    while (!choose.empty()) {
        const auto byte = choose.any<uint8_t>();
        accepts(stage, byte == 0 ? trigger : token_of_byte[byte]);
    }
    mask_of(stage);
}

void prepare_grammars() {
    llama_model_params params = model_params();
    params.vocab_only = true;
    grammar_vocab = llama_model_get_vocab(sound_model(seed_path("vocabularies/gpt-2.lossless"), params));
    for (llama_token token = 0; token < llama_vocab_n_tokens(grammar_vocab); ++token) {
        char piece[256];
        grammar_pieces.emplace_back(piece, llama_token_to_piece(grammar_vocab, token, piece, sizeof piece, 0, true));
        if (token < 256) token_of_byte[static_cast<uint8_t>(piece[0])] = token;
    }
}

} // namespace

Target grammar_target() { return {prepare_grammars, run_grammar}; }

} // namespace llama::fuzz
