// Prints the likeliest continuation of a prompt.
//
//     c++ -std=c++17 greedy.cpp $(llama config --cflags --libs) -o greedy
//     ./greedy model.gguf "Once upon a time"
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include <llama-cpp.h>

namespace {

constexpr size_t max_tokens = 32;

void check(bool ok) {
    if (!ok) throw std::runtime_error(llama_last_error());
}

// Runs a call that fills a buffer: once to learn the size, and once to fill it.
template <class Buffer, class Fill>
Buffer filled_by(Fill fill) {
    const int32_t minus_size = fill(nullptr, 0);
    check(minus_size != INT32_MIN);
    Buffer buffer(-minus_size, 0);
    check(fill(buffer.data(), -minus_size) >= 0);
    return buffer;
}

std::string complete(const char* path, const std::string& prompt) {
    const llama_model_ptr model(llama_model_load_from_file(path, llama_model_default_params()));
    check(model != nullptr);
    const llama_context_ptr ctx(llama_init_from_model(model.get(), llama_context_default_params()));
    check(ctx != nullptr);
    const llama_sampler_ptr sampler(llama_sampler_init_greedy());
    check(sampler != nullptr);
    const llama_vocab* const vocab = llama_model_get_vocab(model.get());

    auto input = filled_by<std::vector<llama_token>>([&](llama_token* tokens, int32_t room) {
        return llama_tokenize(vocab, prompt.data(), prompt.size(), tokens, room, true, true);
    });
    std::vector<llama_token> output;
    while (output.size() < max_tokens) {
        check(llama_decode(ctx.get(), llama_batch_get_one(input.data(), input.size())) == 0);
        const llama_token token = llama_sampler_sample(sampler.get(), ctx.get(), -1);
        check(token != LLAMA_TOKEN_NULL);
        if (llama_vocab_is_eog(vocab, token)) break;
        output.push_back(token);
        input = {token};
    }
    return filled_by<std::string>([&](char* text, int32_t room) {
        return llama_detokenize(vocab, output.data(), output.size(), text, room, false, false);
    });
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 3) {
        std::cerr << "usage: greedy MODEL.gguf PROMPT\n";
        return 2;
    }
    try {
        std::cout << complete(argv[1], argv[2]) << '\n';
    } catch (const std::exception& error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
}
