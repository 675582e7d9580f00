// The little that the native tests need of a framework.
#pragma once

#include <vector>

#include "base/error.h"

namespace llama::test {

struct Case {
    const char* name;
    void (*body)();
};

inline std::vector<Case> cases;

} // namespace llama::test

#define TEST(name)                                                                                                     \
    static void name();                                                                                                \
    static const bool name##_listed = (llama::test::cases.push_back({#name, name}), true);                             \
    static void name()

// Any further arguments describe the case that failed.
#define CHECK(condition, ...)                                                                                          \
    if (!(condition))                                                                                                  \
    llama::fail(llama::Status::internal, __FILE__, ":", __LINE__, ": " #condition " " __VA_OPT__(, ) __VA_ARGS__)
