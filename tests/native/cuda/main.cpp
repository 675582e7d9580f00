#include "cases.h"

int main() {
    int failed = 0;
    for (const auto& [name, body] : llama::test::cases) {
        try {
            llama::test::in_child(body);
        } catch (const std::exception& error) {
            std::printf("FAILED %s: %s\n", name, error.what());
            ++failed;
        }
    }
    std::printf("%zu passed, %d failed\n", llama::test::cases.size() - failed, failed);
    return failed != 0;
}
