#include "gguf/identify.h"

#include <algorithm>
#include <string>

namespace llama::gguf {
namespace {

using namespace std::string_view_literals;

// The start of a text file, in lower case and without a byte order mark or leading blanks.
std::string opening_text(std::string_view bytes) {
    if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
    std::string text(bytes.substr(0, 1024));
    text.erase(0, text.find_first_not_of(" \t\r\n"));
    for (char& letter : text) {
        if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
    return text;
}

// A 64-bit length, far below 2^32, and then JSON.
bool is_safetensors(std::string_view bytes) { return bytes.size() > 8 && bytes.substr(4, 5) == "\0\0\0\0{"sv; }

bool is_pickle(std::string_view bytes) {
    return bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

bool is_ggml(std::string_view bytes) {
    constexpr std::string_view magics[] = {"lmgg", "fmgg", "tjgg", "algg"};
    return std::ranges::any_of(magics, [&](std::string_view magic) { return bytes.starts_with(magic); });
}

} // namespace

const char* identify_other_format(std::string_view bytes) {
    if (bytes.empty()) return "is empty (0 bytes): download it again";
    if (is_safetensors(bytes)) {
        return "is a safetensors file, not GGUF: load or convert the folder that holds it and its config.json";
    }
    if (bytes.starts_with("PK\x03\x04")) return "is a zip archive, such as a PyTorch checkpoint, not a GGUF file";
    if (is_pickle(bytes)) return "is a Python pickle, such as a PyTorch checkpoint, not a GGUF file";
    if (is_ggml(bytes)) return "is in an old GGML format, from before GGUF: convert the original checkpoint again";
    if (bytes.starts_with("\x1F\x8B")) return "is a gzip archive, not a GGUF file: unpack it first";

    const std::string text = opening_text(bytes);
    if (text.starts_with("version https://git-lfs")) {
        return "is a Git LFS pointer, not the model itself: run `git lfs pull`, or download the file";
    }
    for (const char* tag : {"<!doctype html", "<html", "<head", "<body"}) {
        if (text.starts_with('<') && text.find(tag) != text.npos) {
            return "is an HTML page, not a GGUF file: the download saved a web page instead of the model";
        }
    }
    if (text.starts_with('{')) return "looks like JSON, not a GGUF file";
    return "is not a GGUF file: it does not begin with the magic bytes 'GGUF'";
}

} // namespace llama::gguf
