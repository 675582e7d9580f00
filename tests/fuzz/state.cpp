// An input is a saved state, for whichever of a few contexts it names. Its size and its checksum are put right.
#include <algorithm>

#include "contexts.h"
#include "memory/crc32.h"

namespace llama::fuzz {
namespace {

constexpr size_t kind_offset = 12, size_offset = 16, identity_offset = 24, identity_size = 20;

struct Subject {
    llama_context* context;
    std::string prompted; // its state after a prompt
    std::vector<float> logits;
};

std::vector<Subject> state_subjects;

std::vector<float> logits_of_prompt(llama_context* context) {
    const llama_model* const model = llama_get_model(context);
    if (llama_model_has_encoder(model)) feed(context, some_tokens(model, 3), 0, llama_encode);
    EXPECT(feed(context, some_tokens(model, 9)), llama_last_error());
    return last_logits(context);
}

std::string resealed(std::string state) {
    if (state.size() < identity_offset + identity_size) return state;
    const uint64_t size = state.size();
    std::memcpy(&state[size_offset], &size, sizeof size);
    const uint32_t checksum = crc32(std::as_bytes(std::span(state).first(size - sizeof checksum)));
    std::memcpy(&state[size - sizeof checksum], &checksum, sizeof checksum);
    return state;
}

Subject& subject_of(std::string_view state) {
    for (Subject& subject : state_subjects) {
        const std::string_view identity = std::string_view(subject.prompted).substr(identity_offset, identity_size);
        if (state.size() > identity_offset && state.substr(identity_offset).starts_with(identity)) return subject;
    }
    return state_subjects.front();
}

// Whatever has loaded must bear all that a sound state does.
void use_sequences(llama_context* context) {
    const llama_memory_t memory = llama_get_memory(context);
    last_logits(context);
    for (llama_seq_id seq = 0; seq < 2; ++seq) {
        const llama_pos last = llama_memory_seq_pos_max(memory, seq);
        EXPECT(llama_memory_seq_pos_min(memory, seq) <= last);
        llama_memory_seq_cp(memory, seq, 2, -1, -1);
        feed(context, {1}, seq);
        SUCCEEDS(llama_memory_seq_rewind(memory, seq, last - 1) >= 0);
        feed(context, {2, 3}, seq);
        SUCCEEDS(llama_nextn_predict(context, seq, llama_memory_seq_pos_max(memory, seq) + 1, 4));
        llama_memory_seq_rm(memory, 2, 1, last / 2);
        llama_memory_seq_add(memory, 2, last / 2, -1, -1);
        feed(context, {4}, 2);
    }
    EXPECT(restore(context, state_of(context)), llama_last_error());
}

void run_state(std::string_view input) {
    const auto& [context, prompted, logits] = subject_of(input);
    const llama_memory_t memory = llama_get_memory(context);
    llama_memory_clear(memory, true);
    EXPECT(restore(context, prompted), llama_last_error());

    // One in so many is left as it is, to meet the checks of the seal itself.
    const bool is_raw = std::hash<std::string_view>()(input) % 32 == 0;
    const std::string state = is_raw ? std::string(input) : resealed(std::string(input));
    const bool is_whole = state.size() > kind_offset && state[kind_offset] == 0;
    if (!restore(context, state, is_whole ? -1 : 0, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY)) {
        EXPECT(state_of(context) == prompted);
        return;
    }

    const std::string saved = state_of(context);
    EXPECT(restore(context, saved), llama_last_error());
    EXPECT(state_of(context) == saved);
    use_sequences(context);

    // The pages are used again, and nothing of the state may show through.
    llama_memory_clear(memory, false);
    EXPECT(same_bits(logits_of_prompt(context), logits));
}

void prepare_states() {
    for (const std::filesystem::path& path : seeds_in("models")) {
        llama_model* const model = sound_model(path);
        for (const llama_type type : {LLAMA_TYPE_F16, LLAMA_TYPE_Q8_0}) {
            llama_context_params params = context_params();
            params.type_k = params.type_v = type;
            llama_context* const context = llama_init_from_model(model, params);
            if (!context) continue;         // Its heads are too narrow for the type.
            llama_set_nextn(context, true); // if it has a head
            const std::vector<float> logits = logits_of_prompt(context);
            state_subjects.push_back({context, state_of(context), logits});
        }
    }
}

// Most of a state is floats, and the rest is counts and positions of 32 bits: the words with small values.
std::string mutated_state(std::string state, Choices& chance) {
    std::vector<size_t> places;
    const auto word_at = [&](size_t at) { return Choices(std::string_view(state).substr(at)).any<int32_t>(); };
    for (size_t at = identity_offset + identity_size; at + 4 < state.size(); at += 4) {
        const bool is_padding = word_at(at) == 0 && word_at(at - 4) == 0 && word_at(at + 4) == 0 && at > 512;
        if (word_at(at) >= -1 && word_at(at) < 1024 && !is_padding) places.push_back(at);
    }
    if (places.empty() || chance.one_in(4)) return mutated_bytes(std::move(state));

    const size_t index = chance.below(places.size()), at = places[index], length = 4 << chance.below(4);
    const int32_t number = chance.one_in(2) ? word_at(at) + chance.among({1, -1, 64, -64}) : chance.integer(70);
    switch (chance.below(8)) {
    case 0: return state.erase(at, length);
    case 1: return state.insert(at, state.substr(at, length));
    case 2: // A run of them moves together, as positions must.
        for (const size_t place : std::span(places).subspan(index, std::min(places.size() - index, length))) {
            const uint32_t moved = static_cast<uint32_t>(word_at(place)) - word_at(at) + number;
            if (place != at) std::memcpy(&state[place], &moved, sizeof moved);
        }
        [[fallthrough]];
    default: std::memcpy(&state[at], &number, sizeof number); return state;
    }
}

} // namespace

Target state_target() { return {prepare_states, run_state, mutated_state}; }

} // namespace llama::fuzz
