// Reads what the stand-in must know of each kernel from the PTX in an uncompressed fatbin.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

namespace llama::stand_in {

struct Entry {
    size_t n_parameters = 0, argument_bytes = 0, shared_bytes = 0, max_threads = 1024;
    bool forgets_to_wait = false; // in code for sm_90 or later
};

using Entries = std::map<std::string, Entry>;

template <class T>
T read_at(const char* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

inline size_t number_after(std::string_view line, std::string_view mark, size_t otherwise) {
    const size_t at = line.find(mark);
    return at == line.npos ? otherwise : std::stoul(std::string(line.substr(at + mark.size())));
}

inline void read_ptx(std::string_view text, Entries& entries) {
    constexpr std::string_view mark = ".entry ";
    const bool must_wait = number_after(text.substr(0, 1000), ".target sm_", 0) >= 90;
    for (size_t at = text.find(mark); at != text.npos; at = text.find(mark, at)) {
        at += mark.size();
        const size_t open = text.find('(', at), body = text.find("\n{", at);
        size_t end = body;
        for (int depth = 0; (end = text.find_first_of("{}", end + 1)) != text.npos;)
            if ((depth += text[end] == '{' ? 1 : -1) == 0) break;
        const std::string_view head = text.substr(open, body - open), code = text.substr(body, end - body);

        Entry& entry = entries[std::string(text.substr(at, open - at))];
        entry = {.argument_bytes = number_after(head, "[", 0),
                 .max_threads = number_after(head, ".maxntid ", 1024),
                 .forgets_to_wait =
                     entry.forgets_to_wait || (must_wait && code.find("griddepcontrol.wait") == code.npos)};
        for (size_t i = 0; (i = head.find(".param ", i + 1)) != head.npos;) ++entry.n_parameters;
        for (size_t i = 0; (i = code.find(".shared .align ", i + 1)) != code.npos;)
            entry.shared_bytes += number_after(code.substr(i, code.find(';', i) - i), "[", 4);
    }
}

// Empty if it is no fatbin, or has no PTX.
inline Entries read_fatbin(const char* bytes) {
    constexpr uint32_t magic = 0xBA55ED50;
    constexpr uint16_t ptx = 1;
    Entries entries;
    if (read_at<uint32_t>(bytes) != magic) return entries;
    const char* part = bytes + read_at<uint16_t>(bytes + 6);
    for (const char* end = part + read_at<uint64_t>(bytes + 8); part < end;) {
        const std::string_view payload(part + read_at<uint32_t>(part + 4), read_at<uint64_t>(part + 8));
        if (read_at<uint16_t>(part) == ptx) read_ptx(payload, entries);
        part = payload.data() + payload.size();
    }
    return entries;
}

} // namespace llama::stand_in
