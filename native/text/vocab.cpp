#include "text/vocab.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "base/error.h"

namespace llama {
namespace {

int32_t stated_size(const gguf::Metadata& metadata) {
    const std::string* architecture = metadata.text("general.architecture");
    if (!architecture) return 0;
    const std::string key = *architecture + ".vocab_size";
    const int64_t size = metadata.integer(key).value_or(0);
    if (size < 0 || size > std::numeric_limits<Token>::max()) fail(Status::bad_format, key, " cannot be ", size);
    return static_cast<int32_t>(size);
}

// The spans that hold any text.
std::vector<text::Span> checked_spans(std::span<const text::Span> spans, size_t text_size) {
    std::vector<text::Span> kept;
    size_t previous_end = 0;
    for (const text::Span& span : spans) {
        if (span.begin < previous_end || span.end < span.begin || span.end > text_size) {
            fail(Status::invalid_argument, "plain span ", &span - spans.data(),
                 " is out of order, or outside the text's ", text_size, " bytes");
        }
        if (span.end > span.begin) kept.push_back(span);
        previous_end = span.end;
    }
    return kept;
}

} // namespace

Vocab::Vocab(const gguf::Metadata& metadata) {
    const std::string* model = metadata.text("tokenizer.ggml.model");
    if (!model || *model == "none" || *model == "no_vocab") {
        size_ = stated_size(metadata);
        return;
    }
    const auto load = text::Scheme::loader_of(*model);
    table_ = text::TokenTable(metadata);
    size_ = table_.size();
    scheme_ = load(metadata, table_);
    pair_template_ = text::read_pair_template(metadata, special(), size_);
    index_markers();
    decode_pieces();
}

void Vocab::index_markers() {
    std::vector<text::Trie::Entry> names, normalized_names;
    std::deque<text::Normalizer::Buffers> buffers;
    for (Token token = 0; token < size_; ++token) {
        const text::TokenTraits& traits = table_.traits(token);
        if (traits.kind == TokenKind::user_defined && traits.normalized) {
            normalized_names.push_back({scheme_.normalizer.apply(table_.text(token), buffers.emplace_back()), token});
        } else if (traits.is_marker()) {
            names.push_back({table_.text(token), token});
        }
    }
    markers_ = text::Markers(table_, names);
    normalized_markers_ = text::Markers(table_, normalized_names);
}

void Vocab::decode_pieces() {
    piece_starts_.reserve(static_cast<size_t>(size_) + 1);
    piece_starts_.push_back(0);
    for (Token token = 0; token < size_; ++token) {
        const text::TokenTraits& traits = table_.traits(token);
        if (traits.is_marker()) {
            pieces_ += table_.text(token);
        } else if (traits.kind == TokenKind::normal || traits.kind == TokenKind::byte) {
            tokenizer().decode(table_.text(token), pieces_);
        }
        piece_starts_.push_back(pieces_.size());
    }
}

const text::Tokenizer& Vocab::tokenizer() const {
    if (!scheme_.tokenizer)
        fail(Status::invalid_argument, "the model has no tokenizer, so it works on token ids alone");
    return *scheme_.tokenizer;
}

Token Vocab::checked(Token token) const {
    tokenizer();
    if (token < 0 || token >= size_) {
        fail(Status::invalid_argument, "token id ", token, " is out of range: the vocabulary has ", size_, " tokens");
    }
    return token;
}

std::string_view Vocab::piece(Token token, bool special) const {
    if (traits(token).is_reserved() && !special) return {};
    return std::string_view(pieces_).substr(piece_starts_[token], piece_starts_[token + 1] - piece_starts_[token]);
}

std::vector<Token> Vocab::tokenize(std::string_view text, std::span<const text::Span> plain, bool add_special) const {
    const text::Tokenizer& encoder = tokenizer();
    const std::vector<text::Span> shielded = checked_spans(plain, text.size());

    text::Encoding out(text.size());
    text::Normalizer::Buffers buffers;
    if (add_special && special().add_bos) out.tokens.push_back(special().bos);
    markers_.split(text, shielded, out.tokens, [&](std::string_view raw, bool is_first) {
        const std::string_view normal = scheme_.normalizer.apply(raw, buffers);
        normalized_markers_.split(normal, {}, out.tokens, [&](std::string_view stretch, bool is_still_first) {
            encoder.encode(stretch, is_first && is_still_first, out);
        });
    });
    if (add_special && special().add_eos) out.tokens.push_back(special().eos);
    return std::move(out.tokens);
}

TypedTokens Vocab::tokenize_pair(std::string_view first, std::string_view second) const {
    tokenizer();
    TypedTokens pair;
    for (const auto& [token, type] : pair_template_) {
        if (token >= 0) {
            pair.tokens.push_back(token);
        } else {
            const std::string_view text = token == text::PairSlot::first_text ? first : second;
            const text::Span whole{0, text.size()};
            const std::vector<Token> tokens = tokenize(text, {&whole, 1}, false);
            pair.tokens.insert(pair.tokens.end(), tokens.begin(), tokens.end());
        }
        pair.types.resize(pair.tokens.size(), type);
    }
    return pair;
}

std::string Vocab::detokenize(std::span<const Token> tokens, bool remove_special, bool unparse_special) const {
    bool strip_space = tokenizer().adds_space_prefix();
    if (remove_special && special().add_bos && !tokens.empty() && tokens.front() == special().bos) {
        tokens = tokens.subspan(1);
    }
    if (remove_special && special().add_eos && !tokens.empty() && tokens.back() == special().eos) {
        tokens = tokens.first(tokens.size() - 1);
    }

    std::string text;
    for (const Token token : tokens) {
        std::string_view bytes = piece(token, unparse_special);
        if (bytes.empty()) continue;
        if (strip_space && bytes.front() == ' ' && !table_.traits(token).is_marker()) bytes.remove_prefix(1);
        strip_space = false;
        text += bytes;
    }
    return text;
}

} // namespace llama
