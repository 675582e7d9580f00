// Sequences as bytes, laid out as docs/memory.md says. Pages and tokens that they share are stored once, and are
// shared again when read.
#pragma once

#include <map>
#include <span>

#include "memory/byte_stream.h"
#include "memory/memory.h"

namespace llama {

// What is stored of each sequence.
struct SequenceParts {
    bool lasting = true; // its full and encoded pages
    bool checkpoints = true;
    bool lags = false;
};

void write_sequences(ByteWriter& out, const Memory& memory, std::span<const int> ids, SequenceParts parts);

// Returns them by id, in pages of `memory`, whose own sequences stay as they are. Refuses more than `room` tokens.
std::map<int, Sequence> read_sequences(ByteReader& in, Memory& memory, SequenceParts parts, int64_t room);

} // namespace llama
