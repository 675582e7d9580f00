// For each of several chains, prints how many times it allocates while warming up, and how many after.
#include <cstdio>
#include <cstdlib>
#include <new>
#include <random>
#include <utility>
#include <vector>

#include <llama-cpp.h>

static long n_allocations = 0;

void* operator new(size_t size) {
    ++n_allocations;
    if (void* const memory = std::malloc(size)) return memory;
    throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

int main() {
    std::mt19937 generator;
    std::normal_distribution<float> normal;
    std::vector<float> logits(5000);
    for (const int top_k : {40, 2000, 0}) {
        const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
        for (llama_sampler* stage :
             {llama_sampler_init_penalties(16, 1.1f, 0.1f, 0.1f), llama_sampler_init_top_k(top_k),
              llama_sampler_init_top_p(0.95f, 1), llama_sampler_init_min_p(0.01f, 1), llama_sampler_init_temp(0.8f),
              llama_sampler_init_dist(1)})
            llama_sampler_chain_add(chain.get(), stage);
        for (int step = 0; step < 60; ++step) {
            if (step == 20) std::printf("%ld ", std::exchange(n_allocations, 0));
            for (float& logit : logits) logit = normal(generator) * (step < 20 ? 5 : 1);
            if (llama_sampler_sample_logits(chain.get(), logits.data(), logits.size()) < 0) return EXIT_FAILURE;
        }
        std::printf("%ld\n", n_allocations);
    }
}
