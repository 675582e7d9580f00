#pragma once

#include <string>
#include <string_view>

namespace llama::text {

// Replaces parts of a text, from left to right. A text with nothing to replace is never copied.
class Rewrite {
public:
    Rewrite(std::string_view text, std::string& buffer) : text_(text), buffer_(buffer) {}

    // Drops a span, which is not empty, and returns the string to append its replacement to.
    std::string& replace(size_t begin, size_t end) {
        if (done_ == 0) buffer_.reserve(text_.size());
        buffer_ += text_.substr(done_, begin - done_);
        done_ = end;
        return buffer_;
    }

    std::string_view finish() { return done_ == 0 ? text_ : std::string_view(buffer_ += text_.substr(done_)); }

private:
    std::string_view text_;
    std::string& buffer_;
    size_t done_ = 0;
};

} // namespace llama::text
