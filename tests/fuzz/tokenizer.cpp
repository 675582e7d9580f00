// An input is a vocabulary's file with a text among its keys, or else a few choices and then a text, for a sound
// vocabulary and for a chat format.
#include <algorithm>
#include <numeric>

#include "contexts.h"
#include "header_mutator.h"

namespace llama::fuzz {
namespace {

struct SoundVocabulary {
    llama_model* model;
    bool is_lossless; // Any bytes come back as they were.
};

std::vector<SoundVocabulary> sound_vocabularies;
std::optional<HeaderMutator> vocabulary_mutator;
constexpr size_t n_text_choices = 8;

llama_model_params vocabulary_params() {
    llama_model_params params = model_params();
    params.vocab_only = true;
    return params;
}

// For a call that takes a buffer and its size: asks how much it needs, and gives it exactly that.
template <class T>
std::optional<std::vector<T>> sized_result(auto call) {
    int32_t size;
    if (!SUCCEEDS((size = call(static_cast<T*>(nullptr), 0)) != INT32_MIN)) return std::nullopt;
    EXPECT(size <= 0);
    std::vector<T> result(-size);
    EXPECT(call(result.data(), -size) == -size);
    return result;
}

std::optional<Tokens> tokenize(const llama_vocab* vocab, std::string_view text, bool add_special, bool parse_special) {
    const std::vector<char> exact(text.begin(), text.end());
    const auto tokens = sized_result<llama_token>([&](llama_token* out, int32_t room) {
        return llama_tokenize(vocab, exact.data(), std::ssize(exact), out, room, add_special, parse_special);
    });
    const int n_vocab = llama_vocab_n_tokens(vocab);
    for (const llama_token token : tokens.value_or(Tokens())) EXPECT(token >= 0 && token < n_vocab, token);
    return tokens;
}

std::string detokenize(const llama_vocab* vocab, const Tokens& tokens, bool remove_special, bool unparse_special) {
    const auto text = sized_result<char>([&](char* out, int32_t room) {
        return llama_detokenize(vocab, tokens.data(), std::ssize(tokens), out, room, remove_special, unparse_special);
    });
    EXPECT(text, llama_last_error());
    return {text->begin(), text->end()};
}

void use_vocabulary(const llama_vocab* vocab, std::string_view text, Choices& choose) {
    const bool add_special = choose.one_in(2), parse_special = !choose.one_in(2);
    const auto tokens = tokenize(vocab, text, add_special, parse_special);
    if (!tokens) return;
    detokenize(vocab, *tokens, add_special, parse_special);

    const auto size = static_cast<int32_t>(text.size()), cut = size * choose.below(17) / 16;
    const llama_text_span plain[] = {{cut / 2, cut}, {std::min(cut + choose.below(9), size), size}};
    if (choose.one_in(2)) {
        sized_result<llama_token>([&](llama_token* out, int32_t room) {
            return llama_tokenize_spans(vocab, text.data(), size, plain, 2, out, room, add_special);
        });
    } else if (const auto pair = sized_result<llama_token>([&](llama_token* out, int32_t room) {
                   std::vector<int32_t> types(room);
                   return llama_tokenize_pair(vocab, text.data(), cut, text.data() + cut, size - cut, out, types.data(),
                                              room);
               })) {
        detokenize(vocab, *pair, true, true);
    }
}

void run_vocabulary(std::string_view input) {
    const std::string path = write_scratch("vocabulary.gguf", input);
    llama_model_ptr model;
    if (!SUCCEEDS((model.reset(llama_model_load_from_file(path.c_str(), vocabulary_params())), model != nullptr)))
        return;
    const llama_vocab* const vocab = llama_model_get_vocab(model.get());
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) return;
    const int n_vocab = llama_vocab_n_tokens(vocab);
    for (const auto role : {llama_vocab_bos, llama_vocab_eos, llama_vocab_eot, llama_vocab_sep, llama_vocab_nl,
                            llama_vocab_pad, llama_vocab_unk, llama_vocab_mask, llama_vocab_fim_pre})
        EXPECT(role(vocab) >= LLAMA_TOKEN_NULL && role(vocab) < n_vocab, role(vocab));

