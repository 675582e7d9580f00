// An input is a checkpoint's config.json, made flat, as the converter and the planner give it to the library.
#include <algorithm>

#include "header_mutator.h"

namespace llama::fuzz {
namespace {

void run_config(std::string_view input) {
    llama_gguf* read = nullptr;
    if (!SUCCEEDS(llama_gguf_read_header(input.data(), input.size(), "input", &read) == 0) || !read) return;
    const llama_gguf_ptr config(read);

    llama_layout_ptr layout;
    if (!SUCCEEDS((layout.reset(llama_layout_init_from_config(config.get())), layout != nullptr))) return;
    for (int64_t i = 0; i < llama_layout_n_tensors(layout.get()); ++i) {
        llama_layout_tensor tensor;
        EXPECT(llama_layout_get_tensor(layout.get(), i, &tensor) == 0, llama_last_error());
        EXPECT(*tensor.recipes && std::ranges::min(tensor.shape) > 0, tensor.name);
    }

    llama_outline_ptr outline;
    if (SUCCEEDS((outline.reset(llama_outline_init_from_config(config.get())), outline != nullptr)))
        EXPECT(llama_outline_set_mix(outline.get(), LLAMA_FTYPE_MOSTLY_Q4_K_M) > 0, llama_last_error());
}

std::optional<HeaderMutator> config_mutator;

} // namespace

Target config_target() {
    return {[] { config_mutator.emplace("config"); }, run_config,
            [](std::string input, Choices& chance) { return (*config_mutator)(std::move(input), chance); }};
}

} // namespace llama::fuzz
