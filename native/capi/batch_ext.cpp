// A batch that is built an entry at a time. It runs as the llama_batch that holds the same.
#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "capi/context_handle.h"

using namespace llama;
using namespace llama::capi;

struct llama_batch_ext : Handle<llama_batch_ext> {
    static constexpr char kind[] = "batch";
    static constexpr size_t n_axes = 4; // of a multi-section RoPE

    struct Entry {
        std::vector<llama_seq_id> sequences;
        llama_token token;
        std::vector<float> vector; // in the token's place, unless it is empty
        std::optional<std::array<llama_pos, n_axes>> position = {};
        bool wants_output = false;
    };

    explicit llama_batch_ext(const llama_context& ctx)
        : n_vocab(llama_vocab_n_tokens(llama_model_get_vocab(ctx.model.get()))),
          width(llama_model_n_embd_inp(ctx.model.get())), n_sequences(ctx.memory.cache.n_sequences()),
          has_axes(ctx.context.has_axes()) {}

    Entry& operator[](int32_t index) {
        if (index < 0 || index >= std::ssize(entries))
            fail(Status::invalid_argument, "the batch has no entry ", index, ": it has ", entries.size());
        return entries[index];
    }

    bool has_tokens() const { return !entries.empty() && entries[0].vector.empty(); }
    bool has_vectors() const { return !entries.empty() && !entries[0].vector.empty(); }
    bool has_positions() const { return !entries.empty() && entries[0].position.has_value(); }

    const int32_t n_vocab, width, n_sequences;
    const bool has_axes;
    std::vector<Entry> entries;
};

namespace {

using BatchEntry = llama_batch_ext::Entry;

void check_content(const llama_batch_ext& batch, llama_token token) {
    if (batch.has_vectors()) fail(Status::invalid_argument, "a batch takes either tokens or embeddings");
    if (token < 0 || token >= batch.n_vocab) {
        fail(Status::invalid_argument, "token id ", token, " is out of range: the vocabulary has ", batch.n_vocab,
             " tokens");
    }
}

void check_content(const llama_batch_ext& batch, const llama_embd& embd) {
    if (batch.has_tokens()) fail(Status::invalid_argument, "a batch takes either tokens or embeddings");
    not_null(embd.data, "embd.data");
    const auto width = static_cast<size_t>(batch.width);
    if (embd.n_rows > width || embd.n_embd > width || embd.n_rows * embd.n_embd != width) {
        fail(Status::invalid_argument, "the embedding has ", embd.n_rows, " rows of ", embd.n_embd,
             " floats, and the model takes ", width, " in all");
    }
}

BatchEntry entry_of(llama_seq_id seq, llama_token token) { return {{seq}, token, {}}; }

BatchEntry entry_of(llama_seq_id seq, const llama_embd& embd) {
    return {{seq}, LLAMA_TOKEN_NULL, {embd.data, embd.data + embd.n_rows * embd.n_embd}};
}

int32_t add_entry(llama_batch_ext* batch, llama_seq_id seq, const auto& content) {
    if (guard_status([&] { live(batch); }) != LLAMA_STATUS_OK) return -1;
    if (guard_status([&] { check_content(*batch, content); }) != LLAMA_STATUS_OK) return -2;
    if (guard_status([&] { check_sequence_id(seq, batch->n_sequences); }) != LLAMA_STATUS_OK) return -3;
    return guard(-1, [&] {
        if (std::ssize(batch->entries) == INT32_MAX) fail(Status::invalid_argument, "the batch is full");
        batch->entries.push_back(entry_of(seq, content));
        return static_cast<int32_t>(batch->entries.size() - 1);
    });
}

bool change_entry(llama_batch_ext* batch, int32_t index, auto&& change) {
    return guard_status([&] { change(live(batch)[index]); }) == LLAMA_STATUS_OK;
}

void check_runnable(const llama_context& ctx, const llama_batch_ext& batch) {
    if (batch.has_vectors() && batch.width != llama_model_n_embd_inp(ctx.model.get()))
        fail(Status::invalid_argument, "the batch's embeddings were made for another model");
    for (size_t i = 0; i < batch.entries.size(); ++i) {
        if (batch.entries[i].position.has_value() == batch.has_positions()) continue;
        fail(Status::invalid_argument, "entry ", batch.has_positions() ? i : 0,
             " has no position: set one for every entry of a batch, or for none");
    }
}

struct OwnedBatch : llama_batch {
    OwnedBatch() : llama_batch{} {}
    OwnedBatch(const OwnedBatch&) = delete;
    ~OwnedBatch() { llama_batch_free(*this); }
};

void flatten(const llama_batch_ext& batch, llama_batch& flat) {
    const auto count = static_cast<int32_t>(batch.entries.size());
    size_t most_sequences = 0;
    for (const BatchEntry& entry : batch.entries) most_sequences = std::max(most_sequences, entry.sequences.size());
    flat = llama_batch_init(count, batch.has_vectors() ? batch.width : 0, static_cast<int32_t>(most_sequences));
    if (!flat.seq_id) throw std::bad_alloc();

    for (const BatchEntry& entry : batch.entries) {
        const size_t i = flat.n_tokens++;
        if (flat.token) flat.token[i] = entry.token;
        if (flat.embd) std::ranges::copy(entry.vector, flat.embd + i * batch.width);
        for (size_t axis = 0; entry.position && axis < (flat.embd ? batch.n_axes : 1); ++axis)
            flat.pos[axis * count + i] = (*entry.position)[axis];
        flat.n_seq_id[i] = static_cast<int32_t>(entry.sequences.size());
        std::ranges::copy(entry.sequences, flat.seq_id[i]);
        flat.logits[i] = entry.wants_output;
    }
}

} // namespace

