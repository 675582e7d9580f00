#pragma once

#include <array>
#include <optional>

#include "contexts.h"

namespace llama::fuzz {

// Calls on a context and its memory. It keeps track of which tokens each sequence should hold.
class ContextCalls {
public:
    ContextCalls(llama_model* model, llama_adapter_lora* adapter, Choices& choose);

    void call(Choices& choose);

    // However a sequence came by its tokens, it must go on as it would in a new context.
    void check_sequences();

private:
    static constexpr int n_sequences = 3;
    using Known = std::optional<Tokens>; // nothing after an edit that changes the logits

    void append(Choices& choose);
    void decode_any(Choices& choose);
    void process_any(Choices& choose);
    void decode_media(Choices& choose);
    void edit_memory(Choices& choose);
    void save_or_load(Choices& choose);
    void change_setting(Choices& choose);
    void read_outputs(Choices& choose);

    template <class Batch, class Stage>
    bool run(Batch batch, Stage stage);
    bool is_sequence(llama_seq_id seq) const { return seq >= 0 && seq < n_sequences; }
    void forget(llama_seq_id seq);
    llama_context* context() const { return context_.get(); }

    llama_model* const model_;
    llama_adapter_lora* const adapter_;
    llama_context_params params_ = context_params();
    llama_context_ptr context_;
    llama_memory_t memory_;
    std::array<Known, n_sequences> known_;
    bool is_plain_ = true; // No setting has changed what tokens compute.
    int polls_left_ = -1;  // before an abort
    struct {
        std::string bytes;
        llama_state_seq_flags flags = 0;
        Known tokens;
    } saved_;
};

} // namespace llama::fuzz
