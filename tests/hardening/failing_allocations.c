/* Takes a model from loading to freeing again and again, and each time fails another of the requests for memory or for
 * a thread. The step must report that memory ran out, or do without. A second try must work, the logits must not
 * change, and nothing may be left behind. Prints each step's name and how often it failed.
 *
 * It stands in for glibc's own functions, which operator new calls too. */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <llama.h>

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

static _Atomic long n_blocks, n_mapped_bytes, n_threads, n_requests;
static long first_refused = -1;
static bool refuses_the_rest;

static bool is_refused(void) {
    if (first_refused < 0) return false;
    const long request = n_requests++;
    if (refuses_the_rest ? request < first_refused : request != first_refused) return false;
    errno = ENOMEM;
    return true;
}

static void* counted(void* block) {
    n_blocks += block != NULL;
    return block;
}

void* malloc(size_t size) { return is_refused() ? NULL : counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) { return is_refused() ? NULL : counted(__libc_calloc(count, size)); }
void* aligned_alloc(size_t step, size_t size) { return is_refused() ? NULL : counted(__libc_memalign(step, size)); }
void* memalign(size_t step, size_t size) { return aligned_alloc(step, size); }
int posix_memalign(void** out, size_t step, size_t size) { return (*out = aligned_alloc(step, size)) ? 0 : ENOMEM; }
void* realloc(void* old, size_t size) { return !old ? malloc(size) : is_refused() ? NULL : __libc_realloc(old, size); }

void free(void* block) {
    n_blocks -= block != NULL;
    __libc_free(block);
}

void* mmap(void* start, size_t size, int protection, int flags, int file, off_t offset) {
    if (is_refused()) return MAP_FAILED;
    n_mapped_bytes += size;
    return (void*)syscall(SYS_mmap, start, size, protection, flags, file, offset);
}

void* mmap64(void* start, size_t size, int protection, int flags, int file, off64_t offset) {
    return mmap(start, size, protection, flags, file, offset);
}

int munmap(void* start, size_t size) {
    n_mapped_bytes -= size;
    return syscall(SYS_munmap, start, size);
}

static int (*start_thread)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
static int (*join_thread)(pthread_t, void**);

int pthread_create(pthread_t* thread, const pthread_attr_t* settings, void* (*body)(void*), void* argument) {
    const int error = is_refused() ? EAGAIN : start_thread(thread, settings, body, argument);
    n_threads += error == 0;
    return error;
}

int pthread_join(pthread_t thread, void** result) {
    --n_threads;
    return join_thread(thread, result);
}

enum { MOST_TOKENS = 1024, N_PROMPT = 70, N_COMPARED = 256, SIDE = 24 };

static const char *path, *projector, *stage = "start";
static struct llama_model* model;
static struct llama_context* ctx;
static struct llama_media* image;
static llama_token tokens[MOST_TOKENS];
static int n_tokens;
static float logits[N_COMPARED], expected[N_COMPARED];

static void require(bool condition, const char* what) {
    if (condition) return;
    fprintf(stderr, "%s: %s (status %d, %s)\n", stage, what, (int)llama_last_status(), llama_last_error());
    _exit(EXIT_FAILURE);
}

static bool load(void) {
    struct llama_model_params params = llama_model_default_params();
    params.mmproj = projector;
    return (model = llama_model_load_from_file(path, params)) != NULL;
}

static bool init(void) {
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = 3;
    params.n_ubatch = 32;
    return (ctx = llama_init_from_model(model, params)) != NULL;
}

static bool prepare(void) {
    static uint8_t pixels[SIDE * SIDE * 3] = {1, 2, 3};
    for (n_tokens = 0; n_tokens < N_PROMPT; ++n_tokens) tokens[n_tokens] = n_tokens * 7 % 256;
    if (!projector) return true;
    if (!(image = llama_media_init_from_image(model, pixels, SIDE, SIDE, 0))) return false;
    n_tokens += llama_media_n_tokens(image);
    require(n_tokens < MOST_TOKENS, "room for the image");
    memcpy(tokens + N_PROMPT, llama_media_tokens(image), (n_tokens - N_PROMPT) * sizeof *tokens);
    return true;
}

