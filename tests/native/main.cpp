// Runs the tests whose names are given, or all of them. --list prints the names.
#include <cstdio>
#include <set>

#include "base/clock.h"
#include "check.h"
#include "subjects.h"

int main(int argc, char** argv) {
    using namespace llama;
    const std::set<std::string> wanted(argv + 1, argv + argc);
    if (wanted.contains("--list")) {
        for (const test::Case& each : test::cases) std::puts(each.name);
        return 0;
    }
    std::string names;
    for (const test::Subject& subject : test::subjects()) names += concat(names.empty() ? "" : ", ", subject.name);
    if (names.empty()) {
        std::puts("There is no such device to test.");
        return 77; // Meson's code for a skipped test
    }

    int passed = 0, failed = 0;
    for (const auto& [name, body] : test::cases) {
        if (!wanted.empty() && !wanted.contains(name)) continue;
        const int64_t start = now_us();
        try {
            body();
            std::printf("%s: %.1f s\n", name, 1e-6 * static_cast<double>(now_us() - start));
            ++passed;
        } catch (const std::exception& error) {
            std::printf("FAILED %s: %s\n", name, error.what());
            ++failed;
        }
        std::fflush(stdout);
    }
    std::printf("%d passed, %d failed on %s\n", passed, failed, names.c_str());
    return failed != 0 || passed == 0;
}
