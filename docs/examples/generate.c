/* Continues a prompt, and streams the text to stdout.
 *
 *     cc -std=c99 generate.c $(llama config --cflags --libs) -o generate
 *     ./generate model.gguf "Once upon a time" [max_tokens [seed]]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <llama.h>

static bool fail(const char* message) {
    fprintf(stderr, "error: %s\n", message);
    return false;
}

static bool parse_number(const char* text, uint32_t* number) {
    char* end;
    const long long value = strtoll(text, &end, 10);
    *number = (uint32_t)value;
    return end != text && *end == '\0' && value >= 0 && value <= UINT32_MAX;
}

/* The caller frees *tokens. A first call with no buffer returns minus the size needed. */
static bool tokenize(const struct llama_vocab* vocab, const char* text, llama_token** tokens, int32_t* count) {
    const int32_t length = (int32_t)strlen(text);
    const int32_t result = llama_tokenize(vocab, text, length, NULL, 0, true, true);
    if (result == INT32_MIN) return fail(llama_last_error());
    if (result == 0) return fail("the prompt is empty");
    *tokens = malloc((size_t)-result * sizeof **tokens);
    if (!*tokens) return fail("out of memory");
    *count = llama_tokenize(vocab, text, length, *tokens, -result, true, true);
    return *count > 0 || fail(llama_last_error());
}

/* A piece may be part of a character, which the next piece completes. */
static bool print_piece(const struct llama_vocab* vocab, llama_token token) {
    const int32_t result = llama_token_to_piece(vocab, token, NULL, 0, 0, false);
    if (result == INT32_MIN) return fail(llama_last_error());
    if (result == 0) return true;
    char* const piece = malloc((size_t)-result);
    if (!piece) return fail("out of memory");
    const int32_t length = llama_token_to_piece(vocab, token, piece, -result, 0, false);
    const bool written = length > 0 && fwrite(piece, (size_t)length, 1, stdout) == 1 && fflush(stdout) == 0;
    free(piece);
    return written || fail(length < 0 ? llama_last_error() : "cannot write the output");
}

static bool add_stage(struct llama_sampler* chain, struct llama_sampler* stage) {
    if (!stage) return fail(llama_last_error());
    llama_clear_error();
    llama_sampler_chain_add(chain, stage);
    if (llama_last_status() == LLAMA_STATUS_OK) return true;
    llama_sampler_free(stage);
    return fail(llama_last_error());
}

static bool add_stages(struct llama_sampler* chain, uint32_t seed) {
    return add_stage(chain, llama_sampler_init_top_k(40)) && add_stage(chain, llama_sampler_init_top_p(0.95f, 1)) &&
           add_stage(chain, llama_sampler_init_min_p(0.05f, 1)) && add_stage(chain, llama_sampler_init_temp(0.8f)) &&
           add_stage(chain, llama_sampler_init_dist(seed));
}

static bool generate(struct llama_context* ctx, struct llama_sampler* sampler, llama_batch batch, uint32_t max_tokens) {
    const struct llama_vocab* const vocab = llama_model_get_vocab(llama_get_model(ctx));
    llama_token token;
    for (uint32_t i = 0; i < max_tokens; ++i) {
        if (llama_decode(ctx, batch) != 0) return fail(llama_last_error());
        token = llama_sampler_sample(sampler, ctx, -1);
        if (token == LLAMA_TOKEN_NULL) return fail(llama_last_error());
        if (llama_vocab_is_eog(vocab, token)) break;
        if (!print_piece(vocab, token)) return false;
        batch = llama_batch_get_one(&token, 1);
    }
    return putchar('\n') != EOF || fail("cannot write the output");
}

static bool run(struct llama_model* model, const char* prompt, uint32_t max_tokens, uint32_t seed) {
    struct llama_context* const ctx = llama_init_from_model(model, llama_context_default_params());
    if (!ctx) return fail(llama_last_error());

    struct llama_sampler* const sampler = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_token* tokens = NULL;
    int32_t n_tokens = 0;
    const bool ok = (sampler ? add_stages(sampler, seed) : fail(llama_last_error())) &&
                    tokenize(llama_model_get_vocab(model), prompt, &tokens, &n_tokens) &&
                    generate(ctx, sampler, llama_batch_get_one(tokens, n_tokens), max_tokens);
    free(tokens);
    llama_sampler_free(sampler);
    llama_free(ctx);
    return ok;
}

int main(int argc, char** argv) {
    uint32_t max_tokens = 128;
    uint32_t seed = LLAMA_DEFAULT_SEED;
    if (argc < 3 || argc > 5 || (argc > 3 && !parse_number(argv[3], &max_tokens)) ||
        (argc > 4 && !parse_number(argv[4], &seed))) {
        fputs("usage: generate MODEL.gguf PROMPT [MAX_TOKENS [SEED]]\n", stderr);
        return 2;
    }

    struct llama_model* const model = llama_model_load_from_file(argv[1], llama_model_default_params());
    const bool ok = model ? run(model, argv[2], max_tokens, seed) : fail(llama_last_error());
    llama_model_free(model);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
