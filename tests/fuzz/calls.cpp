// An input is a list of calls on one model, and their arguments.
#include <algorithm>

#include "context_calls.h"
#include "other_calls.h"
#include "sampler_calls.h"

namespace llama::fuzz {
namespace {

// Each call has as many bytes, so that a change to one leaves the rest as they were.
constexpr size_t call_size = 24, most_calls = 48;

std::vector<std::pair<llama_model*, llama_adapter_lora*>> call_subjects;

void run_calls(std::string_view input) {
    Choices all(input);
    Choices setup(all.take(call_size));
    const auto [model, adapter] = setup.among(call_subjects);
    ContextCalls context(model, adapter, setup);
    SamplerCalls samplers(llama_model_get_vocab(model));
    for (size_t i = 0; i < most_calls && !all.empty(); ++i) {
        Choices choose(all.take(call_size));
        const int group = choose.below(8);
        group < 5 ? context.call(choose) : group < 7 ? samplers.call(choose) : call_without_context(model, choose);
    }
    context.check_sequences();
}

void prepare_calls() {
    for (const std::filesystem::path& path : seeds_in("models")) {
        llama_model_params params = model_params();
        const std::string projector = seed_path("projectors" / path.filename());
        if (std::filesystem::exists(projector)) params.mmproj = projector.c_str();
        llama_model* const model = sound_model(path, params);
        call_subjects.emplace_back(model,
                                   llama_adapter_lora_init(model, seed_path("adapters" / path.filename()).c_str()));
    }
}

std::string mutated_calls(std::string input, Choices& chance) {
    input.resize(std::clamp<size_t>(input.size() / call_size, 1, most_calls) * call_size);
    const auto some_start = [&] { return chance.below(input.size() / call_size) * call_size; };
    const size_t at = some_start();
    switch (chance.below(8)) {
    case 0: return input.erase(at + call_size, call_size);
    case 1: return input.insert(at + call_size, input.substr(some_start(), call_size));
    case 2:
    case 3: return input.insert(at + call_size, chance.take(call_size));
    case 4:
        return input.replace(at, call_size, mutated_bytes(input.substr(at, call_size), 0).append(call_size, '\0'), 0,
                             call_size);
    default: input[at + chance.below(chance.among({call_size, call_size / 3}))] = chance.any<char>(); return input;
    }
}

} // namespace

Target calls_target() { return {prepare_calls, run_calls, mutated_calls}; }

} // namespace llama::fuzz
