/* A model's life through the shared library, for systems where the Python tests cannot run: it is written, loaded,
 * run, saved and quantized, under names that are not ASCII, in the current folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <llama.h>

#define CHECK(condition)                                                                                               \
    if (!(condition)) exit(printf("FAILED line %d: %s (%s)\n", __LINE__, #condition, llama_last_error()) > 0)
#define CHECK_FAILS(call, status, words)                                                                               \
    llama_clear_error();                                                                                               \
    CHECK(!(call) && llama_last_status() == LLAMA_STATUS_##status && strstr(llama_last_error(), words))

#define MODEL "modèle-模型-🦙.gguf"
#define QUANTIZED "quantifié-量化.gguf"
#define STATE "état-状态.bin"

/* Windows must hold the very name, and not its bytes in some code page. */
#ifdef _WIN32
#define REMOVE(name) _wremove(L"" name)
#else
#define REMOVE(name) remove(name)
#endif

enum { width = 256, n_special = 3, n_vocab = n_special + 256 };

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

static bool write_model(const char* path) {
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

static struct llama_model* load(const char* path) {
    struct llama_model_params params = llama_model_default_params();
    params.device = "cpu";
    return llama_model_load_from_file(path, params);
}

static struct llama_context* open_context(struct llama_model* model, int n_threads) {
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = n_threads;
    struct llama_context* const ctx = llama_init_from_model(model, params);
    CHECK(ctx);
    return ctx;
}

/* A batch on three threads must give the same bits as a saved state and a single token on one. */
static void run(const char* path, float* logits) {
    struct llama_model* const model = load(path);
    CHECK(model);
    const char text[] = "naïve,模型";
    const int32_t n = sizeof text - 1;
    llama_token tokens[sizeof text], saved[sizeof text];
    CHECK(llama_tokenize(llama_model_get_vocab(model), text, n, tokens, n, false, false) == n);
    for (int i = 0; i < n; ++i) CHECK(tokens[i] == n_special + (unsigned char)text[i]);

    struct llama_context* ctx = open_context(model, 3);
    CHECK(llama_decode(ctx, llama_batch_get_one(tokens, n)) == 0);
    memcpy(logits, llama_get_logits_ith(ctx, -1), n_vocab * sizeof *logits);
    CHECK(llama_memory_seq_rm(llama_get_memory(ctx), 0, n - 1, -1));
    CHECK(llama_state_save_file(ctx, STATE, tokens, n - 1));
    CHECK_FAILS(llama_state_save_file(ctx, path, tokens, n - 1), INVALID_ARGUMENT, "not a saved state");
    llama_free(ctx);

    ctx = open_context(model, 1);
    size_t n_saved = 0;
    CHECK(llama_state_load_file(ctx, STATE, saved, n, &n_saved) && n_saved == (size_t)n - 1);
    CHECK(llama_decode(ctx, llama_batch_get_one(tokens + n - 1, 1)) == 0);
    CHECK(memcmp(logits, llama_get_logits_ith(ctx, -1), n_vocab * sizeof *logits) == 0);
    llama_free(ctx);
    llama_model_free(model);
}

static void check_refusals(void) {
    CHECK_FAILS(load("absent-é.gguf"), NOT_FOUND, "absent-é.gguf");
    CHECK_FAILS(load("."), IO, "a folder");
    CHECK_FAILS(load(STATE), BAD_FORMAT, STATE);
    CHECK_FAILS(write_model("."), IO, "a folder");
    CHECK_FAILS(write_model("absent/model.gguf"), IO, "No such file");
#ifdef _WIN32
    CHECK_FAILS(write_model("NUL"), IO, "not a regular file");
    CHECK_FAILS(load("NUL"), IO, "not a regular file");
    CHECK_FAILS(load("\xff.gguf"), INVALID_ARGUMENT, "not UTF-8");
    struct llama_gguf* const opened = llama_gguf_open(MODEL);
    CHECK_FAILS(write_model(MODEL), IO, "in use");
    llama_gguf_free(opened);
#endif
}

int main(void) {
    CHECK(write_model(MODEL) && write_model(MODEL));
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = LLAMA_FTYPE_MOSTLY_Q8_0;
    CHECK(llama_model_quantize(MODEL, QUANTIZED, &params) == 0);
    CHECK_FAILS(llama_model_quantize(MODEL, "./" MODEL, &params) == 0, INVALID_ARGUMENT, "same file");

    float exact[n_vocab], rounded[n_vocab], power = 0, noise = 0;
    run(MODEL, exact);
    run(QUANTIZED, rounded);
    for (int i = 0; i < n_vocab; ++i) {
        power += exact[i] * exact[i];
        noise += (exact[i] - rounded[i]) * (exact[i] - rounded[i]);
    }
    CHECK(noise > 0 && noise < power / 100);

    check_refusals();
    CHECK(REMOVE(MODEL) == 0 && REMOVE(QUANTIZED) == 0 && REMOVE(STATE) == 0);
    printf("Passed on %s\n", llama_print_system_info());
}
