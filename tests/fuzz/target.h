// What the fuzzer's targets have in common.
#pragma once

#include <cstring>
#include <filesystem>
#include <initializer_list>
#include <limits>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "base/concat.h"
#include "llama-cpp.h"

// libFuzzer's own changes to bytes. It returns the new size.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Any further arguments describe the case that failed.
#define EXPECT(condition, ...)                                                                                         \
    if (!(condition)) throw llama::fuzz::Broken(__FILE_NAME__, __LINE__, llama::concat(#condition " ", ##__VA_ARGS__))

// Whether a call succeeded, given the test of its result. If it did not, it must have said why.
#define SUCCEEDS(condition) llama::fuzz::explained((llama_clear_error(), (condition)), __FILE_NAME__, __LINE__)

namespace llama::fuzz {

// A promise that the library did not keep.
struct Broken {
    Broken(const char* file, int line, std::string what) : place(concat(file, ":", line)), promise(std::move(what)) {}
    std::string place, promise;
};

bool explained(bool succeeded, const char* file, int line);

// Decisions that are read from bytes. Past their end each is the first option, so the usual one should come first.
class Choices {
public:
    explicit Choices(std::string_view bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }

    std::string_view take(size_t size) {
        const std::string_view taken = rest_.substr(0, size);
        rest_.remove_prefix(taken.size());
        return taken;
    }

    template <class Number>
    Number any() {
        Number number{};
        take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
        return number;
    }

    int below(size_t count) { return static_cast<int>((count > 256 ? any<uint32_t>() : any<uint8_t>()) % count); }
    bool one_in(int count) { return below(count) == count - 1; }
    template <class T>
    T among(std::initializer_list<T> options) {
        return options.begin()[below(options.size())];
    }
    template <class T>
    T& among(std::vector<T>& options) {
        return options[below(options.size())];
    }

    // Mostly below `usual`, and now and then at a limit.
    int32_t integer(int usual) {
        return one_in(12) ? among({-1, -2, usual, 255, 1 << 16, 1 << 30, INT32_MAX - 1, INT32_MAX, INT32_MIN})
                          : below(usual);
    }

    float real() {
        using Limits = std::numeric_limits<float>;
        return one_in(6) ? among({-1.0f, 1e-30f, 1e30f, Limits::denorm_min(), Limits::max(), -Limits::max(),
                                  Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()})
                         : static_cast<float>(below(256)) / 128;
    }

private:
    std::string_view rest_;
};

struct Target {
    void (*prepare)();
    void (*run)(std::string_view input);
    std::string (*mutated)(std::string input, Choices& chance) = nullptr; // or else libFuzzer changes bytes
};

Target gguf_target(), config_target(), tokenizer_target(), grammar_target(), state_target(), calls_target();

// Within the folder that seeds.py wrote.
std::filesystem::path seed_path(const std::filesystem::path& name);
std::vector<std::filesystem::path> seeds_in(const std::filesystem::path& folder);

std::string read_file(const std::filesystem::path& path);

// A path that is this process's own, and a file written there.
std::string scratch_path(std::string_view name);
std::string write_scratch(std::string_view name, std::string_view bytes);

// As libFuzzer changes them, with room to grow by so many.
std::string mutated_bytes(std::string bytes, size_t growth = 16);

} // namespace llama::fuzz
