/* Runs each step of inference with no address space to spare, then with more and more until it succeeds. Prints the
 * step's name for each failure. Every failure must be reported as out of memory, and the logits must not change. */
#define _XOPEN_SOURCE 700

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <llama.h>

enum { N_TOKENS = 600, N_VOCAB = 261 };

static const char* path;
static struct llama_model* model;
static struct llama_context* ctx;
static llama_token tokens[N_TOKENS];
static int8_t wanted[N_TOKENS];

static void require(bool condition, const char* what) {
    if (condition) return;
    fprintf(stderr, "%s: status %d, %s\n", what, (int)llama_last_status(), llama_last_error());
    exit(EXIT_FAILURE);
}

static bool load(void) { return (model = llama_model_load_from_file(path, llama_model_default_params())) != NULL; }

static bool init(void) {
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = 2;
    params.n_ubatch = 128;
    return (ctx = llama_init_from_model(model, params)) != NULL;
}

/* Goes on from whatever an earlier attempt left in the context. */
static bool decode(void) {
    const int32_t held = llama_memory_seq_pos_max(llama_get_memory(ctx), 0) + 1;
    llama_batch batch = llama_batch_get_one(tokens + held, N_TOKENS - held);
    batch.logits = wanted;
    const int32_t result = llama_decode(ctx, batch);
    require(result == 0 || result == -2, "llama_decode's result");
    return result == 0;
}

static rlim_t address_space_in_use(void) {
    unsigned long pages = 0;
    FILE* const statm = fopen("/proc/self/statm", "r");
    require(statm && fscanf(statm, "%lu", &pages) == 1, "/proc/self/statm");
    fclose(statm);
    return pages * (rlim_t)sysconf(_SC_PAGESIZE);
}

static void starve(bool (*step)(void), const char* name) {
    struct rlimit original;
    require(getrlimit(RLIMIT_AS, &original) == 0, "getrlimit");
    for (rlim_t spare = 0;; spare += spare / 4 + 32768) {
        const struct rlimit tight = {address_space_in_use() + spare, original.rlim_max};
        require(setrlimit(RLIMIT_AS, &tight) == 0, "setrlimit");
        const bool done = step();
        require(setrlimit(RLIMIT_AS, &original) == 0, "setrlimit");
        if (done) return;
        require(llama_last_status() == LLAMA_STATUS_OUT_OF_MEMORY, name);
        puts(name);
    }
}

/* The stack counts against the limit too, and no library can survive its failing to grow. */
static void grow_stack(void) {
    volatile char room[1 << 20];
    for (size_t i = sizeof room; i > 0; i -= 1024) room[i - 1] = 0;
}

int main(int argc, char** argv) {
    require(argc == 2, "usage: out_of_memory MODEL.gguf");
    path = argv[1];
    for (int i = 0; i < N_TOKENS; ++i) tokens[i] = i * 7 % N_VOCAB;
    memset(wanted, 1, sizeof wanted);
    grow_stack();

    starve(load, "load");
    starve(init, "init");
    starve(decode, "decode");
    float starved[N_VOCAB];
    memcpy(starved, llama_get_logits_ith(ctx, -1), sizeof starved);
    llama_free(ctx);
    llama_model_free(model);

    require(load() && init() && decode(), "a run with no limit");
    require(memcmp(starved, llama_get_logits_ith(ctx, -1), sizeof starved) == 0, "the same logits");
    llama_free(ctx);
    llama_model_free(model);
    return EXIT_SUCCESS;
}
