// The C API from several threads at once, as its header allows. A build for ThreadSanitizer makes the most of it.
#include <atomic>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include <llama-cpp.h>

#include "tiny_model.h"

namespace {

constexpr const char* path = "threads.gguf";
constexpr int n_callers = 4, n_written = 6;

using Tokens = std::vector<llama_token>;

void on_threads(auto body) {
    std::latch start(n_callers);
    std::vector<std::thread> threads;
    for (int caller = 0; caller < n_callers; ++caller) {
        threads.emplace_back([&, caller] {
            start.arrive_and_wait();
            body(caller);
        });
    }
    for (std::thread& thread : threads) thread.join();
}

llama_model_ptr load() {
    llama_model_params params = llama_model_default_params();
    params.device = "cpu";
    llama_model_ptr model(llama_model_load_from_file(path, params));
    CHECK(model);
    return model;
}

llama_context_ptr context_of(llama_model* model) {
    llama_context_params params = llama_context_default_params();
    params.n_threads = 2;
    params.n_ubatch = 8;
    llama_context_ptr context(llama_init_from_model(model, params));
    CHECK(context);
    return context;
}

Tokens prompt_for(const llama_model* model, int caller) {
    const std::string text = "naïve,模型:" + std::to_string(caller);
    Tokens tokens(text.size());
    const int n = static_cast<int>(text.size());
    CHECK(llama_tokenize(llama_model_get_vocab(model), text.data(), n, tokens.data(), n, false, true) >= 0);
    std::string again(text.size(), '\0');
    llama_detokenize(llama_model_get_vocab(model), tokens.data(), n, again.data(), n, false, false);
    CHECK(again == text);
    return tokens;
}

int decode(llama_context* context, Tokens tokens) {
    return llama_decode(context, llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size())));
}

llama_sampler_ptr letters(const llama_model* model) {
    llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    llama_sampler_chain_add(chain.get(),
                            llama_sampler_init_grammar(llama_model_get_vocab(model), "root ::= [a-z]{9}", "root"));
    llama_sampler_chain_add(chain.get(), llama_sampler_init_dist(1));
    CHECK(llama_sampler_chain_n(chain.get()) == 2);
    return chain;
}

Tokens generate(llama_context* context, const llama_sampler* pattern, int caller) {
    const llama_sampler_ptr sampler(llama_sampler_clone(pattern));
    Tokens written;
    for (Tokens next = prompt_for(llama_get_model(context), caller); written.size() < n_written;
         next = {written.back()}) {
        CHECK(decode(context, next) == 0);
        written.push_back(llama_sampler_sample(sampler.get(), context, -1));
    }
    return written;
}

std::vector<Tokens> expected(n_callers);

// It comes first, so that the threads also race to whatever the library makes on its first use.
void load_a_model_each() {
    on_threads([](int caller) {
        const llama_model_ptr model = load();
        expected[caller] = generate(context_of(model.get()).get(), letters(model.get()).get(), caller);
    });
}

void share_a_model_and_a_grammar() {
    const llama_model_ptr model = load();
    on_threads([&](int caller) {
        CHECK(generate(context_of(model.get()).get(), letters(model.get()).get(), caller) == expected[caller]);
    });
    const llama_sampler_ptr shared = letters(model.get());
    on_threads(
        [&](int caller) { CHECK(generate(context_of(model.get()).get(), shared.get(), caller) == expected[caller]); });
}

void free_a_model_in_use() {
    llama_model_ptr model = load();
    const llama_sampler_ptr sampler = letters(model.get());
    std::latch opened(n_callers);
    on_threads([&](int caller) {
        const llama_context_ptr context = context_of(model.get());
        opened.arrive_and_wait();
        if (caller == 0) model.reset();
        CHECK(generate(context.get(), sampler.get(), caller) == expected[caller]);
    });
}

// The callback waits for another thread, which finds the context in use and then asks for the end.
void abort_from_another_thread() {
    const llama_model_ptr model = load();
    const llama_context_ptr context = context_of(model.get());
    struct Meeting {
        int n_calls = 0;
        std::latch reached{1}, answered{1};
    } meeting;
    const auto wait_for_answer = [](void* data) {
        auto& [n_calls, reached, answered] = *static_cast<Meeting*>(data);
        if (++n_calls < 2) return false;
        reached.count_down();
        answered.wait();
        return true;
    };
    llama_set_abort_callback(context.get(), wait_for_answer, &meeting);
    std::thread other([&] {
        meeting.reached.wait();
        CHECK(decode(context.get(), {5}) == -1 && llama_last_status() == LLAMA_STATUS_INVALID_ARGUMENT);
        meeting.answered.count_down();
    });
    CHECK(decode(context.get(), Tokens(100, 5)) == 2 && llama_last_status() == LLAMA_STATUS_ABORTED);
    other.join();

    llama_set_abort_callback(context.get(), nullptr, nullptr);
    llama_memory_clear(llama_get_memory(context.get()), true);
    CHECK(generate(context.get(), letters(model.get()).get(), 0) == expected[0]);
}

void log_and_fail() {
    static std::atomic<int> n_lines = 0;
    on_threads([](int caller) {
        llama_log_set([](llama_log_level, const char*, void*) { ++n_lines; }, nullptr);
        const std::string absent = "absent-" + std::to_string(caller);
        CHECK(!llama_model_load_from_file(absent.c_str(), llama_model_default_params()));
        load();
        CHECK(std::string(llama_last_error()).find(absent) != std::string::npos);
    });
    CHECK(n_lines >= n_callers);
}

} // namespace

int main() {
    CHECK(write_model(path));
    load_a_model_each();
    share_a_model_and_a_grammar();
    free_a_model_in_use();
    abort_from_another_thread();
    log_and_fail();
    CHECK(std::remove(path) == 0);
}