    // Its own tokens make a text that meets whichever of them has changed.
    Tokens all(n_vocab);
    std::iota(all.begin(), all.end(), 0);
    const Header header = Header::read(input).value_or(Header());
    Choices choose(header.value(choices_key));
    use_vocabulary(vocab, concat(header.value("fuzz.text"), detokenize(vocab, all, false, true)), choose);

    if (!choose.one_in(4)) return;
    const char* breakers[] = {"\n", "th"};
    const std::vector<float> logits(n_vocab);
    for (llama_sampler* const stage :
         {llama_sampler_init_grammar(vocab, "root ::= [^a]* \"b\"", "root"),
          llama_sampler_init_dry(vocab, 64, 1, 2, 1, -1, breakers, 2), llama_sampler_init_infill(vocab)}) {
        const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
        llama_sampler_chain_add(chain.get(), stage);
        llama_sampler_chain_add(chain.get(), llama_sampler_init_dist(1));
        for (int step = 0; step < 3; ++step) llama_sampler_sample_logits(chain.get(), logits.data(), n_vocab);
    }
}

// The text's lines are the messages. It is also the template, unless a built-in one is chosen.
void write_chat(std::string_view text, Choices& choose) {
    std::vector<const char*> formats(llama_chat_builtin_templates(nullptr, 0));
    llama_chat_builtin_templates(formats.data(), formats.size());
    const std::string whole(text);
    formats.insert(formats.end(), 8, whole.c_str());
    const char* const format = choose.among(formats);

    std::string lines = whole;
    std::ranges::replace(lines, '\n', '\0');
    std::vector<llama_chat_message> messages;
    for (size_t at = 0; at < lines.size(); at += std::strlen(&lines[at]) + 1) {
        const char* const roles[] = {"user", "assistant", "system", "user", "assistant", "tool", &lines[at]};
        messages.push_back({roles[static_cast<uint8_t>(lines[at]) % std::size(roles)], &lines[at]});
    }
    const bool opens_reply = choose.one_in(2);
    const auto write = [&](std::vector<char>& out) {
        return llama_chat_apply_template(format, messages.data(), messages.size(), opens_reply, out.data(),
                                         std::ssize(out));
    };
    std::vector<char> half(text.size() / 2);
    int32_t size;
    if (!SUCCEEDS((size = write(half)) >= 0)) return;
    std::vector<char> all(size + 1, '?');
    EXPECT(write(all) == size && std::ranges::find(all, '\0') == all.end() - 1);
    EXPECT(std::equal(half.begin(), half.begin() + std::min(half.size(), all.size()), all.begin()));
}

void run_text(std::string_view input) {
    Choices choose(input.substr(0, n_text_choices));
    const std::string_view text = input.substr(std::min(input.size(), n_text_choices));
    const auto [model, is_lossless] = choose.among(sound_vocabularies);
    const llama_vocab* const vocab = llama_model_get_vocab(model);
    write_chat(text, choose);
    use_vocabulary(vocab, text, choose);

    const auto plain = tokenize(vocab, text, false, false);
    EXPECT(plain, llama_last_error());
    for (const llama_token token : *plain)
        EXPECT(!llama_vocab_is_control(vocab, token) || token == llama_vocab_unk(vocab));
    if (is_lossless) EXPECT(detokenize(vocab, *plain, false, false) == text);
}

void prepare_tokenizers() {
    vocabulary_mutator.emplace("tokenizer");
    for (const std::filesystem::path& path : seeds_in("vocabularies"))
        sound_vocabularies.push_back({sound_model(path, vocabulary_params()), path.extension() == ".lossless"});
}

} // namespace

Target tokenizer_target() {
    return {prepare_tokenizers,
            [](std::string_view input) { input.starts_with("GGUF") ? run_vocabulary(input) : run_text(input); },
            [](std::string input, Choices& chance) {
                if (!input.starts_with("GGUF")) return mutated_bytes(std::move(input), chance.one_in(32) ? 1024 : 16);
                return (*vocabulary_mutator)(std::move(input), chance);
            }};
}

} // namespace llama::fuzz
