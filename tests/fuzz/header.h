// The inputs that stand for GGUF files. Each is a real header, and the weights are made up when it runs.
#pragma once

#include <optional>

#include "gguf/file.h"
#include "target.h"

namespace llama::fuzz {

// Unlike the library's, it may hold what no file should.
struct Header {
    std::vector<gguf::Entry> entries;
    std::vector<gguf::TensorInfo> tensors;

    // Nothing if the library refuses it.
    static std::optional<Header> read(std::string_view bytes);
    std::string bytes() const;

    // The bytes of a string or of numbers. Empty if the key is absent.
    std::string_view value(std::string_view key) const;
    std::string_view architecture() const { return value("general.architecture"); }
    void set(gguf::Entry entry);

    // Gives the tensors the shapes that the metadata implies, so that odd sizes get past loading, to the kernels.
    // Matrices take the type, if one is given and their rows allow it. With `complete`, it adds the optional ones.
    void refit(std::optional<Type> matrix_type, bool complete);

    // Writes the file: `start`, which is the header's bytes, and then noise with some wild values.
    std::string write(std::string_view name, std::string start, Choices& choose) const;
};

// The types that a file's weights may have.
std::vector<Type>& weight_types();

} // namespace llama::fuzz
