#include "text/vocab.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/log.h"
#include "text/byte_bpe.h"
#include "text/sentencepiece.h"
#include "text/unicode.h"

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
    if (*model == "llama") {
        load_sentencepiece(metadata);
    } else if (*model == "gpt2") {
        load_byte_bpe(metadata);
    } else {
        fail(Status::unsupported, "the tokenizer model ", quote(*model), " is not supported");
    }
    size_ = table_.size();
    markers_ = text::Markers(table_);
    decode_pieces();
}

void Vocab::load_sentencepiece(const gguf::Metadata& metadata) {
    type_ = VocabType::sentencepiece;
    table_ = text::TokenTable(metadata);
    special_ = text::read_special_tokens(metadata, {.bos = 1, .eos = 2, .unknown = 0, .add_bos = true}, table_);
    tokenizer_ = std::make_unique<text::SentencePiece>(metadata, table_, special_.unknown);
}

void Vocab::load_byte_bpe(const gguf::Metadata& metadata) {
    const std::string* name = metadata.text("tokenizer.ggml.pre");
    const bool named = name && !name->empty();
    if (!named) log(LogLevel::warning, "the file names no pre-tokenizer, so text may be cut unlike in training");
    const auto& pretokenizer = text::PreTokenizer::named(named ? *name : "default");

    type_ = VocabType::byte_bpe;
    table_ = text::TokenTable(metadata);
    special_ = text::read_special_tokens(metadata, {.add_bos = pretokenizer.habits.add_bos}, table_);
    tokenizer_ = std::make_unique<text::ByteBpe>(metadata, table_, pretokenizer);
}

void Vocab::decode_pieces() {
    piece_starts_.reserve(static_cast<size_t>(size_) + 1);
    piece_starts_.push_back(0);
    for (Token token = 0; token < size_; ++token) {
        const text::TokenTraits& traits = table_.traits(token);
        if (traits.is_marker()) {
            pieces_ += table_.text(token);
        } else if (traits.kind == TokenKind::normal || traits.kind == TokenKind::byte) {
            tokenizer_->decode(table_.text(token), pieces_);
        }
        piece_starts_.push_back(pieces_.size());
    }
}

const text::Tokenizer& Vocab::tokenizer() const {
    if (!tokenizer_) fail(Status::invalid_argument, "the model has no tokenizer, so it works on token ids alone");
    return *tokenizer_;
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
    if (add_special && special_.add_bos) out.tokens.push_back(special_.bos);
    for (size_t at = 0; at < text.size();) {
        const auto [span, marker] = markers_.find(text, at, shielded);
        const text::TokenTraits traits = marker == no_token ? text::TokenTraits{} : table_.traits(marker);

        std::string_view before = text.substr(at, span.begin - at);
        if (traits.strips_left) before = before.substr(0, text::trailing_space(before));
        if (!before.empty()) encoder.encode(before, at == 0, out);
        if (marker != no_token) out.tokens.push_back(marker);
        at = traits.strips_right ? text::skip(text, span.end, text::space) : span.end;
    }
    if (add_special && special_.add_eos) out.tokens.push_back(special_.eos);
    return std::move(out.tokens);
}

std::string Vocab::detokenize(std::span<const Token> tokens, bool remove_special, bool unparse_special) const {
    bool strip_space = tokenizer().adds_space_prefix();
    if (remove_special && special_.add_bos && !tokens.empty() && tokens.front() == special_.bos) {
        tokens = tokens.subspan(1);
    }
    if (remove_special && special_.add_eos && !tokens.empty() && tokens.back() == special_.eos) {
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