llama_batch_ext* llama_batch_ext_init(llama_context* ctx) {
    return guard_pointer([&] { return new llama_batch_ext(live(ctx)); });
}

void llama_batch_ext_free(llama_batch_ext* batch) { destroy(batch); }

void llama_batch_ext_clear(llama_batch_ext* batch) {
    guard_void([&] { live(batch).entries.clear(); });
}

int32_t llama_batch_ext_add_token(llama_batch_ext* batch, llama_seq_id seq_id, llama_token id) {
    return add_entry(batch, seq_id, id);
}

int32_t llama_batch_ext_add_embd(llama_batch_ext* batch, llama_seq_id seq_id, llama_embd embd) {
    return add_entry(batch, seq_id, embd);
}

bool llama_batch_ext_add_seq(llama_batch_ext* batch, int32_t idx, llama_seq_id seq_id) {
    return change_entry(batch, idx, [&](BatchEntry& entry) {
        check_sequence_id(seq_id, batch->n_sequences);
        if (std::ranges::count(entry.sequences, seq_id) == 0) entry.sequences.push_back(seq_id);
    });
}

bool llama_batch_ext_set_pos(llama_batch_ext* batch, int32_t idx, const llama_pos* pos) {
    return change_entry(batch, idx, [&](BatchEntry& entry) {
        const llama_pos first = *not_null(pos, "pos");
        auto& axes = entry.position.emplace();
        axes.fill(first);
        if (batch->has_axes && batch->has_vectors()) std::copy_n(pos, axes.size(), axes.begin());
    });
}

bool llama_batch_ext_set_output_logits(llama_batch_ext* batch, int32_t idx, bool value) {
    return change_entry(batch, idx, [&](BatchEntry& entry) { entry.wants_output = value; });
}

bool llama_batch_ext_set_output_embd(llama_batch_ext* batch, int32_t idx, bool value) {
    return llama_batch_ext_set_output_logits(batch, idx, value);
}

int32_t llama_process(llama_context* ctx, llama_process_type type, llama_batch_ext* batch) {
    OwnedBatch flat;
    const llama_status status = guard_status([&] {
        live(ctx);
        check_runnable(*ctx, live(batch));
        if (id_of(type) > LLAMA_PROCESS_TYPE_DECODE)
            fail(Status::invalid_argument, "type cannot be ", static_cast<int32_t>(id_of(type)));
        flatten(*batch, flat);
    });
    if (status != LLAMA_STATUS_OK) return decode_result(status);

    llama_batch given = flat;
    if (!batch->has_positions()) given.pos = nullptr;
    return type == LLAMA_PROCESS_TYPE_ENCODE ? llama_encode(ctx, given) : llama_decode(ctx, given);
}
