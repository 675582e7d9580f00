/* A model's life through the shared library, for systems where the Python tests cannot run: it is written, loaded,
 * run, saved and quantized, under names that are not ASCII, in the current folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tiny_model.h"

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

    /* A plug-in's first error, that it finds no driver, must keep its cause. */
    struct llama_model_params params = llama_model_default_params();
    params.device = "cuda:99";
    CHECK_FAILS(llama_model_load_from_file(MODEL, params), BACKEND, "cuda");
    CHECK(!strstr(llama_last_error(), "(error 0)"));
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
