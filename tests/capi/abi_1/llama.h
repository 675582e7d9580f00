/* The C API of llama-engine (C99). Link with `llama config --cflags --libs`.
 *
 * These rules hold for every function, unless its own comment says otherwise.
 *
 * Errors     No call ends the process or lets an exception out. One that fails records the cause for the calling
 *            thread, in llama_last_error() and llama_last_status(), and returns by its type:
 *                enum llama_status   the cause          a pointer     NULL
 *                a signed integer    -1                 llama_token   LLAMA_TOKEN_NULL
 *                an unsigned one     0                  bool          false
 *                a struct            all zeros          nothing       it logs the cause as a warning
 *            A NULL or lately freed handle, an index out of range, and NULL for a pointer that is needed are
 *            INVALID_ARGUMENT. Any call that allocates may fail with OUT_OF_MEMORY, or on a GPU DEVICE_MEMORY, and one
 *            that takes a path with NOT_FOUND, IO or BAD_FORMAT. Later releases may add statuses for new causes.
 *            An array must be as long as its count says: that cannot be checked.
 * Ownership  A handle from a call with `init`, `load`, `open` or `clone` in its name is yours, to pass to the matching
 *            `*_free`, which accepts NULL. Every other pointer that a call gives is borrowed: it lasts as long as the
 *            handle that it came from, or as the process if there is none. Strings, arrays and structs that you pass
 *            stay yours, and are not needed once the call returns. A callback and its data must last while it is set.
 * Threads    Any number of threads may share a model, a vocabulary, an adapter, media, a layout, and a GGUF file that
 *            none of them changes. A context with its memory, a sampler with its stages, a llama_batch_ext, a writer
 *            and an outline each serve one thread at a time. A call that takes no handle may be made from any thread.
 *            Nothing may be freed while another thread is using it. Callbacks run on the calling thread.
 * Text       Paths and strings are UTF-8.
 * ABI        Parameter structs keep their size. Start from `*_default_params()` and leave `reserved` zeroed:
 *            a library refuses fields that are newer than itself.
 */
#ifndef LLAMA_H
#define LLAMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(LLAMA_BUILD)
#define LLAMA_API __declspec(dllexport)
#elif defined(_WIN32)
#define LLAMA_API __declspec(dllimport)
#else
#define LLAMA_API __attribute__((visibility("default")))
#endif

#ifdef __GNUC__
#define LLAMA_EXTENSION __extension__ /* C99 has no unnamed unions, though its compilers do. */
#else
#define LLAMA_EXTENSION
#endif

#define LLAMA_ABI_VERSION 1
#define LLAMA_DEFAULT_SEED 0xFFFFFFFF /* Draw a fresh random seed. */
#define LLAMA_TOKEN_NULL (-1)

