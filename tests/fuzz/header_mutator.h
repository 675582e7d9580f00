#pragma once

#include <map>

#include "header.h"

namespace llama::fuzz {

// A header's key for the bytes from which its target chooses what to do with the file.
constexpr std::string_view choices_key = "fuzz.choices";

// Changes one key, value or tensor at a time, so that the header stays readable.
class HeaderMutator {
public:
    // It learns keys, their likely values and the names of tensors from the seeds in a folder.
    explicit HeaderMutator(const std::filesystem::path& folder);

    std::string operator()(std::string input, Choices& chance);

private:
    void borrow(Header& header, Choices& chance);

    // For projectors, and for the rest. A '*' in a key stands for the architecture.
    std::map<bool, Header> donors_;
};

} // namespace llama::fuzz
