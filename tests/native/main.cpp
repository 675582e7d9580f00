#include <cstdio>

#include "backends/cpu/tiers.h"
#include "check.h"

int main() {
    for (const auto* tier : llama::cpu::usable_tiers()) std::printf("Tier: %s\n", tier->name);
    int failed = 0;
    for (const auto& [name, body] : llama::test::cases) {
        try {
            body();
        } catch (const std::exception& error) {
            std::printf("FAILED %s: %s\n", name, error.what());
            ++failed;
        }
    }
    std::printf("%zu passed, %d failed\n", llama::test::cases.size() - failed, failed);
    return failed != 0;
}