#ifdef __cplusplus
extern "C" {
#endif

struct llama_model;
struct llama_vocab;
struct llama_context;
struct llama_batch_ext;
struct llama_sampler;
struct llama_adapter_lora;
struct llama_media;
struct llama_gguf;
struct llama_gguf_writer;
struct llama_layout;
struct llama_outline;
typedef struct llama_memory_i *llama_memory_t;

typedef int32_t llama_token;
typedef int32_t llama_pos;
typedef int32_t llama_seq_id;

/* ---- Errors, logging and the library ------------------------------------------------------------------------ */

enum llama_status {
    LLAMA_STATUS_OK = 0,
    LLAMA_STATUS_INVALID_ARGUMENT = 1,
    LLAMA_STATUS_NOT_FOUND = 2,   /* A file does not exist. */
    LLAMA_STATUS_IO = 3,          /* A file cannot be read or written. */
    LLAMA_STATUS_BAD_FORMAT = 4,  /* A file is cut, corrupt, or not what it should be. */
    LLAMA_STATUS_UNSUPPORTED = 5, /* A valid file needs something that this build lacks. */
    LLAMA_STATUS_CONTEXT_FULL = 6,
    LLAMA_STATUS_OUT_OF_MEMORY = 7,
    LLAMA_STATUS_BACKEND = 8, /* A device is absent or has failed. */
    LLAMA_STATUS_ABORTED = 9, /* A callback asked to stop. */
    LLAMA_STATUS_INTERNAL = 10,
    LLAMA_STATUS_GRAMMAR = 11,       /* A constraint is malformed, is too costly to match, or forbids a token. */
    LLAMA_STATUS_DEVICE_MEMORY = 12, /* A GPU, or its budget, has no room for this. It may have room for less. */
};

/* This thread's latest failure. A call that succeeds leaves both as they are. The text is never NULL, and holds until
 * the thread's next failure. */
LLAMA_API const char *llama_last_error(void);
LLAMA_API enum llama_status llama_last_status(void);
/* Forgets it, so that the failure of a call that returns nothing can be told from an earlier one. */
LLAMA_API void llama_clear_error(void);

enum llama_log_level {
    LLAMA_LOG_LEVEL_NONE = 0,
    LLAMA_LOG_LEVEL_DEBUG = 1,
    LLAMA_LOG_LEVEL_INFO = 2,
    LLAMA_LOG_LEVEL_WARN = 3,
    LLAMA_LOG_LEVEL_ERROR = 4,
    LLAMA_LOG_LEVEL_CONT = 5,
};

/* Receives whole lines, each ended by a newline, on the thread that made the call. */
typedef void (*llama_log_callback)(enum llama_log_level level, const char *text, void *user_data);
/* Sets the callback of the whole process, which several threads may then run at once. A call that is in progress may
 * still use the earlier one. With NULL, the default, warnings go to stderr and the rest is dropped. */
LLAMA_API void llama_log_set(llama_log_callback log_callback, void *user_data);
/* What was last set. Either pointer may be NULL. */
LLAMA_API void llama_log_get(llama_log_callback *log_callback, void **user_data);

/* Both do nothing: the library sets itself up on first use. */
LLAMA_API void llama_backend_init(void);
LLAMA_API void llama_backend_free(void);

LLAMA_API const char *llama_version(void);           /* The release, as "major.minor.patch". */
LLAMA_API int64_t llama_time_us(void);               /* A monotonic clock, in microseconds. */
LLAMA_API size_t llama_max_parallel_sequences(void); /* The highest n_seq_max. */
LLAMA_API bool llama_supports_mmap(void);            /* Always true. */
/* One line: the CPU, its kernels and its usable cores. It holds until this thread asks again, or ends. */
LLAMA_API const char *llama_print_system_info(void);

/* ---- Devices ------------------------------------------------------------------------------------------------ */

/* The calls that ask about GPUs load their drivers. A missing driver only means fewer devices. */

LLAMA_API bool llama_supports_gpu_offload(void); /* Whether a model would use a GPU with no device named. */
LLAMA_API size_t llama_max_devices(void);        /* The most GPUs that one model may use. */

enum llama_device_kind {
    LLAMA_DEVICE_KIND_CPU = 0,
    LLAMA_DEVICE_KIND_DISCRETE = 1,
    LLAMA_DEVICE_KIND_INTEGRATED = 2,
    LLAMA_DEVICE_KIND_SOFTWARE = 3, /* A GPU's API on the CPU. It is used only when named. */
};

/* Its strings last as long as the process. */
struct llama_device {
    const char *name; /* For llama_model_params, such as "cpu" or "cuda:0". */
    const char *description;
    const char *tier;     /* The CPU's kernels, such as "avx2". NULL for a GPU. */
    uint64_t total_bytes; /* For these two, 0 if unknown. */
    uint64_t free_bytes;
    enum llama_device_kind kind;
    int32_t n_cores; /* Those of the CPU that the process may use. 0 for a GPU. */
    bool is_default; /* A model is put there when no device is named. */
    uint64_t reserved[9];
};

/* The count of devices, and device i. First is the CPU, and then the GPUs of each backend. A card that two backends
 * can drive is listed by both. */
LLAMA_API int32_t llama_device_count(void);
LLAMA_API enum llama_status llama_device_get(int32_t i, struct llama_device *device);

/* The GPU backends, whether or not this build has them: "cuda", "metal", "vulkan". After the last comes NULL,
 * with no error. */
LLAMA_API const char *llama_backend_name(int32_t i);
/* Why it has no devices, or why it left some out. Empty if there is nothing to say. */
LLAMA_API const char *llama_backend_remark(int32_t i);

/* ---- Weight types ------------------------------------------------------------------------------------------- */

/* The values are GGUF's type ids. */
enum llama_type {
    LLAMA_TYPE_F32 = 0,
    LLAMA_TYPE_F16 = 1,
    LLAMA_TYPE_Q4_0 = 2,
    LLAMA_TYPE_Q4_1 = 3,
    LLAMA_TYPE_Q5_0 = 6,
    LLAMA_TYPE_Q5_1 = 7,
    LLAMA_TYPE_Q8_0 = 8,
    LLAMA_TYPE_Q2_K = 10,
    LLAMA_TYPE_Q3_K = 11,
    LLAMA_TYPE_Q4_K = 12,
    LLAMA_TYPE_Q5_K = 13,
    LLAMA_TYPE_Q6_K = 14,
    LLAMA_TYPE_IQ2_XXS = 16,
    LLAMA_TYPE_IQ2_XS = 17,
    LLAMA_TYPE_IQ3_XXS = 18,
    LLAMA_TYPE_IQ1_S = 19,
    LLAMA_TYPE_IQ4_NL = 20,
    LLAMA_TYPE_IQ3_S = 21,
    LLAMA_TYPE_IQ2_S = 22,
    LLAMA_TYPE_IQ4_XS = 23,
    LLAMA_TYPE_IQ1_M = 29,
    LLAMA_TYPE_BF16 = 30,
    LLAMA_TYPE_TQ1_0 = 34,
    LLAMA_TYPE_TQ2_0 = 35,
    LLAMA_TYPE_MXFP4 = 39,
    LLAMA_TYPE_NVFP4 = 40,
    LLAMA_TYPE_Q1_0 = 41,
    LLAMA_TYPE_DEFAULT = 256,         /* Not a type, and above every id. As a parameter, it leaves the choice open. */
    LLAMA_TYPE_COUNT = 256,           /* The same, under the name that programs from llama.cpp use. */
    LLAMA_TYPE_MAX_ENUM = 0x7FFFFFFF, /* Not a type: it lets the enum hold any id that a file may. */
};

LLAMA_API const char *llama_type_name(enum llama_type type);   /* Such as "Q4_K". NULL for an unknown id. */
LLAMA_API int64_t llama_type_block_size(enum llama_type type); /* Weights in a block. 0 for an unknown id. */
LLAMA_API size_t llama_type_size(enum llama_type type);        /* Bytes in a block. 0 for an unknown id. */

/* Convert `count` weights, a whole number of blocks, into a buffer of yours. Encoders refuse a value that is not finite
 * or that the type cannot hold. A type that weights cannot have is UNSUPPORTED. */
LLAMA_API enum llama_status llama_type_decode(enum llama_type type, const void *src, float *dst, size_t count);
LLAMA_API enum llama_status llama_type_encode(enum llama_type type, const float *src, void *dst, size_t count);
/* Errs least where `importance` is highest: for each weight, the mean square of its input, which is finite and
 * not negative. It may be NULL. */
LLAMA_API enum llama_status llama_type_encode_weighted(enum llama_type type, const float *src, const float *importance,
                                                       void *dst, size_t count);

/* ---- Models ------------------------------------------------------------------------------------------------- */

/* Receives 0 to 1 while a model loads or is quantized, on the calling thread. Returning false cancels that. */
typedef bool (*llama_progress_callback)(float progress, void *user_data);

enum llama_split_mode {
    LLAMA_SPLIT_MODE_NONE = 0,  /* Use only main_gpu. */
    LLAMA_SPLIT_MODE_LAYER = 1, /* Give each GPU whole layers. */
    LLAMA_SPLIT_MODE_ROW = 2,   /* These two split by layer as well, with a warning if there are several GPUs. */
    LLAMA_SPLIT_MODE_TENSOR = 3,
};

/* Whether a GPU that has no room for all the experts keeps those that are used most. */
enum llama_expert_cache {
    LLAMA_EXPERT_CACHE_ON = 0,
    LLAMA_EXPERT_CACHE_OFF = 1,
    LLAMA_EXPERT_CACHE_REPEATABLE = 2, /* It changes only between steps, so the same calls give the same bits. */
    LLAMA_EXPERT_CACHE_FROZEN = 3,     /* Likewise, and once it is full it never changes. */
};

struct llama_context_params;

struct llama_model_params {
    /* "cpu", "reference" for the scalar oracle, or GPUs such as "vulkan" or "cuda:0,cuda:1". An absent one is an error.
     * NULL: as the environment's LLAMA_DEVICE says, or else the fastest. */
    const char *device;
    llama_progress_callback progress_callback;
    void *progress_callback_user_data;
    int32_t n_gpu_layers; /* The most layers to put on GPUs, if there are any. Negative: as many as fit. */
    bool vocab_only;      /* Load metadata and the vocabulary, and no weights. */
    bool use_mmap;        /* False: always copy the weights into memory. */
    bool check_tensors;   /* Refuse weights that are not finite. */
    bool use_extra_bufts; /* Repack the weights for speed if they fit in memory. The results are the same bits. */
    bool use_mlock;       /* Keep the repacked weights out of swap, or warn. */
    bool use_direct_io;   /* No effect. */
    enum llama_split_mode split_mode;
    int32_t main_gpu;          /* Counts among the model's GPUs. It takes all the layers if it has the room. */
    const float *tensor_split; /* Each GPU's share of the layers. NULL or all 0: by the room that each has. */
    uint64_t vram_budget;      /* The most bytes on each GPU, for the model and all its contexts. 0: no limit. */
    /* The context that the GPUs keep room for. NULL: the default one. An n_ctx of 0 counts as up to 8,192. */
    const struct llama_context_params *room_for;
    int32_t n_cpu_moe;        /* The experts of so many layers, from the first, stay on the CPU. Negative: of all. */
    bool room_for_all_logits; /* Keep room for the logits of a whole micro-batch, too, */
    bool room_for_nextn;      /* or for the multi-token head. */
    enum llama_expert_cache expert_cache;
    /* Matrices that a GPU has no room for pass through it for prompts of at least so many tokens. 0: from where that
     * is measured to pay. Negative: never. */
    int32_t stream_from;
    const char *mmproj;      /* A projector's file, with which the model takes images or audio. NULL: none. */
    bool mmproj_is_optional; /* If that cannot be used, warn and go on without it. */
    uint64_t reserved[19];
};

/* A mapped file, repacked weights, and as many layers on GPUs as fit. */
LLAMA_API struct llama_model_params llama_model_default_params(void);
/* For a split model, name its first part, "<prefix>-00001-of-<count>.gguf". The others are found beside it.
 * An unknown architecture or type is UNSUPPORTED, an absent device BACKEND, and a cancelled load ABORTED. With
 * use_mmap the model may go on reading its file: replace that by renaming, and do not write to it. */
LLAMA_API struct llama_model *llama_model_load_from_file(const char *path_model, struct llama_model_params params);
/* The same from all the parts, in order and under any names. */
LLAMA_API struct llama_model *llama_model_load_from_splits(const char **paths, size_t n_paths,
                                                           struct llama_model_params params);
/* Contexts and media keep their model alive, so they may be freed in any order. No more can be made from it, though. */
LLAMA_API void llama_model_free(struct llama_model *model);

/* The model lends its vocabulary and its typed metadata, which cannot be changed or freed. */
LLAMA_API const struct llama_vocab *llama_model_get_vocab(const struct llama_model *model);
LLAMA_API const struct llama_gguf *llama_model_get_gguf(const struct llama_model *model);

/* One line that says where its layers went, and which ops fell back to the CPU. Empty with vocab_only. */
LLAMA_API const char *llama_model_placement(const struct llama_model *model);
LLAMA_API int32_t llama_model_n_gpu_layers(const struct llama_model *model); /* Those that went to GPUs. */

/* The length that it was trained for, the width of its hidden states, its layers, and its heads for queries and for
 * keys and values. With vocab_only, a size that the file does not state is 0. */
LLAMA_API int32_t llama_model_n_ctx_train(const struct llama_model *model);
LLAMA_API int32_t llama_model_n_embd(const struct llama_model *model);
LLAMA_API int32_t llama_model_n_layer(const struct llama_model *model);
LLAMA_API int32_t llama_model_n_head(const struct llama_model *model);
LLAMA_API int32_t llama_model_n_head_kv(const struct llama_model *model);
LLAMA_API int32_t llama_model_n_embd_inp(const struct llama_model *model);    /* Of each vector in llama_batch.embd. */
LLAMA_API int32_t llama_model_n_layer_nextn(const struct llama_model *model); /* Those of a multi-token head. */

LLAMA_API uint64_t llama_model_size(const struct llama_model *model);     /* Bytes of weights. */
LLAMA_API uint64_t llama_model_n_params(const struct llama_model *model); /* Their count. */

/* With vocab_only, these describe a plain decoder with no embeddings. The counts are 0 on failure too. */
LLAMA_API bool llama_model_has_encoder(const struct llama_model *model);   /* For llama_encode. */
LLAMA_API bool llama_model_has_decoder(const struct llama_model *model);   /* It can generate. */
LLAMA_API bool llama_model_is_recurrent(const struct llama_model *model);  /* It has a state, and no attention. */
LLAMA_API bool llama_model_is_hybrid(const struct llama_model *model);     /* It has both. */
LLAMA_API int32_t llama_model_n_swa(const struct llama_model *model);      /* Its sliding window, or 0. */
LLAMA_API int32_t llama_model_n_embd_out(const struct llama_model *model); /* The width of its embeddings. */
LLAMA_API uint32_t llama_model_n_cls_out(const struct llama_model *model); /* The scores that ranking gives. */

/* The name of score i. NULL, with no error, if it has none. */
LLAMA_API const char *llama_model_cls_label(const struct llama_model *model, uint32_t i);
/* What a decoder reads first after llama_encode. LLAMA_TOKEN_NULL, with no error, if the file names none. */
LLAMA_API llama_token llama_model_decoder_start_token(const struct llama_model *model);
/* The Jinja of the named chat template, or of the default one for NULL. NULL, with no error, if there is none. */
LLAMA_API const char *llama_model_chat_template(const struct llama_model *model, const char *name);

LLAMA_API int32_t llama_model_meta_count(const struct llama_model *model); /* Its keys that are not arrays. */
/* Those keys and their values, as text. Like snprintf, these write at most buf_size bytes, a NUL included, and return
 * the full length. A key that is absent is a failure, which leaves `buf` empty. */
LLAMA_API int32_t llama_model_meta_val_str(const struct llama_model *model, const char *key, char *buf,
                                           size_t buf_size);
LLAMA_API int32_t llama_model_meta_key_by_index(const struct llama_model *model, int32_t i, char *buf, size_t buf_size);
LLAMA_API int32_t llama_model_meta_val_str_by_index(const struct llama_model *model, int32_t i, char *buf,
                                                    size_t buf_size);
/* Likewise its architecture, size and commonest type, such as "llama 1.7B Q4_K". */
LLAMA_API int32_t llama_model_desc(const struct llama_model *model, char *buf, size_t buf_size);

/* The keys under which a file may say how it is best sampled. */
enum llama_model_meta_key {
    LLAMA_MODEL_META_KEY_SAMPLING_SEQUENCE = 0,
    LLAMA_MODEL_META_KEY_SAMPLING_TOP_K = 1,
    LLAMA_MODEL_META_KEY_SAMPLING_TOP_P = 2,
    LLAMA_MODEL_META_KEY_SAMPLING_MIN_P = 3,
    LLAMA_MODEL_META_KEY_SAMPLING_XTC_PROBABILITY = 4,
    LLAMA_MODEL_META_KEY_SAMPLING_XTC_THRESHOLD = 5,
    LLAMA_MODEL_META_KEY_SAMPLING_TEMP = 6,
    LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_LAST_N = 7,
    LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_REPEAT = 8,
    LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT = 9,
    LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_TAU = 10,
    LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_ETA = 11,
};

LLAMA_API const char *llama_model_meta_key_str(enum llama_model_meta_key key); /* Such as "general.sampling.temp". */

/* Between a prefix and the path of a part: "m", 2 and 4 go with "m-00003-of-00004.gguf". Both return the length
 * written, or 0 on failure: the result and its NUL exceed `maxlen`, or the path is not that part's. */
LLAMA_API int32_t llama_split_path(char *split_path, size_t maxlen, const char *path_prefix, int32_t split_no,
                                   int32_t split_count);
LLAMA_API int32_t llama_split_prefix(char *split_prefix, size_t maxlen, const char *split_path, int32_t split_no,
                                     int32_t split_count);

/* ---- Vocabularies ------------------------------------------------------------------------------------------- */

enum llama_vocab_type {
    LLAMA_VOCAB_TYPE_NONE = 0,
    LLAMA_VOCAB_TYPE_SPM = 1,  /* SentencePiece's BPE, with byte fallback. */
    LLAMA_VOCAB_TYPE_BPE = 2,  /* BPE with a list of merges. */
    LLAMA_VOCAB_TYPE_WPM = 3,  /* WordPiece. */
    LLAMA_VOCAB_TYPE_UGM = 4,  /* Unigram. */
    LLAMA_VOCAB_TYPE_RWKV = 5, /* The longest token first. */
};

enum llama_token_attr {
    LLAMA_TOKEN_ATTR_UNDEFINED = 0,
    LLAMA_TOKEN_ATTR_UNKNOWN = 1 << 0,
    LLAMA_TOKEN_ATTR_UNUSED = 1 << 1,
    LLAMA_TOKEN_ATTR_NORMAL = 1 << 2,
    LLAMA_TOKEN_ATTR_CONTROL = 1 << 3,
    LLAMA_TOKEN_ATTR_USER_DEFINED = 1 << 4,
    LLAMA_TOKEN_ATTR_BYTE = 1 << 5,
    LLAMA_TOKEN_ATTR_NORMALIZED = 1 << 6,
    LLAMA_TOKEN_ATTR_LSTRIP = 1 << 7,
    LLAMA_TOKEN_ATTR_RSTRIP = 1 << 8,
    LLAMA_TOKEN_ATTR_SINGLE_WORD = 1 << 9,
};

LLAMA_API enum llama_vocab_type llama_vocab_type(const struct llama_vocab *vocab); /* NONE on failure too. */
LLAMA_API int32_t llama_vocab_n_tokens(const struct llama_vocab *vocab);           /* Ids run from 0 to one less. */

/* A token's text as it is stored, which llama_token_to_piece decodes, and its score, which is 0 on failure. */
LLAMA_API const char *llama_vocab_get_text(const struct llama_vocab *vocab, llama_token token);
LLAMA_API float llama_vocab_get_score(const struct llama_vocab *vocab, llama_token token);
/* A token's kind, and whether it ends generation or is a control token. UNDEFINED or false on failure, and also, with
 * no error, for LLAMA_TOKEN_NULL. */
LLAMA_API enum llama_token_attr llama_vocab_get_attr(const struct llama_vocab *vocab, llama_token token);
LLAMA_API bool llama_vocab_is_eog(const struct llama_vocab *vocab, llama_token token);
LLAMA_API bool llama_vocab_is_control(const struct llama_vocab *vocab, llama_token token);
/* Whether add_special puts BOS before a text, and EOS after it. */
LLAMA_API bool llama_vocab_get_add_bos(const struct llama_vocab *vocab);
LLAMA_API bool llama_vocab_get_add_eos(const struct llama_vocab *vocab);
LLAMA_API bool llama_vocab_get_add_sep(const struct llama_vocab *vocab); /* Between a pair's texts, after any EOS. */

/* The tokens for a text's beginning and end, a turn's end, a separator, a newline, padding, unknown text and a mask.
 * These and the next six are LLAMA_TOKEN_NULL, with no error, where the vocabulary has no such token. */
LLAMA_API llama_token llama_vocab_bos(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_eos(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_eot(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_sep(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_nl(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_pad(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_unk(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_mask(const struct llama_vocab *vocab);
/* For filling in the middle: the marks of the prefix, the suffix, the middle, padding, a repository and a file. */
LLAMA_API llama_token llama_vocab_fim_pre(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_fim_suf(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_fim_mid(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_fim_pad(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_fim_rep(const struct llama_vocab *vocab);
LLAMA_API llama_token llama_vocab_fim_sep(const struct llama_vocab *vocab);

/* The five calls below return how many tokens or bytes they wrote, with no NUL added. If the buffer is too small
 * they return minus the size needed, and on any other failure INT32_MIN. */

/* add_special adds BOS and EOS if the model wants them. parse_special reads the names of control tokens as those
 * tokens instead of as text. */
LLAMA_API int32_t llama_tokenize(const struct llama_vocab *vocab, const char *text, int32_t text_len,
                                 llama_token *tokens, int32_t n_tokens_max, bool add_special, bool parse_special);

typedef struct llama_text_span {
    int32_t begin; /* Byte offsets. `end` is one past the last. */
    int32_t end;
} llama_text_span;

/* Like llama_tokenize with parse_special, but a control token's name stays text wherever it overlaps one of the
 * `plain` spans, which are in order and apart. This keeps users' words from forging a chat template's markers. */
LLAMA_API int32_t llama_tokenize_spans(const struct llama_vocab *vocab, const char *text, int32_t text_len,
                                       const llama_text_span *plain, int32_t n_plain, llama_token *tokens,
                                       int32_t n_tokens_max, bool add_special);

/* Two texts as one input, such as a reranker's query and document, within the special tokens that the model wants.
 * Control tokens' names stay text. Unless it is NULL, `types` is as long as `tokens`, and gets each token's type: its
 * row in a BERT model's table of segments. */
LLAMA_API int32_t llama_tokenize_pair(const struct llama_vocab *vocab, const char *first, int32_t first_len,
                                      const char *second, int32_t second_len, llama_token *tokens, int32_t *types,
                                      int32_t n_tokens_max);

/* One token's bytes, which may be part of a character, less up to `lstrip` leading spaces. A control token is
 * empty unless `special`. */
LLAMA_API int32_t llama_token_to_piece(const struct llama_vocab *vocab, llama_token token, char *buf, int32_t length,
                                       int32_t lstrip, bool special);

/* remove_special drops the BOS and EOS that add_special adds. unparse_special writes control tokens' names. */
LLAMA_API int32_t llama_detokenize(const struct llama_vocab *vocab, const llama_token *tokens, int32_t n_tokens,
                                   char *text, int32_t text_len_max, bool remove_special, bool unparse_special);

/* ---- Contexts ----------------------------------------------------------------------------------------------- */

/* Polled by llama_decode on its own thread: before each micro-batch, and between its operations up to 20
 * times a second. Returning true stops the call. It may read the context, but a call that would change or free
 * it fails. To stop from another thread, have it read an atomic flag. */
typedef bool (*llama_abort_callback)(void *data);

enum llama_flash_attn_type {
    LLAMA_FLASH_ATTN_TYPE_AUTO = -1,
    LLAMA_FLASH_ATTN_TYPE_DISABLED = 0,
    LLAMA_FLASH_ATTN_TYPE_ENABLED = 1,
};

/* In these three, UNSPECIFIED stands for the model's own. */
enum llama_rope_scaling_type {
    LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED = -1,
    LLAMA_ROPE_SCALING_TYPE_NONE = 0,
    LLAMA_ROPE_SCALING_TYPE_LINEAR = 1,
    LLAMA_ROPE_SCALING_TYPE_YARN = 2,
    LLAMA_ROPE_SCALING_TYPE_LONGROPE = 3, /* A model that has its factors always uses them. */
    LLAMA_ROPE_SCALING_TYPE_MAX_VALUE = 3,
};

enum llama_pooling_type {
    LLAMA_POOLING_TYPE_UNSPECIFIED = -1,
    LLAMA_POOLING_TYPE_NONE = 0,
    LLAMA_POOLING_TYPE_MEAN = 1,
    LLAMA_POOLING_TYPE_CLS = 2, /* The first token's. */
    LLAMA_POOLING_TYPE_LAST = 3,
    LLAMA_POOLING_TYPE_RANK = 4, /* A classifier's scores. */
};

enum llama_attention_type {
    LLAMA_ATTENTION_TYPE_UNSPECIFIED = -1,
    LLAMA_ATTENTION_TYPE_CAUSAL = 0,
    LLAMA_ATTENTION_TYPE_NON_CAUSAL = 1,
};

struct llama_context_params {
    /* Tokens held, over all sequences. Memory is taken as it fills. 0: the model's own, or what its GPUs can hold. */
    uint32_t n_ctx;
    uint32_t n_batch;        /* A batch size for callers to plan by. llama_decode also takes larger ones. */
    uint32_t n_ubatch;       /* The most tokens computed at once. */
    uint32_t n_seq_max;      /* Sequence ids run from 0 to n_seq_max - 1. */
    int32_t n_threads;       /* For single tokens. 0 or less: the cores that the process may use. */
    int32_t n_threads_batch; /* For batches. 0 or less: as n_threads. */
    enum llama_flash_attn_type flash_attn_type; /* No effect: attention is always tiled. */
    float rope_freq_base;                       /* 0: the model's own. */
    float rope_freq_scale;                      /* 0: the model's own. */
    enum llama_type type_k;                     /* The KV cache's types: F16, Q8_0 or Q4_0. */
    enum llama_type type_v;
    bool no_perf;     /* No effect: the counters cost nothing. */
    bool kv_unified;  /* Sequences always share one pool. This lets each plan on all of it, and allows 256 ids. */
    bool offload_kqv; /* These two have no effect: a layer's cache and ops are where its weights are. */
    bool op_offload;
    llama_abort_callback abort_callback;
    void *abort_callback_data;
    bool swa_full;      /* Keep what slides out of a window, so that a sequence can step back to any position. */
    float defrag_thold; /* No effect: pages do not fragment. */
    enum llama_rope_scaling_type rope_scaling_type;
    enum llama_pooling_type pooling_type;
    enum llama_attention_type attention_type; /* Of a decoder. An encoder is never causal. */
    float yarn_ext_factor;  /* How far fast pairs keep their frequency, 0 to 1. For these four, negative: the model's
                               own. */
    float yarn_attn_factor; /* Multiplies cosines and sines. */
    float yarn_beta_fast;
    float yarn_beta_slow;
    uint32_t yarn_orig_ctx; /* 0: the model's own. */
    bool embeddings;        /* As llama_set_embeddings. */
    uint32_t n_checkpoints; /* The most that a sequence keeps, up to 1024. See llama_memory_seq_checkpoint. */
    uint64_t reserved[18];
};

/* The model's own length, one sequence, an F16 cache, and every usable core. */
LLAMA_API struct llama_context_params llama_context_default_params(void);
/* The context has threads of its own, and keeps the model alive. A model loaded with vocab_only is refused. */
LLAMA_API struct llama_context *llama_init_from_model(struct llama_model *model, struct llama_context_params params);
LLAMA_API void llama_free(struct llama_context *ctx); /* With its memory, logits and embeddings. */

LLAMA_API const struct llama_model *llama_get_model(const struct llama_context *ctx); /* Borrowed. */
/* The parameters in effect, with their defaults settled. All of these are 0 on failure. */
LLAMA_API uint32_t llama_n_ctx(const struct llama_context *ctx);
LLAMA_API uint32_t llama_n_batch(const struct llama_context *ctx);
LLAMA_API uint32_t llama_n_ubatch(const struct llama_context *ctx);
LLAMA_API uint32_t llama_n_seq_max(const struct llama_context *ctx);
LLAMA_API int32_t llama_n_threads(struct llama_context *ctx);
LLAMA_API int32_t llama_n_threads_batch(struct llama_context *ctx);
LLAMA_API uint32_t llama_n_ctx_seq(const struct llama_context *ctx); /* A fair share, which is not enforced. */
/* The best length for a prompt's batches: n_ubatch, or more where a GPU uploads weights once for so many tokens. */
LLAMA_API uint32_t llama_n_segment(const struct llama_context *ctx);

/* These replace the parameters of the same names. A NULL callback removes it. */
LLAMA_API void llama_set_n_threads(struct llama_context *ctx, int32_t n_threads, int32_t n_threads_batch);
LLAMA_API void llama_set_abort_callback(struct llama_context *ctx, llama_abort_callback abort_callback,
                                        void *abort_callback_data);

/* Tokens of any sequences, in any mix. Each array has n_tokens entries, but for this: on a model with multi-section
 * RoPE, a batch of `embd` has 4 * n_tokens positions, one axis after another. Such a model's positions may skip ahead,
 * and those of `embd` may repeat. */
typedef struct llama_batch {
    int32_t n_tokens;
    llama_token *token;    /* Either ids, */
    float *embd;           /* or llama_model_n_embd_inp floats a token that stand in for the embedding lookup. */
    llama_pos *pos;        /* A sequence's positions follow one another. NULL: they do so from its end. */
    int32_t *n_seq_id;     /* A token may be in several sequences if they are copies of each other so far. */
    llama_seq_id **seq_id; /* NULL: sequence 0. */
    int8_t *logits;        /* Nonzero where logits are wanted. NULL: for the last token. */
} llama_batch;

/* A batch that continues sequence 0. It borrows `tokens`, which must outlast it, and is not to be freed. */
LLAMA_API struct llama_batch llama_batch_get_one(llama_token *tokens, int32_t n_tokens);
/* An empty batch with zeroed room for n_tokens: ids if embd is 0, or else that many floats each. On failure all its
 * pointers are NULL. */
LLAMA_API struct llama_batch llama_batch_init(int32_t n_tokens, int32_t embd, int32_t n_seq_max);
/* Once, and only for what llama_batch_init returned. A batch is no handle, so a mistake here is not caught. */
LLAMA_API void llama_batch_free(struct llama_batch batch);

/* Runs a batch and adds it to the context's memory. The context stays usable whatever this returns:
 *    0  done
 *    1  the context is full; nothing was added
 *    2  aborted; the finished micro-batches stay (see llama_memory_seq_pos_max)
 *   -1  the batch is invalid; nothing was added
 *   -2  out of memory, on the host or a GPU; the finished micro-batches stay
 *   -3  any other failure; likewise */
LLAMA_API int32_t llama_decode(struct llama_context *ctx, struct llama_batch batch);
/* Runs whole sequences through the model's encoder, and returns as llama_decode does. Each sequence's tokens lie
 * together, and may exceed n_ubatch. A decoder then attends to its sequence's, until the next llama_encode of that
 * sequence or llama_memory_clear. For a model with no decoder, llama_decode does the same as this. */
LLAMA_API int32_t llama_encode(struct llama_context *ctx, struct llama_batch batch);
LLAMA_API void llama_synchronize(struct llama_context *ctx); /* Optional: llama_decode has finished when it returns. */

/* A llama_batch_ext is a batch that is built an entry at a time, and grows as it must. It starts empty, and takes the
 * ids, embeddings and sequences that suit the context. It does not keep the context, so either may be freed first. */
LLAMA_API struct llama_batch_ext *llama_batch_ext_init(struct llama_context *ctx);
LLAMA_API void llama_batch_ext_free(struct llama_batch_ext *batch);
LLAMA_API void llama_batch_ext_clear(struct llama_batch_ext *batch); /* Drops every entry. */

/* What stands in for one token's embedding lookup: llama_model_n_embd_inp floats in all, as rows of any width. */
struct llama_embd {
    const float *data;
    size_t n_rows;
    size_t n_embd;
};

/* Each adds an entry, which has no position yet and wants no output, and returns its index. A batch takes either tokens
 * or embeddings. A failure adds nothing, and is -2 for a bad token or embedding, -3 for a bad sequence, or else -1. */
LLAMA_API int32_t llama_batch_ext_add_token(struct llama_batch_ext *batch, llama_seq_id seq_id, llama_token id);
LLAMA_API int32_t llama_batch_ext_add_embd(struct llama_batch_ext *batch, llama_seq_id seq_id, struct llama_embd embd);
/* Puts an entry in one more sequence, which must be a copy of its others so far. llama_process checks that. */
LLAMA_API bool llama_batch_ext_add_seq(struct llama_batch_ext *batch, int32_t idx, llama_seq_id seq_id);
/* Reads one position, or four for an embedding on a model with multi-section RoPE. Set them for every entry or for
 * none, in which case each sequence goes on from its end. llama_process refuses a mixture. */
LLAMA_API bool llama_batch_ext_set_pos(struct llama_batch_ext *batch, int32_t idx, const llama_pos *pos);
/* Both set the same flag, which is llama_batch.logits. */
LLAMA_API bool llama_batch_ext_set_output_logits(struct llama_batch_ext *batch, int32_t idx, bool value);
LLAMA_API bool llama_batch_ext_set_output_embd(struct llama_batch_ext *batch, int32_t idx, bool value);

enum llama_process_type {
    LLAMA_PROCESS_TYPE_ENCODE = 0,
    LLAMA_PROCESS_TYPE_DECODE = 1,
};

/* Runs the entries as llama_encode or llama_decode would, with the same results. The batch keeps them. */
LLAMA_API int32_t llama_process(struct llama_context *ctx, enum llama_process_type type, struct llama_batch_ext *batch);

/* The latest batch's logits: n_vocab floats for each token that wanted them, or a failure if none did. Logits and
 * embeddings hold until the context runs another batch or loads a state. */
LLAMA_API float *llama_get_logits(struct llama_context *ctx);
/* Those of the batch's token i. A negative i counts back through the tokens that have logits. */
LLAMA_API float *llama_get_logits_ith(struct llama_context *ctx, int32_t i);

/* Makes a decoder give embeddings, as an encoder always does. With pooling it then gives no logits. Without, tokens
 * that want logits get both, and a batch whose `logits` is NULL wants them all. */
LLAMA_API void llama_set_embeddings(struct llama_context *ctx, bool embeddings);
/* With false, a decoder's tokens also see the later ones of their sequence that lie together with them in the batch. */
LLAMA_API void llama_set_causal_attn(struct llama_context *ctx, bool causal_attn);
/* The one in effect. UNSPECIFIED on failure. */
LLAMA_API enum llama_pooling_type llama_pooling_type(const struct llama_context *ctx);
/* The latest batch's embeddings, indexed as logits are. They are not normalized. */
LLAMA_API float *llama_get_embeddings(struct llama_context *ctx);
LLAMA_API float *llama_get_embeddings_ith(struct llama_context *ctx, int32_t i);
/* Those of a sequence's tokens in the latest batch, pooled; or with RANK, its scores. */
LLAMA_API float *llama_get_embeddings_seq(struct llama_context *ctx, llama_seq_id seq_id);

/* Has the model's multi-token head read along with every llama_decode from now on, or stops it and frees its memory.
 * It follows copies and removals by itself, and changes no logits. Fails if the model has no head that can run. */
LLAMA_API enum llama_status llama_set_nextn(struct llama_context *ctx, bool follow);
/* The head's n_vocab logits for what comes after `token`, were that at `pos`. They hold until the next call of this,
 * llama_set_nextn or llama_decode. The sequence must not hold `pos` yet, and does not change.
 * The head needs a hidden state for pos - 1. It has those of a sequence's last 128 tokens, also if they were removed
 * since the latest llama_decode, and its own from calls of this: pass a guess at pos + 1 to go further.
 * Without one, as just after a state is loaded, this fails with INVALID_ARGUMENT. */
LLAMA_API float *llama_nextn_predict(struct llama_context *ctx, llama_seq_id seq_id, llama_pos pos, llama_token token);

/* What a matrix has been multiplied by, from which an importance matrix is made. */
typedef struct llama_input_statistics {
    const char *name; /* The matrix's. */
    int64_t n_columns;
    int64_t n_experts;             /* 1 unless it is a bank. */
    const double *sums_of_squares; /* Over tokens: n_columns for each expert. */
    const int64_t *counts;         /* Of those tokens, for each expert. */
    uint64_t reserved[3];
} llama_input_statistics;

/* Starts collecting from zero, or stops. Past the last attention, only tokens whose logits are wanted count. */
LLAMA_API enum llama_status llama_set_input_statistics(struct llama_context *ctx, bool collect);
LLAMA_API int64_t llama_n_input_statistics(const struct llama_context *ctx); /* It fails unless collecting. */
/* One matrix's. The pointers in `out` hold until the next llama_set_input_statistics. */
LLAMA_API enum llama_status llama_get_input_statistics(const struct llama_context *ctx, int64_t i,
                                                       llama_input_statistics *out);

struct llama_perf_context_data {
    double t_start_ms;  /* When counting began, on llama_time_us's clock. */
    double t_load_ms;   /* Loading the model. */
    double t_p_eval_ms; /* Batches of several tokens. */
    double t_eval_ms;   /* Single tokens. */
    int32_t n_p_eval;
    int32_t n_eval;
    int32_t n_reused; /* Replays of the graph. */
    /* Of a GPU's expert cache. An expert counts once in a step, and not in a prompt. */
    uint64_t n_expert_hits;
    uint64_t n_expert_misses;
    uint64_t promoted_bytes; /* Uploaded into that cache. */
    uint64_t streamed_bytes; /* Uploaded for long prompts. */
    uint64_t fetched_bytes;  /* Of missed experts that the GPU read over the link, to relieve the CPU. */
    uint64_t reserved[5];
};

/* The context's counters, to read, print or zero. */
LLAMA_API struct llama_perf_context_data llama_perf_context(const struct llama_context *ctx);
LLAMA_API void llama_perf_context_print(const struct llama_context *ctx); /* To the log callback, or stderr. */
LLAMA_API void llama_perf_context_reset(struct llama_context *ctx);

/* The calls of one kind of op, in all layers. The work is the least that they must do, and 0 for minor ops. */
typedef struct llama_op_profile {
    const char *name; /* Holds until the context next runs, or the profile is restarted. */
    int64_t calls;
    double seconds;
    double bytes; /* Of weights, cached keys and values, and states. */
    double multiply_adds;
    bool integer; /* Whether those are of integers. */
    uint64_t reserved[2];
} llama_op_profile;

/* Starts timing each op from zero, or stops. */
LLAMA_API enum llama_status llama_set_profiling(struct llama_context *ctx, bool on);
LLAMA_API int32_t llama_n_op_profiles(const struct llama_context *ctx); /* It fails unless profiling. */
/* The totals so far for one of those kinds of op. */
LLAMA_API enum llama_status llama_get_op_profile(const struct llama_context *ctx, int32_t i, llama_op_profile *out);

/* The most that can be read from memory, or multiplied and added, in a second. */
typedef struct llama_limits {
    double bytes;
    double integer_multiply_adds;
    double float_multiply_adds;
    uint64_t reserved[5];
} llama_limits;

/* Measures them on the context's device and batch threads. It takes about a second, and up to 512 MiB. */
LLAMA_API enum llama_status llama_measure_limits(struct llama_context *ctx, llama_limits *out);

/* What explains a placement's speed. Rates are in bytes a second. */
typedef struct llama_device_probe {
    double read_rate;            /* Of the device's own memory, as in llama_limits. */
    double pinned_upload_rate;   /* From the host's pinned memory to a GPU. 0 for the CPU. */
    double pageable_upload_rate; /* Likewise from its other memory. */
    double launch_seconds;       /* To hand over one token's vector, and wait for it to come back. */
    double expert_bytes;         /* Of one of the model's experts, or 0 if it has none. */
    double expert_seconds;       /* For one token through one expert that is in no cache, without the launch. */
    uint64_t reserved[6];
} llama_device_probe;

/* Measures one device, such as "cpu" or "cuda:0", with the context's model and threads, wherever the model is. It takes
 * a few seconds, and up to 512 MiB of the device, outside any vram_budget. */
LLAMA_API enum llama_status llama_probe_device(struct llama_context *ctx, const char *device, llama_device_probe *out);

/* ---- Images and audio --------------------------------------------------------------------------------------- */

enum llama_modality {
    LLAMA_MODALITY_IMAGE = 0,
    LLAMA_MODALITY_AUDIO = 1,
};

/* What the model's chat template writes for one image or sound, all of which its tokens replace. NULL, with no
 * error, if it takes none. The padding is plain text for both sides of the marker, tokenized with its neighbours. */
LLAMA_API const char *llama_model_media_marker(const struct llama_model *model, enum llama_modality modality);
LLAMA_API const char *llama_model_media_padding(const struct llama_model *model, enum llama_modality modality);

/* Three bytes a pixel, red first, row after row: up to 65,536 a side and 2^28 in all. They are resized and tiled as the
 * model wants, and not needed afterwards. With max_tokens above 0, it has at most so many vectors, or as few as the
 * model allows. Media keep their model alive, and its contexts may share them. */
LLAMA_API struct llama_media *llama_media_init_from_image(const struct llama_model *model, const uint8_t *rgb,
                                                          int32_t width, int32_t height, int32_t max_tokens);
/* Likewise up to an hour of one channel, from -1 to 1, at 1,000 to 768,000 samples a second. */
LLAMA_API struct llama_media *llama_media_init_from_audio(const struct llama_model *model, const float *samples,
                                                          size_t n_samples, int32_t sample_rate);
LLAMA_API void llama_media_free(struct llama_media *media); /* What contexts have read of it stays in their memory. */

/* What stands for it in a prompt: ordinary tokens that frame it, and an id below -1 for each of its vectors. Those
 * follow from its content, so two prompts that agree in a whole run of them have the same media there. */
LLAMA_API const llama_token *llama_media_tokens(const struct llama_media *media);
LLAMA_API int32_t llama_media_n_tokens(const struct llama_media *media);  /* The length of that. */
LLAMA_API int32_t llama_media_n_vectors(const struct llama_media *media); /* How many of those are vectors. */
LLAMA_API int32_t llama_media_n_encoded(const struct llama_media *media); /* Vectors that it has computed and keeps. */
/* About the most that it will hold from now on: pixels or samples until they are encoded, and vectors. */
LLAMA_API size_t llama_media_n_bytes(const struct llama_media *media);
/* The least count of its tokens, from n_tokens up, after which a batch may end. Gemma's see the rest of their image. */
LLAMA_API int32_t llama_media_next_cut(const struct llama_media *media, int32_t n_tokens);

typedef struct llama_media_place {
    const struct llama_media *media;
    llama_seq_id seq_id; /* The first that its tokens are in. */
    llama_pos pos;       /* Of its first token, which may be in an earlier batch. */
} llama_media_place;

/* As llama_decode, for a batch that has tokens of these media. It encodes the vectors that it meets, unless that has
 * been done. Each takes one position, as any token does: a multi-section RoPE is seen to, for later tokens too. */
LLAMA_API int32_t llama_decode_media(struct llama_context *ctx, struct llama_batch batch,
                                     const llama_media_place *places, size_t n_places);
/* Optional: encodes it now, on the context's threads. Unless `vectors` is NULL, it receives them as llama_batch.embd
 * takes them, each of llama_model_n_embd_inp floats. */
LLAMA_API enum llama_status llama_media_encode(struct llama_context *ctx, const struct llama_media *media,
                                               float *vectors);

/* ---- Routes: which experts tokens choose --------------------------------------------------------------------- */

/* Layers are those that have experts. A step is one batch. */
typedef struct llama_routes {
    int32_t n_layers;
    int32_t n_experts;
    int32_t n_used;
    int64_t n_tokens;
    int64_t n_steps;
    const int32_t *step_sizes; /* [n_steps], in tokens. */
    const llama_token *tokens; /* [n_tokens]. -1 where a batch had vectors. */
    /* [n_tokens][n_layers][n_used], best first. All -1 where a layer did not run, as the last does not for a token
     * whose output is not wanted. */
    const int16_t *experts;
    /* Likewise, what each layer's router makes of the input of the one before. NULL unless it was asked for. */
    const int16_t *early;
    const int64_t *expert_bytes; /* [n_layers], of one expert. */
    int64_t other_bytes;         /* Of the matrices that every token is multiplied by. */
    uint64_t reserved[6];
} llama_routes;

/* Starts recording from nothing, or stops. A batch that fails is left out, and one that would take the record past
 * 2^28 choices fails. With `early`, a GPU waits after each op. */
LLAMA_API enum llama_status llama_set_route_recording(struct llama_context *ctx, bool on, bool early);
/* It fails unless recording. The arrays hold until the context next runs, or the recording is restarted or stopped. */
LLAMA_API enum llama_status llama_get_routes(const struct llama_context *ctx, llama_routes *out);

enum llama_expert_policy {
    LLAMA_EXPERT_POLICY_FREQUENCY = 0, /* Holds the experts used most of late. */
    LLAMA_EXPERT_POLICY_LRU = 1,
    LLAMA_EXPERT_POLICY_STATIC = 2,  /* Fills its slots once. */
    LLAMA_EXPERT_POLICY_OPTIMUM = 3, /* Belady's: it knows the future, and has no budget. */
};

typedef struct llama_replay_params {
    enum llama_expert_policy policy;
    int32_t n_slots;       /* For each layer. */
    bool shared;           /* Whether the layers pool their slots. */
    int32_t budget;        /* The most promotions after a step, over all layers. Negative: no limit. */
    int32_t prompt_budget; /* The same after a prompt. */
    float memory;          /* For FREQUENCY: a use loses 1 / memory of its worth with each later token, */
    float margin;          /* and an expert must lead by this many uses to take another's slot. */
    uint64_t reserved[4];
} llama_replay_params;

/* Of one layer in one step. An expert counts once, however many of the step's tokens choose it. */
typedef struct llama_replay_counts {
    int32_t hits;
    int32_t misses;
    int32_t promotions;
} llama_replay_counts;

/* The expert cache's own policy, with no slots and no budgets. */
LLAMA_API llama_replay_params llama_replay_default_params(void);
/* Runs routes through the expert cache's own policy, from empty, with promotions taking effect between steps. Of the
 * routes it reads only the counts, step_sizes and experts. The steps that is_prompt[n_steps] marks seed the cache, and
 * have no hits or misses. It fills out[n_steps][n_layers]. */
LLAMA_API enum llama_status llama_replay_routes(const llama_routes *routes, const bool *is_prompt,
                                                llama_replay_params params, llama_replay_counts *out);

/* ---- A context's memory ------------------------------------------------------------------------------------- */

/* Ranges are [p0, p1). A negative p0 means the start, and a negative p1 the end. A call that fails changes nothing. */

LLAMA_API llama_memory_t llama_get_memory(const struct llama_context *ctx); /* Borrowed. */
/* Empties every sequence. With `data`, the pages go back to the system too. */
LLAMA_API void llama_memory_clear(llama_memory_t mem, bool data);
/* Removes a range from a sequence, or from all for a negative id. Later tokens keep their positions, and what they
 * drew from the range. False if it takes the end of a recurrent or windowed sequence that cannot step back to p0. */
LLAMA_API bool llama_memory_seq_rm(llama_memory_t mem, llama_seq_id seq_id, llama_pos p0, llama_pos p1);
/* Gives dst a range of src, in place of its own tokens from p0 on. Pages are shared if the range begins at src's start,
 * or within what the two already share. A range short of the whole that dst already has changes nothing. src must be
 * able to step back to p1. */
LLAMA_API void llama_memory_seq_cp(llama_memory_t mem, llama_seq_id seq_id_src, llama_seq_id seq_id_dst, llama_pos p0,
                                   llama_pos p1);
LLAMA_API void llama_memory_seq_keep(llama_memory_t mem, llama_seq_id seq_id); /* Empties all the others. */
/* These two change the positions of a range, and turn its keys to match. Tokens may not pass one another, and those
 * that fall below 0 are removed. */
LLAMA_API void llama_memory_seq_add(llama_memory_t mem, llama_seq_id seq_id, llama_pos p0, llama_pos p1,
                                    llama_pos delta);
LLAMA_API void llama_memory_seq_div(llama_memory_t mem, llama_seq_id seq_id, llama_pos p0, llama_pos p1, int d);
LLAMA_API bool llama_memory_can_shift(llama_memory_t mem); /* False if the model has a table of positions. */
/* The first position that every layer still holds, which for a recurrent state is the last. -1 if it is empty. */
LLAMA_API llama_pos llama_memory_seq_pos_min(llama_memory_t mem, llama_seq_id seq_id);
LLAMA_API llama_pos llama_memory_seq_pos_max(llama_memory_t mem, llama_seq_id seq_id); /* -1 if it is empty. */

/* Lets a recurrent or windowed sequence step back to where it now ends. llama_decode takes checkpoints too, around
 * batches of several tokens. Past n_checkpoints those go first, and then the oldest. Other models need none. */
LLAMA_API enum llama_status llama_memory_seq_checkpoint(llama_memory_t mem, llama_seq_id seq_id);
/* Removes the tokens from position `p` on, and as few before them as it must: all, at worst. Returns the position of
 * the earliest that it removed, from which to decode again, or the next if it removed none. */
LLAMA_API llama_pos llama_memory_seq_rewind(llama_memory_t mem, llama_seq_id seq_id, llama_pos p);
/* What llama_memory_seq_rewind would return, without removing anything. */
LLAMA_API llama_pos llama_memory_seq_reach(llama_memory_t mem, llama_seq_id seq_id, llama_pos p);
/* Says that the tokens to come may be taken back. Until its next llama_memory_seq_rewind, the sequence can return to
 * where it now ends, whatever n_checkpoints is, and takes no automatic checkpoints, which would push out better ones.
 */
LLAMA_API enum llama_status llama_memory_seq_begin_draft(llama_memory_t mem, llama_seq_id seq_id);
/* How much of n_ctx some sequences take, counting what they share once. NULL means all of them. */
LLAMA_API int32_t llama_memory_n_tokens(llama_memory_t mem, const llama_seq_id *seq_ids, size_t n_seq_ids);

/* ---- Saved states ------------------------------------------------------------------------------------------- */

/* A state loads on any device, into a context with the same model, KV types and RoPE settings. It loads whole or not
 * at all, and a file appears whole or not at all. Calls that return a size return the state's, or 0 on failure. */

/* All of a context's sequences, their checkpoints, and the latest batch's logits and embeddings: the bytes that they
 * take, a copy into your buffer, which fails if that is too small, and loading one in place of what the context has. */
LLAMA_API size_t llama_state_get_size(struct llama_context *ctx);
LLAMA_API size_t llama_state_get_data(struct llama_context *ctx, uint8_t *dst, size_t size);
LLAMA_API size_t llama_state_set_data(struct llama_context *ctx, const uint8_t *src, size_t size);
/* A file also keeps the caller's tokens, as they are. If there are more than n_token_capacity, loading fails and still
 * sets their count. */
LLAMA_API bool llama_state_save_file(struct llama_context *ctx, const char *path_session, const llama_token *tokens,
                                     size_t n_token_count);
LLAMA_API bool llama_state_load_file(struct llama_context *ctx, const char *path_session, llama_token *tokens_out,
                                     size_t n_token_capacity, size_t *n_token_count_out);

/* The same for one sequence and its checkpoints, which may be loaded in place of any other. */
LLAMA_API size_t llama_state_seq_get_size(struct llama_context *ctx, llama_seq_id seq_id);
LLAMA_API size_t llama_state_seq_get_data(struct llama_context *ctx, uint8_t *dst, size_t size, llama_seq_id seq_id);
LLAMA_API size_t llama_state_seq_set_data(struct llama_context *ctx, const uint8_t *src, size_t size,
                                          llama_seq_id dest_seq_id);
LLAMA_API size_t llama_state_seq_save_file(struct llama_context *ctx, const char *filepath, llama_seq_id seq_id,
                                           const llama_token *tokens, size_t n_token_count);
LLAMA_API size_t llama_state_seq_load_file(struct llama_context *ctx, const char *filepath, llama_seq_id dest_seq_id,
                                           llama_token *tokens_out, size_t n_token_capacity, size_t *n_token_count_out);

typedef uint32_t llama_state_seq_flags;
#define LLAMA_STATE_SEQ_FLAGS_NONE 0
/* Only windows and recurrent states, if the model has any. Loading them takes a sequence that still has the same tokens
 * back to where they were saved. */
#define LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY 1
#define LLAMA_STATE_SEQ_FLAGS_SWA_ONLY LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
#define LLAMA_STATE_SEQ_FLAGS_ON_DEVICE 2 /* No effect: checkpoints are what stays on a device. */

/* As the calls without `_ext`, with those flags. An unknown flag is a failure. */
LLAMA_API size_t llama_state_seq_get_size_ext(struct llama_context *ctx, llama_seq_id seq_id,
                                              llama_state_seq_flags flags);
LLAMA_API size_t llama_state_seq_get_data_ext(struct llama_context *ctx, uint8_t *dst, size_t size, llama_seq_id seq_id,
                                              llama_state_seq_flags flags);
LLAMA_API size_t llama_state_seq_set_data_ext(struct llama_context *ctx, const uint8_t *src, size_t size,
                                              llama_seq_id dest_seq_id, llama_state_seq_flags flags);

/* ---- LoRA adapters ------------------------------------------------------------------------------------------ */

/* Reads a GGUF adapter into memory. The model frees it, unless you do so sooner. */
LLAMA_API struct llama_adapter_lora *llama_adapter_lora_init(struct llama_model *model, const char *path_lora);
/* Not after its model has gone. Contexts that use it keep its weights until they are given others. */
LLAMA_API void llama_adapter_lora_free(struct llama_adapter_lora *adapter);
/* Replaces a context's adapters. `scales` may be NULL, for ones. Tokens already in memory stay as they were computed.
 * Returns 0, or -1 with nothing changed. */
LLAMA_API int32_t llama_set_adapters_lora(struct llama_context *ctx, struct llama_adapter_lora **adapters,
                                          size_t n_adapters, float *scales);

/* As llama_model_meta_*. */
LLAMA_API int32_t llama_adapter_meta_count(const struct llama_adapter_lora *adapter);
LLAMA_API int32_t llama_adapter_meta_val_str(const struct llama_adapter_lora *adapter, const char *key, char *buf,
                                             size_t buf_size);
LLAMA_API int32_t llama_adapter_meta_key_by_index(const struct llama_adapter_lora *adapter, int32_t i, char *buf,
                                                  size_t buf_size);
LLAMA_API int32_t llama_adapter_meta_val_str_by_index(const struct llama_adapter_lora *adapter, int32_t i, char *buf,
                                                      size_t buf_size);

/* ---- Samplers ----------------------------------------------------------------------------------------------- */

typedef struct llama_token_data {
    llama_token id;
    float logit;
    float p;
} llama_token_data;

typedef struct llama_token_data_array {
    llama_token_data *data;
    size_t size;
    int64_t selected; /* An index into data, not a token id. -1 until a stage has chosen. */
    bool sorted;      /* By falling logit. */
} llama_token_data_array;

typedef struct llama_logit_bias {
    llama_token token;
    float bias;
} llama_logit_bias;

typedef void *llama_sampler_context_t;

/* A sampling stage. Only `apply` is required; a stage with a context needs `clone` to be cloned. */
struct llama_sampler_i {
    const char *(*name)(const struct llama_sampler *smpl);
    void (*accept)(struct llama_sampler *smpl, llama_token token);
    void (*apply)(struct llama_sampler *smpl, llama_token_data_array *cur_p);
    void (*reset)(struct llama_sampler *smpl);
    struct llama_sampler *(*clone)(const struct llama_sampler *smpl);
    void (*free)(struct llama_sampler *smpl);                     /* Frees the context alone. */
    void (*prime)(struct llama_sampler *smpl, llama_token token); /* Told of each token of a prompt. */
    void *reserved[9];
};

struct llama_sampler {
    struct llama_sampler_i *iface;
    llama_sampler_context_t ctx;
};

typedef struct llama_sampler_chain_params {
    bool no_perf; /* Do not time the chain. */
    uint64_t reserved[7];
} llama_sampler_chain_params;

/* Wraps a stage of your own. `iface` must outlive it and its clones. Unless this fails, the stage owns `ctx`, which
 * iface->free is to free. Its functions may not free, change or sample from the chain that is running them. */
LLAMA_API struct llama_sampler *llama_sampler_init(struct llama_sampler_i *iface, llama_sampler_context_t ctx);
LLAMA_API const char *llama_sampler_name(const struct llama_sampler *smpl); /* Such as "top-k". */
/* Tells it of a token that was chosen. The calls that sample do this themselves. */
LLAMA_API void llama_sampler_accept(struct llama_sampler *smpl, llama_token token);
/* Runs it on your candidates, in place, and accepts nothing. A failure sets `selected` to -1, and is not logged. */
LLAMA_API void llama_sampler_apply(struct llama_sampler *smpl, llama_token_data_array *cur_p);
/* Forgets what it has accepted. A stage that was given LLAMA_DEFAULT_SEED draws another seed. */
LLAMA_API void llama_sampler_reset(struct llama_sampler *smpl);
/* A copy with the same history and seed, and with copies of a chain's stages. Threads may clone one sampler at once. */
LLAMA_API struct llama_sampler *llama_sampler_clone(const struct llama_sampler *smpl);
/* A chain frees its stages too. A stage that a chain owns is refused. */
LLAMA_API void llama_sampler_free(struct llama_sampler *smpl);

LLAMA_API struct llama_sampler_chain_params llama_sampler_chain_default_params(void); /* With no_perf. */
/* An empty chain: a sampler that runs its stages in order. */
LLAMA_API struct llama_sampler *llama_sampler_chain_init(struct llama_sampler_chain_params params);
/* Appends a stage, which the chain then owns. If that fails, as for one that another chain has, nothing changes. */
LLAMA_API void llama_sampler_chain_add(struct llama_sampler *chain, struct llama_sampler *smpl);
/* Stage i, which the chain still owns. For -1, the chain itself. */
LLAMA_API struct llama_sampler *llama_sampler_chain_get(struct llama_sampler *chain, int32_t i);
LLAMA_API int llama_sampler_chain_n(const struct llama_sampler *chain); /* The count of its stages. */
/* Takes stage i out. It is yours again, to free. */
LLAMA_API struct llama_sampler *llama_sampler_chain_remove(struct llama_sampler *chain, int32_t i);

/* Every stage below fails for a parameter outside its range, which docs/sampling.md gives with the formulas. */

/* Stages that choose: a chain ends with one. A draw depends on the seed, the count of tokens accepted, and the
 * count of draws since the last of them. */
LLAMA_API struct llama_sampler *llama_sampler_init_greedy(void);        /* The best token. */
LLAMA_API struct llama_sampler *llama_sampler_init_dist(uint32_t seed); /* A draw from the softmax. */
/* These steer the surprise of their draws towards `tau` bits, at the rate `eta`. The first fits the best `m`. */
LLAMA_API struct llama_sampler *llama_sampler_init_mirostat(int32_t n_vocab, uint32_t seed, float tau, float eta,
                                                            int32_t m);
LLAMA_API struct llama_sampler *llama_sampler_init_mirostat_v2(uint32_t seed, float tau, float eta);
/* Favours tokens whose probability is near `target`. With a negative one it is dist. */
LLAMA_API struct llama_sampler *llama_sampler_init_adaptive_p(float target, float decay, uint32_t seed);

/* Stages that filter or reweigh. None leaves fewer than min_keep candidates, or than one. */
LLAMA_API struct llama_sampler *llama_sampler_init_top_k(int32_t k); /* The best k. 0 or less keeps all. */
/* The fewest of the best whose probabilities reach `p`. */
LLAMA_API struct llama_sampler *llama_sampler_init_top_p(float p, size_t min_keep);
/* Those that are at least `p` times as likely as the best. */
LLAMA_API struct llama_sampler *llama_sampler_init_min_p(float p, size_t min_keep);
/* Divides the logits by `t`. 0 or less leaves only the best. */
LLAMA_API struct llama_sampler *llama_sampler_init_temp(float t);
/* Over the last penalty_last_n accepted tokens (0: none, -1: all). The neutral values are 1, 0 and 0. */
LLAMA_API struct llama_sampler *llama_sampler_init_penalties(int32_t penalty_last_n, float penalty_repeat,
                                                             float penalty_freq, float penalty_present);
/* The fewest whose probabilities exceed `p`, from those whose surprise is nearest to the entropy. */
LLAMA_API struct llama_sampler *llama_sampler_init_typical(float p, size_t min_keep);
/* Those within `n` standard deviations of the best logit. 0 or less keeps all. */
LLAMA_API struct llama_sampler *llama_sampler_init_top_n_sigma(float n);
/* A temperature within `delta` of `t`, which rises with the entropy. */
LLAMA_API struct llama_sampler *llama_sampler_init_temp_ext(float t, float delta, float exponent);
/* With probability `p`, drops all but the last of the tokens whose probability is `t` or more. */
LLAMA_API struct llama_sampler *llama_sampler_init_xtc(float p, float t, size_t min_keep, uint32_t seed);
/* Adds each bias, which may be infinite, to its token's logit. */
LLAMA_API struct llama_sampler *llama_sampler_init_logit_bias(int32_t n_vocab, int32_t n_logit_bias,
                                                              const llama_logit_bias *logit_bias);
/* Penalizes the tokens that would lengthen a repeat. Like infill, it copies what it needs of the vocabulary. */
LLAMA_API struct llama_sampler *llama_sampler_init_dry(const struct llama_vocab *vocab, int32_t n_ctx_train,
                                                       float dry_multiplier, float dry_base, int32_t dry_allowed_length,
                                                       int32_t dry_penalty_last_n, const char **seq_breakers,
                                                       size_t num_breakers);
/* For filling in the middle, after top-k and top-p: joins tokens that begin alike, and ends the text when in doubt. */
LLAMA_API struct llama_sampler *llama_sampler_init_infill(const struct llama_vocab *vocab);

/* The seed in use, or LLAMA_DEFAULT_SEED if nothing in the sampler draws, and on failure. */
LLAMA_API uint32_t llama_sampler_get_seed(const struct llama_sampler *smpl);
/* Gives each of several replies its own draws from one seed. It is 0 at first, and outlasts a reset. */
LLAMA_API enum llama_status llama_sampler_set_choice(struct llama_sampler *smpl, uint32_t choice);

/* Choose a token, accept it and return it. They fail if no stage chooses, or no token is possible. `idx` is as in
 * llama_get_logits_ith. The logits are not written to. */
LLAMA_API llama_token llama_sampler_sample(struct llama_sampler *smpl, struct llama_context *ctx, int32_t idx);
LLAMA_API llama_token llama_sampler_sample_logits(struct llama_sampler *smpl, const float *logits, int32_t n_vocab);
/* Counts a prompt's tokens towards penalties. Unlike accepted tokens, they do not move the random draws on. */
LLAMA_API enum llama_status llama_sampler_prime(struct llama_sampler *smpl, const llama_token *tokens,
                                                int32_t n_tokens);

/* The log-softmax of `logits`: of `token` into `logprob`, and of the best `n_best` into the `logit` of `best`, in
 * order. Returns how many of those there are, which leaves out impossible tokens. */
LLAMA_API int32_t llama_logprobs(const float *logits, int32_t n_vocab, llama_token token, float *logprob,
                                 llama_token_data *best, int32_t n_best);

struct llama_perf_sampler_data {
    double t_sample_ms;
    int32_t n_sample;
    uint64_t reserved[6];
};

/* A chain's counters, to read, print or zero. They fail for a lone stage. The time is 0 with no_perf. */
LLAMA_API struct llama_perf_sampler_data llama_perf_sampler(const struct llama_sampler *chain);
LLAMA_API void llama_perf_sampler_print(const struct llama_sampler *chain); /* To the log callback, or stderr. */
LLAMA_API void llama_perf_sampler_reset(struct llama_sampler *chain);

/* ---- Constraints -------------------------------------------------------------------------------------------- */

/* These stages go first in a chain. They set the logit of each token that may not come next to minus infinity, and
 * ignore prompts. Accepting a token that a grammar forbids fails, and leaves the stage as it was. */

/* Holds the output to the rule `grammar_root` of a GBNF grammar. An empty grammar allows everything. One that is
 * malformed is GRAMMAR, with its line and column. No stage of this section needs the vocabulary to outlive it. */
LLAMA_API struct llama_sampler *llama_sampler_init_grammar(const struct llama_vocab *vocab, const char *grammar_str,
                                                           const char *grammar_root);
/* Allows everything until a trigger token is accepted, or a pattern is found in the output. The grammar then reads from
 * that token, or from the first group of the pattern that holds any text, or else from the start of the match. */
LLAMA_API struct llama_sampler *llama_sampler_init_grammar_lazy_patterns(
    const struct llama_vocab *vocab, const char *grammar_str, const char *grammar_root, const char **trigger_patterns,
    size_t num_trigger_patterns, const llama_token *trigger_tokens, size_t num_trigger_tokens);
/* The same with plain words, from whose start the grammar reads. */
LLAMA_API struct llama_sampler *llama_sampler_init_grammar_lazy(const struct llama_vocab *vocab,
                                                                const char *grammar_str, const char *grammar_root,
                                                                const char **trigger_words, size_t num_trigger_words,
                                                                const llama_token *trigger_tokens,
                                                                size_t num_trigger_tokens);

/* A mask has (n_vocab + 31) / 32 words. Token t may come next if bit t % 32 of word t / 32 is set. */

/* A source of masks, such as another library's matcher. Only `fill` is required; one with a context needs `clone` to be
 * cloned. Those that return a string return NULL, or else why they failed, which is copied at once. */
struct llama_token_mask_i {
    const char *(*fill)(void *ctx, uint32_t *mask, size_t n_words); /* The mask comes zeroed. */
    const char *(*accept)(void *ctx, llama_token token);
    const char *(*reset)(void *ctx);
    void *(*clone)(void *ctx); /* NULL on failure. */
    void (*free)(void *ctx);
    void *reserved[3];
};

/* `iface` is copied. The stage owns `ctx`, unless this fails. */
LLAMA_API struct llama_sampler *llama_sampler_init_token_mask(int32_t n_vocab, const struct llama_token_mask_i *iface,
                                                              void *ctx);
/* Writes the mask that a stage of this section would now apply. */
LLAMA_API enum llama_status llama_sampler_get_token_mask(struct llama_sampler *smpl, uint32_t *mask, size_t n_words);

/* ---- Chat formats ------------------------------------------------------------------------------------------- */

typedef struct llama_chat_message {
    const char *role;
    const char *content;
} llama_chat_message;

/* Writes a conversation in a built-in format. `tmpl` is its name, or a Jinja template, which is recognized and not run;
 * NULL means "chatml". add_ass opens the assistant's turn. No BOS is written. Like snprintf it returns the full length,
 * but it writes up to `length` bytes, and a NUL only if there is room. An unknown template is UNSUPPORTED. */
LLAMA_API int32_t llama_chat_apply_template(const char *tmpl, const struct llama_chat_message *chat, size_t n_msg,
                                            bool add_ass, char *buf, int32_t length);
/* Writes up to `len` of the formats' names, and returns how many there are. */
LLAMA_API int32_t llama_chat_builtin_templates(const char **output, size_t len);

/* ---- GGUF files --------------------------------------------------------------------------------------------- */

/* The values are GGUF's own. An array has the type of its elements. */
enum llama_gguf_type {
    LLAMA_GGUF_TYPE_UINT8 = 0,
    LLAMA_GGUF_TYPE_INT8 = 1,
    LLAMA_GGUF_TYPE_UINT16 = 2,
    LLAMA_GGUF_TYPE_INT16 = 3,
    LLAMA_GGUF_TYPE_UINT32 = 4,
    LLAMA_GGUF_TYPE_INT32 = 5,
    LLAMA_GGUF_TYPE_FLOAT32 = 6,
    LLAMA_GGUF_TYPE_BOOL = 7,
    LLAMA_GGUF_TYPE_STRING = 8,
    LLAMA_GGUF_TYPE_UINT64 = 10,
    LLAMA_GGUF_TYPE_INT64 = 11,
    LLAMA_GGUF_TYPE_FLOAT64 = 12,
};

typedef struct llama_string {
    const char *data; /* It may hold NULs, and need not end with one. */
    size_t size;
} llama_string;

typedef struct llama_gguf_entry {
    const char *key;
    enum llama_gguf_type type;
    bool is_array;
    size_t count;     /* 1 unless it is an array. */
    const void *data; /* `count` numbers of that type, or as many llama_string. */
} llama_gguf_entry;

typedef struct llama_gguf_tensor {
    const char *name;
    enum llama_type type;
    int32_t n_dims;
    int64_t shape[4]; /* The row length first. Unused dimensions are 1. */
    size_t size;      /* In bytes. */
    const void *data; /* NULL unless the file was opened. */
} llama_gguf_tensor;

LLAMA_API struct llama_gguf *llama_gguf_open(const char *path); /* Maps a version 2 or 3 file, and checks it. */
LLAMA_API struct llama_gguf *llama_gguf_init(void);             /* An empty header, to fill in and write. */
/* It refuses one that a model or a layout has lent. A failure is not logged. */
LLAMA_API void llama_gguf_free(struct llama_gguf *gguf);
/* Like llama_gguf_open, but the first part of a split model comes with the tensors of all its parts. */
LLAMA_API struct llama_gguf *llama_gguf_open_model(const char *path);
/* Reads a header from a file's first bytes. Its tensors have no data. `name` is for messages. If the header goes on
 * beyond these bytes, *out is NULL and the call succeeds. Otherwise *out is yours, for llama_gguf_free. */
LLAMA_API enum llama_status llama_gguf_read_header(const void *start, size_t size, const char *name,
                                                   struct llama_gguf **out);

/* The format's version, and how many keys and tensors the file has. */
LLAMA_API int32_t llama_gguf_version(const struct llama_gguf *gguf);
LLAMA_API int64_t llama_gguf_n_entries(const struct llama_gguf *gguf);
LLAMA_API int64_t llama_gguf_n_tensors(const struct llama_gguf *gguf);
LLAMA_API int64_t llama_gguf_file_size(const struct llama_gguf *gguf); /* If it were written as one file. */
/* Entry or tensor i. The pointers in `out` hold until the header is changed or freed. */
LLAMA_API enum llama_status llama_gguf_get_entry(const struct llama_gguf *gguf, int64_t i, llama_gguf_entry *out);
LLAMA_API enum llama_status llama_gguf_get_tensor(const struct llama_gguf *gguf, int64_t i, llama_gguf_tensor *out);
/* Both change the header, and refuse one that is lent. An entry replaces any with its key. A tensor's `size` and `data`
 * are not read. */
LLAMA_API enum llama_status llama_gguf_set_entry(struct llama_gguf *gguf, const llama_gguf_entry *entry);
LLAMA_API enum llama_status llama_gguf_add_tensor(struct llama_gguf *gguf, const llama_gguf_tensor *tensor);

/* Begins a file with this header, which may then be freed. A file that it will replace passes on its permissions, and a
 * read-only one is refused. A link is itself replaced, not followed. */
LLAMA_API struct llama_gguf_writer *llama_gguf_writer_open(const struct llama_gguf *gguf, const char *path);
/* The tensors' next bytes, in order, without padding, and in pieces of any size. Too many are a failure. */
LLAMA_API enum llama_status llama_gguf_writer_write(struct llama_gguf_writer *writer, const void *data, size_t size);
/* Only now does the file appear under its path. It fails if bytes are missing. The writer is still to be freed. */
LLAMA_API enum llama_status llama_gguf_writer_finish(struct llama_gguf_writer *writer);
LLAMA_API void llama_gguf_writer_free(struct llama_gguf_writer *writer); /* An unfinished one leaves nothing behind. */
/* Finishes the writers of a split model's parts, given in order, so that old and new parts never load as one model.
 * If it fails, no new part is left, and an earlier set under these names may have lost parts, its first among them. */
LLAMA_API enum llama_status llama_gguf_writer_finish_parts(struct llama_gguf_writer **writers, size_t n_writers);

/* ---- Quantizing --------------------------------------------------------------------------------------------- */

/* A mix of weight types. The values are those of general.file_type. */
enum llama_ftype {
    LLAMA_FTYPE_ALL_F32 = 0,
    LLAMA_FTYPE_MOSTLY_F16 = 1,
    LLAMA_FTYPE_MOSTLY_Q4_0 = 2,
    LLAMA_FTYPE_MOSTLY_Q4_1 = 3,
    LLAMA_FTYPE_MOSTLY_Q8_0 = 7,
    LLAMA_FTYPE_MOSTLY_Q5_0 = 8,
    LLAMA_FTYPE_MOSTLY_Q5_1 = 9,
    LLAMA_FTYPE_MOSTLY_Q2_K = 10,
    LLAMA_FTYPE_MOSTLY_Q3_K_S = 11,
    LLAMA_FTYPE_MOSTLY_Q3_K_M = 12,
    LLAMA_FTYPE_MOSTLY_Q3_K_L = 13,
    LLAMA_FTYPE_MOSTLY_Q4_K_S = 14,
    LLAMA_FTYPE_MOSTLY_Q4_K_M = 15,
    LLAMA_FTYPE_MOSTLY_Q5_K_S = 16,
    LLAMA_FTYPE_MOSTLY_Q5_K_M = 17,
    LLAMA_FTYPE_MOSTLY_Q6_K = 18,
    LLAMA_FTYPE_MOSTLY_IQ2_XXS = 19,
    LLAMA_FTYPE_MOSTLY_IQ2_XS = 20,
    LLAMA_FTYPE_MOSTLY_Q2_K_S = 21,
    LLAMA_FTYPE_MOSTLY_IQ3_XS = 22,
    LLAMA_FTYPE_MOSTLY_IQ3_XXS = 23,
    LLAMA_FTYPE_MOSTLY_IQ1_S = 24,
    LLAMA_FTYPE_MOSTLY_IQ4_NL = 25,
    LLAMA_FTYPE_MOSTLY_IQ3_S = 26,
    LLAMA_FTYPE_MOSTLY_IQ3_M = 27,
    LLAMA_FTYPE_MOSTLY_IQ2_S = 28,
    LLAMA_FTYPE_MOSTLY_IQ2_M = 29,
    LLAMA_FTYPE_MOSTLY_IQ4_XS = 30,
    LLAMA_FTYPE_MOSTLY_IQ1_M = 31,
    LLAMA_FTYPE_MOSTLY_BF16 = 32,
    LLAMA_FTYPE_MOSTLY_TQ1_0 = 36,
    LLAMA_FTYPE_MOSTLY_TQ2_0 = 37,
    LLAMA_FTYPE_MOSTLY_MXFP4_MOE = 38,
    LLAMA_FTYPE_MOSTLY_NVFP4 = 39,
    LLAMA_FTYPE_MOSTLY_Q1_0 = 40,
    LLAMA_FTYPE_GUESSED = 1024, /* Not a mix: it stands for a file that names none. */
};

/* Such as "Q4_K_M". NULL, with no error, for an unknown id. */
LLAMA_API const char *llama_mix_name(enum llama_ftype ftype);
LLAMA_API bool llama_mix_needs_imatrix(enum llama_ftype ftype); /* A calibration text will do too. */

struct llama_model_imatrix_data {
    const char *name;  /* A tensor's. */
    const float *data; /* For each expert in turn, the mean square of the input that meets each column. */
    size_t size;       /* Experts times columns. */
};

struct llama_model_tensor_override {
    const char *pattern; /* A glob that may match anywhere in a name, unless ^ or $ ties it to an end. */
    enum llama_type type;
};

enum llama_model_kv_override_type {
    LLAMA_KV_OVERRIDE_TYPE_INT = 0,   /* Stored as UINT32 if it fits, or else as INT64. */
    LLAMA_KV_OVERRIDE_TYPE_FLOAT = 1, /* Stored as FLOAT32. */
    LLAMA_KV_OVERRIDE_TYPE_BOOL = 2,
    LLAMA_KV_OVERRIDE_TYPE_STR = 3,
};

struct llama_model_kv_override {
    enum llama_model_kv_override_type tag;
    char key[128];
    LLAMA_EXTENSION union {
        int64_t val_i64;
        double val_f64;
        bool val_bool;
        char val_str[128];
    };
};

/* Each list may be NULL, and otherwise ends with a NULL name or pattern, an empty key, or -1. */
typedef struct llama_model_quantize_params {
    int32_t nthread; /* 0 or less: the cores that the process may use. */
    enum llama_ftype ftype;
    enum llama_type output_tensor_type;   /* These two come before tt_overrides. A table that serves */
    enum llama_type token_embedding_type; /* as both takes the second if it is set. */
    bool allow_requantize;                /* Tensors that are quantized already may change their type. */
    bool quantize_output_tensor;          /* False leaves output.weight as it is. */
    bool only_copy;                       /* Leave every tensor as it is, whatever ftype says. */
    bool pure;                            /* Give every matrix the mix's main type. */
    bool keep_split;                      /* Write as many parts as the input has, with fname_out as their prefix. */
    bool dry_run;                         /* Write nothing, and report the size to the log callback, or stderr. */
    const struct llama_model_imatrix_data *imatrix;
    const struct llama_model_kv_override *kv_overrides;     /* Metadata to add or replace. */
    const struct llama_model_tensor_override *tt_overrides; /* The first that matches wins. Each must match. */
    const int32_t *prune_layers;                            /* Not supported: it must be empty. */
    llama_progress_callback progress_callback;
    void *progress_callback_user_data;
    /* Chunks of text, one after another, in place of an importance matrix. The model reads each from an empty
     * context, and its weights are rounded so that their errors cancel on such input. Tensors may change order. */
    const llama_token *calibration_tokens;
    int32_t n_calibration_chunks;
    int32_t calibration_chunk_size;
    /* In bytes. Unless it is 0, it replaces ftype: each tensor's effect is measured on two or more chunks, and those
     * that are given no type get the ones that lose least within this size. */
    uint64_t max_file_size;
    uint64_t reserved[20];
} llama_model_quantize_params;

/* Q5_1, the output matrix included, on every usable core. */
LLAMA_API struct llama_model_quantize_params llama_model_quantize_default_params(void);
/* Returns 0, or the llama_status of the failure. The input may be split. The output appears whole or not at all, and
 * may not be the input. */
LLAMA_API uint32_t llama_model_quantize(const char *fname_inp, const char *fname_out,
                                        const llama_model_quantize_params *params);
/* The header that llama_model_quantize would write as one file: yours, for llama_gguf_free. It needs no importance
 * matrix even for the types that do, and reads no weights unless max_file_size is set. */
LLAMA_API struct llama_gguf *llama_model_quantize_plan(const char *fname_inp,
                                                       const llama_model_quantize_params *params);

/* ---- Outlines: what a model would need, without its weights ------------------------------------------------- */

/* From a header with all of a model's tensors, or from settings as llama_layout_init_from_config takes them. They fail
 * if the model could not be loaded. The outline has a copy, so their argument may then be freed. */
LLAMA_API struct llama_outline *llama_outline_init(const struct llama_gguf *header);
LLAMA_API struct llama_outline *llama_outline_init_from_config(const struct llama_gguf *config);
LLAMA_API void llama_outline_free(struct llama_outline *outline); /* With its plan. */

typedef struct llama_outline_sizes {
    const char *architecture; /* It lasts as long as the outline. */
    int64_t n_params;
    int64_t n_active_params; /* Without the experts that a token does not choose. */
    int32_t n_vocab;
    int32_t n_ctx_train;
    int32_t n_layers;
    int32_t n_experts;
    uint64_t reserved[11];
} llama_outline_sizes;

/* The model's sizes, which depend on no mix and no plan. */
LLAMA_API enum llama_status llama_outline_get_sizes(const struct llama_outline *outline, llama_outline_sizes *out);

/* Gives the tensors the types that quantizing to a mix would, or with LLAMA_FTYPE_GUESSED those that they came with.
 * Returns the bytes of all the tensors. */
LLAMA_API int64_t llama_outline_set_mix(struct llama_outline *outline, enum llama_ftype ftype);
/* The same with one type for every matrix whose rows allow it, as pure quantizing would. */
LLAMA_API int64_t llama_outline_set_type(struct llama_outline *outline, enum llama_type type);

/* What one device would hold. */
typedef struct llama_plan_part {
    uint64_t weight_bytes;
    uint64_t table_bytes;    /* Of tables that are only looked up. They stay in the file, mapped by the host. */
    uint64_t borrowed_bytes; /* For a GPU's cache of experts, and its stream. */
    uint64_t context_bytes;  /* KV pages, states and checkpoints, when the context is full. */
    uint64_t scratch_bytes;
    int32_t n_layers;
    int32_t n_cached_experts; /* For each layer whose experts stay on the host. */
    int32_t n_segment;        /* The most tokens that weights are streamed for at once. 0: none are. */
    uint64_t reserved[9];
} llama_plan_part;

/* Places the model as loading it with the default parameters would, given GPUs of this kind, total_bytes and
 * free_bytes. They need not exist. `parts` has room for the host's, and then one for each GPU. */
LLAMA_API enum llama_status llama_outline_plan(struct llama_outline *outline,
                                               const struct llama_context_params *context,
                                               const struct llama_device *gpus, int32_t n_gpus, llama_plan_part *parts);

enum llama_work_kind {
    LLAMA_WORK_KIND_PRODUCTS = 0,
    LLAMA_WORK_KIND_EXPERTS = 1,
    LLAMA_WORK_KIND_ATTENTION = 2,
    LLAMA_WORK_KIND_SCANS = 3,
    LLAMA_WORK_KIND_REST = 4, /* What every op costs besides: its call, and the values that it reads and writes. */
};

/* All the ops of one kind on one device. */
typedef struct llama_work {
    int32_t part;
    enum llama_work_kind kind;
    enum llama_type type; /* Of the matrices, for products and experts. */
    bool hosted;          /* The matrices stay on the host, though a GPU runs their layer. */
    double calls;
    double bytes; /* Of weights, cached keys and values, and states. */
    double multiply_adds;
    double values;
    uint64_t reserved[2];
} llama_work;

/* What the latest plan makes of n_tokens that follow `depth` others, with only the last one's logits. It writes up to
 * `capacity` entries, and returns how many there are. It fails with no plan, and setting a mix or a type ends one. */
LLAMA_API int32_t llama_outline_count_work(const struct llama_outline *outline, int32_t n_tokens, int32_t depth,
                                           llama_work *work, int32_t capacity);

/* Loads the model on one device with noise for weights, and times one such micro-batch n_repeats times, after once
 * to warm up. `seconds` has room for n_repeats. An n_threads of 0 is a context's default. */
LLAMA_API enum llama_status llama_outline_time(struct llama_outline *outline, const char *device, int32_t n_threads,
                                               int32_t n_tokens, int32_t depth, double *seconds, int32_t n_repeats);

/* ---- Architectures, for converters -------------------------------------------------------------------------- */

/* The GGUF architecture that runs checkpoints with this `model_type` in their config.json. Any other is
 * UNSUPPORTED, and the error lists those that there are. */
LLAMA_API const char *llama_architecture_for(const char *model_type);

/* How a checkpoint's tensor becomes the GGUF one. */
enum llama_transform {
    LLAMA_TRANSFORM_NONE = 0,
    LLAMA_TRANSFORM_PAIR_ROTARY = 1,  /* In each group of `group_rows` rows, interleave the two halves. */
    LLAMA_TRANSFORM_FIRST_HALF = 2,   /* Keep the first half of each expert's rows. */
    LLAMA_TRANSFORM_SECOND_HALF = 3,  /* Keep the second half. */
    LLAMA_TRANSFORM_ROPE_FACTORS = 4, /* No source: computed from the RoPE scaling in config.json. */
    LLAMA_TRANSFORM_OTHER = 5,        /* Only `recipes` can say. */
};

enum llama_quant_class {
    LLAMA_QUANT_CLASS_EXACT = 0, /* Small and sensitive: always F32. */
    LLAMA_QUANT_CLASS_EMBEDDING = 1,
    LLAMA_QUANT_CLASS_OUTPUT = 2,
    LLAMA_QUANT_CLASS_ATTENTION = 3,
    LLAMA_QUANT_CLASS_FEED_FORWARD = 4,
};

typedef struct llama_layout_tensor {
    const char *name;   /* In the GGUF file. */
    const char *source; /* In the checkpoint. */
    int32_t n_dims;
    int64_t shape[4]; /* As in llama_gguf_tensor. */
    enum llama_transform transform;
    int32_t group_rows;
    enum llama_quant_class quant_class;
    bool optional;
    /* Every way to make it, as "stem; step; step | stem; step". The first whose tensor exists applies, and the fields
     * above describe the first of all. A tensor is called stem.weight or stem; for a bias, stem.bias or stem_bias. A
     * '*' in a stem counts through the experts. docs/families.md lists the steps. */
    const char *recipes;
    uint64_t reserved[6];
} llama_layout_tensor;

/* The type of projector that checkpoints of a model_type have. NULL, with no error, if none converts. */
LLAMA_API const char *llama_projector_type_for(const char *model_type);
/* Every tensor that a model with this metadata has or may have, in the order that it uses them. `metadata` may then be
 * freed. */
LLAMA_API struct llama_layout *llama_layout_init(const struct llama_gguf *metadata);
/* The same for a checkpoint. `config` holds the settings of its language model from config.json: nested keys joined
 * by dots, RoPE's under "rope.", numbers as INT64 or FLOAT64, and null as an empty array. With
 * "keep_draft_head" true, the layout also has the multi-token head of a family that can run one.
 * With "projection_width", the width of the language model, the layout is that of the projector. Then `config` holds
 * all of config.json, with lists of lists made flat, and the preprocessor's settings under "processor.". */
LLAMA_API struct llama_layout *llama_layout_init_from_config(const struct llama_gguf *config);
/* The model's metadata. A checkpoint's also has three keys for the converter alone: checkpoint.tied (its embedding is
 * its output matrix), checkpoint.renames (prefixes of tensor names, each followed by its replacement) and
 * checkpoint.ignored (globs). */
LLAMA_API const struct llama_gguf *llama_layout_get_metadata(const struct llama_layout *layout);
/* The count of its tensors, and tensor i, whose strings last as long as the layout. */
LLAMA_API int64_t llama_layout_n_tensors(const struct llama_layout *layout);
LLAMA_API enum llama_status llama_layout_get_tensor(const struct llama_layout *layout, int64_t i,
                                                    llama_layout_tensor *out);
LLAMA_API void llama_layout_free(struct llama_layout *layout); /* With the metadata that it has lent. */

#ifdef __cplusplus
}
#endif

#undef LLAMA_EXTENSION

#endif /* LLAMA_H */
