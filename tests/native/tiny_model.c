#include "tiny_model.h"

#include <string.h>

enum { width = 256 };

static void set(struct llama_gguf* gguf, const char* key, enum llama_gguf_type type, size_t count, const void* data) {
    const llama_gguf_entry entry = {key, type, count > 1, count, data};
    CHECK(llama_gguf_set_entry(gguf, &entry) == LLAMA_STATUS_OK);
}

static void set_number(struct llama_gguf* gguf, const char* key, uint32_t number) {
    set(gguf, key, LLAMA_GGUF_TYPE_UINT32, 1, &number);
}

static void set_text(struct llama_gguf* gguf, const char* key, const char* text) {
    set(gguf, key, LLAMA_GGUF_TYPE_STRING, 1, &(llama_string){text, strlen(text)});
}

static void add_vocabulary(struct llama_gguf* gguf) {
    enum { unknown = 2, control = 3, one_byte = 6 }; /* GGUF's types of token */
    static char texts[n_vocab][16] = {"<unk>", "<s>", "</s>"};
    static int32_t types[n_vocab] = {unknown, control, control};
    static const float scores[n_vocab];
    llama_string tokens[n_vocab];
    for (int byte = 0; byte < 256; ++byte) {
        sprintf(texts[n_special + byte], "<0x%02X>", byte);
        types[n_special + byte] = one_byte;
    }
    for (int i = 0; i < n_vocab; ++i) tokens[i] = (llama_string){texts[i], strlen(texts[i])};
    set_text(gguf, "tokenizer.ggml.model", "llama");
    set(gguf, "tokenizer.ggml.add_space_prefix", LLAMA_GGUF_TYPE_BOOL, 1, &(bool){false});
    set(gguf, "tokenizer.ggml.tokens", LLAMA_GGUF_TYPE_STRING, n_vocab, tokens);
    set(gguf, "tokenizer.ggml.token_type", LLAMA_GGUF_TYPE_INT32, n_vocab, types);
    set(gguf, "tokenizer.ggml.scores", LLAMA_GGUF_TYPE_FLOAT32, n_vocab, scores);
}

/* Gives the number of rows in all. */
static int add_tensors(struct llama_gguf* gguf) {
    static const struct {
        const char* name;
        int n_rows;
    } all[] = {
        {"token_embd.weight", n_vocab},      {"output_norm.weight", 1},        {"blk.0.attn_norm.weight", 1},
        {"blk.0.attn_q.weight", width},      {"blk.0.attn_k.weight", width},   {"blk.0.attn_v.weight", width},
        {"blk.0.attn_output.weight", width}, {"blk.0.ffn_norm.weight", 1},     {"blk.0.ffn_gate.weight", width},
        {"blk.0.ffn_up.weight", width},      {"blk.0.ffn_down.weight", width},
    };
    int n_rows = 0;
    for (size_t i = 0; i < sizeof all / sizeof *all; n_rows += all[i++].n_rows) {
        const llama_gguf_tensor tensor = {
            all[i].name, LLAMA_TYPE_F32, all[i].n_rows > 1 ? 2 : 1, {width, all[i].n_rows, 1, 1}, 0, NULL};
        CHECK(llama_gguf_add_tensor(gguf, &tensor) == LLAMA_STATUS_OK);
    }
    return n_rows;
}

bool write_model(const char* path) {
    struct llama_gguf* const gguf = llama_gguf_init();
    set_text(gguf, "general.architecture", "llama");
    set_number(gguf, "llama.context_length", 128);
    set_number(gguf, "llama.embedding_length", width);
    set_number(gguf, "llama.feed_forward_length", width);
    set_number(gguf, "llama.block_count", 1);
    set_number(gguf, "llama.attention.head_count", 4);
    set(gguf, "llama.attention.layer_norm_rms_epsilon", LLAMA_GGUF_TYPE_FLOAT32, 1, &(float){1e-5f});
    add_vocabulary(gguf);
    const int n_rows = add_tensors(gguf);

    struct llama_gguf_writer* const writer = llama_gguf_writer_open(gguf, path);
    bool ok = writer != NULL;
    uint32_t random = 1;
    for (int i = 0; ok && i < n_rows; ++i) {
        float row[width];
        for (int j = 0; j < width; ++j)
            row[j] = (float)((random = random * 1664525 + 1013904223) >> 8) * 0x1p-24f - .5f;
        ok = llama_gguf_writer_write(writer, row, sizeof row) == LLAMA_STATUS_OK;
    }
    ok = ok && llama_gguf_writer_finish(writer) == LLAMA_STATUS_OK;
    llama_gguf_writer_free(writer);
    llama_gguf_free(gguf);
    return ok;
}
