#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace llama::text {

// A value for every code point. Those of the basic plane are spread out, so that most lookups need no search.
template <class Value>
class CodeTable {
public:
    struct Run {
        char32_t first;
        Value value;
    };

    // The runs are in order, start at zero and reach beyond the basic plane.
    explicit CodeTable(std::span<const Run> runs) : runs_(runs) {
        basic_.reserve(basic_size);
        for (size_t i = 0; runs[i].first < basic_size; ++i) {
            basic_.resize(std::min(runs[i + 1].first, basic_size), runs[i].value);
        }
    }

    Value operator[](char32_t code) const {
        return code < basic_size ? basic_[code] : (std::ranges::upper_bound(runs_, code, {}, &Run::first) - 1)->value;
    }

private:
    static constexpr char32_t basic_size = 0x10000;

    std::span<const Run> runs_;
    std::vector<Value> basic_;
};

} // namespace llama::text
