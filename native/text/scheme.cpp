#include "text/scheme.h"

#include "base/error.h"
#include "base/log.h"
#include "text/byte_bpe.h"
#include "text/character_bpe.h"
#include "text/character_map.h"
#include "text/longest_match.h"
#include "text/unigram.h"
#include "text/wordpiece.h"

namespace llama::text {
namespace {

using gguf::Metadata;

// The architecture of a file from another converter, which may need it to tell its tokenizer from a like one.
std::string_view foreign_family(const Metadata& metadata) {
    const std::string* architecture = metadata.text("general.architecture");
    return architecture && !metadata.find(normalizer_key) ? std::string_view(*architecture) : "";
}

// Phi-3's chat markers take the line end after them along.
void strip_after_markers(TokenTable& table) {
    for (Token token = 0; token < table.size(); ++token) {
        const std::string& name = table.text(token);
        if (!table.traits(token).is_marker() || name == "<unk>" || name == "<s>" || name == "<|endoftext|>") continue;
        table.traits(token).strips_right = true;
    }
}

// Some of Gemma's files mark these as ordinary. A turn would then begin with loose pieces, or run past its end.
void reserve_gemma_markers(TokenTable& table) {
    for (const std::string_view name : {"<bos>", "<eos>", "<start_of_turn>", "<|turn>"}) {
        if (const Token token = table.find(name); token != no_token) table.traits(token).kind = TokenKind::control;
    }
}

Scheme load_gemma4(const Metadata& metadata, TokenTable& table) {
    const bool is_foreign = !foreign_family(metadata).empty();
    if (is_foreign) reserve_gemma_markers(table);
    auto special = read_special_tokens(metadata, {.unknown = table.find("<unk>"), .add_bos = true}, table);
    // The first files all deny it, even those of base models, which are lost without it.
    if (is_foreign) special.add_bos = special.bos != no_token;
    const SentencePiece::Options options{special.unknown, false};
    return {VocabType::bpe, special, Normalizer(metadata, table, ""),
            std::make_unique<CharacterBpe>(metadata, table, options, MergeTable(metadata, table))};
}

Scheme load_llama(const Metadata& metadata, TokenTable& table) {
    // Some files of Gemma 4 name it only here, and have scores that mean nothing.
    const std::string* name = metadata.text("tokenizer.ggml.pre");
    if (name && *name == "gemma4") return load_gemma4(metadata, table);

    const std::string_view family = foreign_family(metadata);
    if (family.starts_with("gemma")) reserve_gemma_markers(table);
    const auto special = read_special_tokens(metadata, {.bos = 1, .eos = 2, .unknown = 0, .add_bos = true}, table);
    if (family == "phi3") strip_after_markers(table);
    const SentencePiece::Options options{special.unknown, !family.starts_with("gemma")};
    return {VocabType::sentencepiece, special, Normalizer(metadata, table, ""),
            std::make_unique<CharacterBpe>(metadata, table, options)};
}

Scheme load_gpt2(const Metadata& metadata, TokenTable& table) {
    const std::string* name = metadata.text("tokenizer.ggml.pre");
    const bool named = name && !name->empty();
    if (!named) log(LogLevel::warning, "the file names no pre-tokenizer, so text may be cut unlike in training");
    const auto& pretokenizer = PreTokenizer::named(named ? *name : "default");

    // SmolLM3 has Llama 3's tokenizer, but is published under the name of one that always merges.
    const bool usually_whole = pretokenizer.habits.whole_words || foreign_family(metadata) == "smollm3";
    const bool whole_words = metadata.flag("tokenizer.llama_engine.whole_words").value_or(usually_whole);
    return {VocabType::bpe, read_special_tokens(metadata, {.add_bos = pretokenizer.habits.add_bos}, table),
            Normalizer(metadata, table, pretokenizer.habits.normalizer),
            std::make_unique<ByteBpe>(metadata, table, pretokenizer, whole_words)};
}

Scheme load_bert(const Metadata& metadata, TokenTable& table) {
    const Token sep = read_token_id(metadata, "seperator", table.find("[SEP]"), table);
    const SpecialTokens usual{.bos = read_token_id(metadata, "cls", table.find("[CLS]"), table),
                              .eos = sep,
                              .sep = sep,
                              .pad = table.find("[PAD]"),
                              .unknown = table.find("[UNK]"),
                              .mask = table.find("[MASK]"),
                              .add_bos = true,
                              .add_eos = true,
                              .second_type = 1};
    const auto special = read_special_tokens(metadata, usual, table);
    return {VocabType::wordpiece, special, Normalizer(metadata, table, "bert"),
            std::make_unique<WordPiece>(metadata, table, special.unknown)};
}

Scheme load_t5(const Metadata& metadata, TokenTable& table) {
    // XLM-R's texts, unlike T5's, have a token before them, and its pairs two between them.
    const bool is_xlm = metadata.flag("tokenizer.ggml.add_bos_token").value_or(false);
    const Token eos = table.find("</s>");
    const SpecialTokens usual{.bos = table.find("<s>"),
                              .eos = eos,
                              .sep = is_xlm ? eos : no_token,
                              .pad = table.find("<pad>"),
                              .unknown = table.find("<unk>"),
                              .mask = table.find("<mask>"),
                              .add_eos = true,
                              .add_sep = is_xlm};
    const auto special = read_special_tokens(metadata, usual, table);

    const gguf::Entry* map = metadata.find(CharacterMap::key);
    const bool trims = metadata.flag("tokenizer.ggml.remove_extra_whitespaces").value_or(false);
    const std::string_view steps =
        map && map->count() ? (trims ? "character_map split_words" : "character_map") : (trims ? "trim_spaces" : "");
    return {VocabType::unigram, special, Normalizer(metadata, table, steps),
            std::make_unique<Unigram>(metadata, table, SentencePiece::Options{special.unknown, true})};
}

Scheme load_rwkv(const Metadata& metadata, TokenTable& table) {
    const auto special = read_special_tokens(metadata, {}, table);
    return {VocabType::longest_match, special, Normalizer(metadata, table, ""),
            std::make_unique<LongestMatch>(table, special.unknown)};
}

} // namespace

Scheme::Loader Scheme::loader_of(std::string_view model) {
    if (model == "bert") return load_bert;
    if (model == "gemma4") return load_gemma4;
    if (model == "gpt2") return load_gpt2;
    if (model == "llama") return load_llama;
    if (model == "rwkv") return load_rwkv;
    if (model == "t5") return load_t5;
    fail(Status::unsupported, "the tokenizer model ", quote(model), " is not supported");
}

} // namespace llama::text