static int32_t n_held(void) { return llama_memory_seq_pos_max(llama_get_memory(ctx), 0) + 1; }

/* Goes on from whatever an earlier try left in the context. */
static bool prefill(void) {
    const llama_batch rest = llama_batch_get_one(tokens + n_held(), n_tokens - n_held());
    const llama_media_place place = {.media = image, .pos = N_PROMPT};
    return rest.n_tokens == 0 || llama_decode_media(ctx, rest, &place, !!image) == 0;
}

static bool decode_one(llama_token token) {
    struct llama_batch_ext* const batch = llama_batch_ext_init(ctx);
    const bool done = batch && llama_batch_ext_add_token(batch, 0, token) == 0 &&
                      llama_batch_ext_set_output_logits(batch, 0, true) &&
                      llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch) == 0;
    llama_batch_ext_free(batch);
    return done;
}

static bool step(void) {
    if (n_held() == n_tokens && !decode_one(1)) return false;
    const float* const row = llama_get_logits_ith(ctx, -1);
    if (row) memcpy(logits, row, sizeof logits);
    return row != NULL;
}

static bool release(void) {
    llama_media_free(image);
    llama_free(ctx);
    llama_model_free(model);
    image = NULL, ctx = NULL, model = NULL;
    return true;
}

static const struct {
    const char* name;
    bool (*run)(void);
} steps[] = {{"load", load},       {"init", init}, {"prepare", prepare},
             {"prefill", prefill}, {"step", step}, {"release", release}};
enum { N_STEPS = sizeof steps / sizeof *steps };
static long n_failures[N_STEPS];

static int lowest_free_descriptor(void) {
    const int descriptor = open("/dev/null", O_RDONLY);
    close(descriptor);
    return descriptor;
}

/* Returns whether that step makes so many requests. */
static bool live(int starved, long request) {
    bool was_refused = false;
    for (int i = 0; i < N_STEPS; ++i) {
        llama_clear_error();
        n_requests = 0;
        first_refused = i == starved ? request : -1;
        const bool done = steps[i].run();
        first_refused = -1;
        was_refused |= n_requests > request;
        if (done) continue;
        require(i == starved && llama_last_status() == LLAMA_STATUS_OUT_OF_MEMORY, "the wrong failure");
        ++n_failures[i];
        require(steps[i].run(), "the second try");
    }
    return was_refused;
}

static void starve(int starved, long stride) {
    static char description[100];
    stage = description;
    const long blocks_before = n_blocks;
    const int descriptor_before = lowest_free_descriptor();
    for (long request = 0, has_more = true; has_more; request += stride) {
        sprintf(description, "%s, request %ld%s", steps[starved].name, request, refuses_the_rest ? " and on" : "");
        has_more = live(starved, request);
        require(memcmp(logits, expected, sizeof logits) == 0, "the logits have changed");
        require(n_blocks <= blocks_before && n_mapped_bytes == 0, "memory has leaked");
        require(n_threads == 0 && lowest_free_descriptor() == descriptor_before, "a thread or a file has leaked");
    }
}

static void ignore(enum llama_log_level level, const char* text, void* data) { (void)level, (void)text, (void)data; }

int main(int argc, char** argv) {
    require(argc == 3 || argc == 4, "usage: failing_allocations STRIDE MODEL.gguf [MMPROJ.gguf]");
    path = argv[2];
    projector = argv[3];
    *(void**)&start_thread = dlsym(RTLD_NEXT, "pthread_create");
    *(void**)&join_thread = dlsym(RTLD_NEXT, "pthread_join");
    llama_log_set(ignore, NULL);

    /* The library keeps some tables for good, and the addresses of the last 256 handles. */
    live(-1, 0);
    memcpy(expected, logits, sizeof logits);
    for (int i = 0; i < 256; ++i) llama_gguf_free(llama_gguf_init());

    for (int i = 0; i < 2 * N_STEPS; ++i) {
        refuses_the_rest = i % 2;
        starve(i / 2, atol(argv[1]));
    }
    for (int i = 0; i < N_STEPS; ++i) printf("%s %ld\n", steps[i].name, n_failures[i]);
    return EXIT_SUCCESS;
}
