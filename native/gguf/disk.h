// The system's side of a staged file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <system_error>

namespace llama::gguf::disk {

using Path = std::filesystem::path;

// Absolute, so that it stays the same file if the current folder changes. A link at its end is not followed.
Path resolve(const Path& path, std::error_code& error);

// What has this name, such as "a folder", if it must not be replaced. Otherwise null.
const char* obstacle_at(const Path& target);

// These return false or a negative number when they fail, and last_error() then says why.
std::error_code last_error();

struct Created {
    int descriptor;
    bool named;
};

// A file to take the target's place. Where the system allows, it has no name until give_name(), and so vanishes even
// if the process is killed.
Created create(const Path& temporary, const Path& target);
bool give_name(int descriptor, const Path& temporary);

bool write(int descriptor, std::span<const std::byte> bytes);
bool flush(int descriptor);
bool close(int descriptor);

bool replace(const Path& temporary, const Path& target);
bool erase(const Path& path); // It need not exist.

// Some systems refuse writes of 2 GiB.
inline constexpr size_t most_at_once = size_t{1} << 30;

} // namespace llama::gguf::disk
