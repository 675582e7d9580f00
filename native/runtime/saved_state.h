// A context, or one of its sequences, as bytes. docs/memory.md describes the format.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "runtime/context.h"
#include "runtime/fingerprint.h"

namespace llama {

// What to save, or to replace.
struct StateScope {
    std::optional<int> seq = {}; // none: the whole context
    bool recent_only = false;    // of that sequence: its window and recurrent state
};

// It borrows its arguments, and the context must not change while it lives.
class StateWriter {
public:
    StateWriter(const Context& context, Fingerprint fingerprint, StateScope scope,
                std::span<const int32_t> tokens = {});

    size_t size() const { return size_; }
    void write(std::span<std::byte> to) const;
    void write_file(const std::string& path) const;

private:
    void write(ByteWriter& out) const;

    const Context& context_;
    const Fingerprint fingerprint_;
    const StateScope scope_;
    const std::span<const int32_t> tokens_;
    size_t size_ = 0;
};

// A state whose checksum is right and whose fingerprint is the one expected. It borrows the bytes, which may go on
// past its end.
class StateReader {
public:
    StateReader(std::span<const std::byte> bytes, const Fingerprint& expected);

    size_t size() const { return size_; }
    const std::vector<int32_t>& tokens() const { return tokens_; }
    // All or nothing.
    void load_into(Context& context, StateScope scope) const;

private:
    bool has_lags_;
    uint32_t kind_;
    size_t size_;
    std::vector<int32_t> tokens_;
    ByteReader body_;
};

} // namespace llama
