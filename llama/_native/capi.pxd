# The declarations of include/llama.h, which documents them.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint32_t, uint64_t


cdef extern from "llama.h" nogil:
    ctypedef bint bool

    const int LLAMA_ABI_VERSION
    const uint32_t LLAMA_DEFAULT_SEED
    const int32_t LLAMA_TOKEN_NULL

    struct llama_model
    struct llama_vocab
    struct llama_context
    struct llama_sampler
    struct llama_gguf
    struct llama_gguf_writer
    struct llama_layout
    struct llama_outline
    struct llama_adapter_lora
    struct llama_memory_i
    ctypedef llama_memory_i *llama_memory_t
    ctypedef int32_t llama_token
    ctypedef int32_t llama_pos
    ctypedef int32_t llama_seq_id

    # Errors, logging and the library

    enum llama_status:
        LLAMA_STATUS_OK
        LLAMA_STATUS_INVALID_ARGUMENT
        LLAMA_STATUS_NOT_FOUND
        LLAMA_STATUS_IO
        LLAMA_STATUS_BAD_FORMAT
        LLAMA_STATUS_UNSUPPORTED
        LLAMA_STATUS_CONTEXT_FULL
        LLAMA_STATUS_OUT_OF_MEMORY
        LLAMA_STATUS_BACKEND
        LLAMA_STATUS_ABORTED
        LLAMA_STATUS_INTERNAL
        LLAMA_STATUS_GRAMMAR
        LLAMA_STATUS_DEVICE_MEMORY

    const char *llama_last_error()
    llama_status llama_last_status()
    void llama_clear_error()

    enum llama_log_level:
        LLAMA_LOG_LEVEL_NONE
        LLAMA_LOG_LEVEL_DEBUG
        LLAMA_LOG_LEVEL_INFO
        LLAMA_LOG_LEVEL_WARN
        LLAMA_LOG_LEVEL_ERROR
        LLAMA_LOG_LEVEL_CONT

    ctypedef void (*llama_log_callback)(llama_log_level level, const char *text, void *user_data) noexcept
    void llama_log_set(llama_log_callback log_callback, void *user_data)
    void llama_log_get(llama_log_callback *log_callback, void **user_data)
    void llama_backend_init()
    void llama_backend_free()
    const char *llama_version()
    const char *llama_print_system_info()
    int64_t llama_time_us()
    size_t llama_max_parallel_sequences()
    bool llama_supports_mmap()

    # Devices

    enum llama_device_kind:
        LLAMA_DEVICE_KIND_CPU
        LLAMA_DEVICE_KIND_DISCRETE
        LLAMA_DEVICE_KIND_INTEGRATED
        LLAMA_DEVICE_KIND_SOFTWARE

    struct llama_device:
        const char *name
        const char *description
        const char *tier
        uint64_t total_bytes
        uint64_t free_bytes
        llama_device_kind kind
        int32_t n_cores
        bool is_default

    bool llama_supports_gpu_offload()
    size_t llama_max_devices()
    int32_t llama_device_count()
    llama_status llama_device_get(int32_t i, llama_device *device)
    const char *llama_backend_name(int32_t i)
    const char *llama_backend_remark(int32_t i)

    # Weight types

    enum llama_type:
        LLAMA_TYPE_F32
        LLAMA_TYPE_F16
        LLAMA_TYPE_Q4_0
        LLAMA_TYPE_Q4_1
        LLAMA_TYPE_Q5_0
        LLAMA_TYPE_Q5_1
        LLAMA_TYPE_Q8_0
        LLAMA_TYPE_Q2_K
        LLAMA_TYPE_Q3_K
        LLAMA_TYPE_Q4_K
        LLAMA_TYPE_Q5_K
        LLAMA_TYPE_Q6_K
        LLAMA_TYPE_IQ2_XXS
        LLAMA_TYPE_IQ2_XS
        LLAMA_TYPE_IQ3_XXS
        LLAMA_TYPE_IQ1_S
        LLAMA_TYPE_IQ4_NL
        LLAMA_TYPE_IQ3_S
        LLAMA_TYPE_IQ2_S
        LLAMA_TYPE_IQ4_XS
        LLAMA_TYPE_IQ1_M
        LLAMA_TYPE_BF16
        LLAMA_TYPE_TQ1_0
        LLAMA_TYPE_TQ2_0
        LLAMA_TYPE_MXFP4
        LLAMA_TYPE_NVFP4
        LLAMA_TYPE_Q1_0
        LLAMA_TYPE_DEFAULT
        LLAMA_TYPE_COUNT
        LLAMA_TYPE_MAX_ENUM

    const char *llama_type_name(llama_type type)
    int64_t llama_type_block_size(llama_type type)
    size_t llama_type_size(llama_type type)
    llama_status llama_type_decode(llama_type type, const void *src, float *dst, size_t count)
    llama_status llama_type_encode(llama_type type, const float *src, void *dst, size_t count)
    llama_status llama_type_encode_weighted(
        llama_type type, const float *src, const float *importance, void *dst, size_t count
    )

    # Models

    ctypedef bool (*llama_progress_callback)(float progress, void *user_data) noexcept

    enum llama_split_mode:
        LLAMA_SPLIT_MODE_NONE
        LLAMA_SPLIT_MODE_LAYER
        LLAMA_SPLIT_MODE_ROW
        LLAMA_SPLIT_MODE_TENSOR

    struct llama_context_params

    enum llama_expert_cache:
        pass

    struct llama_model_params:
        const char *device
        llama_progress_callback progress_callback
        void *progress_callback_user_data
        int32_t n_gpu_layers
        bool vocab_only
        bool use_mmap
        bool check_tensors
        bool use_extra_bufts
        llama_split_mode split_mode
        int32_t main_gpu
        const float *tensor_split
        uint64_t vram_budget
        const llama_context_params *room_for
        int32_t n_cpu_moe
        bool room_for_all_logits
        bool room_for_nextn
        llama_expert_cache expert_cache
        int32_t stream_from
        const char *mmproj
        bool mmproj_is_optional

    llama_model_params llama_model_default_params()
    llama_model *llama_model_load_from_file(const char *path_model, llama_model_params params)
    llama_model *llama_model_load_from_splits(const char **paths, size_t n_paths, llama_model_params params)
    int32_t llama_split_path(char *split_path, size_t maxlen, const char *path_prefix, int32_t split_no,
                             int32_t split_count)
    int32_t llama_split_prefix(char *split_prefix, size_t maxlen, const char *split_path, int32_t split_no,
                               int32_t split_count)
    void llama_model_free(llama_model *model)
    const llama_vocab *llama_model_get_vocab(const llama_model *model)
    const llama_gguf *llama_model_get_gguf(const llama_model *model)
    const char *llama_model_placement(const llama_model *model)
    int32_t llama_model_n_gpu_layers(const llama_model *model)
    int32_t llama_model_n_ctx_train(const llama_model *model)
    int32_t llama_model_n_embd(const llama_model *model)
    int32_t llama_model_n_layer(const llama_model *model)
    int32_t llama_model_n_layer_nextn(const llama_model *model)
    int32_t llama_model_n_head(const llama_model *model)
    int32_t llama_model_n_head_kv(const llama_model *model)
    bool llama_model_is_recurrent(const llama_model *model)
    bool llama_model_is_hybrid(const llama_model *model)
    int32_t llama_model_n_swa(const llama_model *model)
    int32_t llama_model_n_embd_out(const llama_model *model)
    uint32_t llama_model_n_cls_out(const llama_model *model)
    const char *llama_model_cls_label(const llama_model *model, uint32_t i)
    uint64_t llama_model_size(const llama_model *model)
    uint64_t llama_model_n_params(const llama_model *model)
    bool llama_model_has_encoder(const llama_model *model)
    bool llama_model_has_decoder(const llama_model *model)
    llama_token llama_model_decoder_start_token(const llama_model *model)
    const char *llama_model_chat_template(const llama_model *model, const char *name)
    int32_t llama_model_meta_count(const llama_model *model)
    int32_t llama_model_meta_val_str(const llama_model *model, const char *key, char *buf, size_t buf_size)
    int32_t llama_model_meta_key_by_index(const llama_model *model, int32_t i, char *buf, size_t buf_size)
    int32_t llama_model_meta_val_str_by_index(const llama_model *model, int32_t i, char *buf, size_t buf_size)
    int32_t llama_model_desc(const llama_model *model, char *buf, size_t buf_size)

    # Vocabularies

    enum llama_vocab_kind "llama_vocab_type":
        LLAMA_VOCAB_TYPE_NONE
        LLAMA_VOCAB_TYPE_SPM
        LLAMA_VOCAB_TYPE_BPE
        LLAMA_VOCAB_TYPE_WPM
        LLAMA_VOCAB_TYPE_UGM
        LLAMA_VOCAB_TYPE_RWKV

    enum llama_token_attr:
        LLAMA_TOKEN_ATTR_UNDEFINED
        LLAMA_TOKEN_ATTR_UNKNOWN
        LLAMA_TOKEN_ATTR_UNUSED
        LLAMA_TOKEN_ATTR_NORMAL
        LLAMA_TOKEN_ATTR_CONTROL
        LLAMA_TOKEN_ATTR_USER_DEFINED
        LLAMA_TOKEN_ATTR_BYTE
        LLAMA_TOKEN_ATTR_NORMALIZED
        LLAMA_TOKEN_ATTR_LSTRIP
        LLAMA_TOKEN_ATTR_RSTRIP
        LLAMA_TOKEN_ATTR_SINGLE_WORD

    llama_vocab_kind llama_vocab_type(const llama_vocab *vocab)
    int32_t llama_vocab_n_tokens(const llama_vocab *vocab)
    const char *llama_vocab_get_text(const llama_vocab *vocab, llama_token token)
    float llama_vocab_get_score(const llama_vocab *vocab, llama_token token)
    llama_token_attr llama_vocab_get_attr(const llama_vocab *vocab, llama_token token)
    bool llama_vocab_is_eog(const llama_vocab *vocab, llama_token token)
    bool llama_vocab_is_control(const llama_vocab *vocab, llama_token token)
    bool llama_vocab_get_add_bos(const llama_vocab *vocab)
    bool llama_vocab_get_add_eos(const llama_vocab *vocab)
    bool llama_vocab_get_add_sep(const llama_vocab *vocab)
    llama_token llama_vocab_bos(const llama_vocab *vocab)
    llama_token llama_vocab_eos(const llama_vocab *vocab)
    llama_token llama_vocab_eot(const llama_vocab *vocab)
    llama_token llama_vocab_sep(const llama_vocab *vocab)
    llama_token llama_vocab_nl(const llama_vocab *vocab)
    llama_token llama_vocab_pad(const llama_vocab *vocab)
    llama_token llama_vocab_unk(const llama_vocab *vocab)
    llama_token llama_vocab_mask(const llama_vocab *vocab)
    llama_token llama_vocab_fim_pre(const llama_vocab *vocab)
    llama_token llama_vocab_fim_suf(const llama_vocab *vocab)
    llama_token llama_vocab_fim_mid(const llama_vocab *vocab)
    llama_token llama_vocab_fim_pad(const llama_vocab *vocab)
    llama_token llama_vocab_fim_rep(const llama_vocab *vocab)
    llama_token llama_vocab_fim_sep(const llama_vocab *vocab)
    int32_t llama_tokenize(const llama_vocab *vocab, const char *text, int32_t text_len, llama_token *tokens,
                           int32_t n_tokens_max, bool add_special, bool parse_special)

    ctypedef struct llama_text_span:
        int32_t begin
        int32_t end

    int32_t llama_tokenize_spans(const llama_vocab *vocab, const char *text, int32_t text_len,
                                 const llama_text_span *plain, int32_t n_plain, llama_token *tokens,
                                 int32_t n_tokens_max, bool add_special)
    int32_t llama_tokenize_pair(const llama_vocab *vocab, const char *first, int32_t first_len, const char *second,
                                int32_t second_len, llama_token *tokens, int32_t *types, int32_t n_tokens_max)
    int32_t llama_token_to_piece(const llama_vocab *vocab, llama_token token, char *buf, int32_t length,
                                 int32_t lstrip, bool special)
    int32_t llama_detokenize(const llama_vocab *vocab, const llama_token *tokens, int32_t n_tokens, char *text,
                             int32_t text_len_max, bool remove_special, bool unparse_special)

    # Contexts

    ctypedef bool (*llama_abort_callback)(void *data) noexcept

    enum llama_flash_attn_type:
        LLAMA_FLASH_ATTN_TYPE_AUTO
        LLAMA_FLASH_ATTN_TYPE_DISABLED
        LLAMA_FLASH_ATTN_TYPE_ENABLED

    enum llama_rope_scaling_type:
        LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED
        LLAMA_ROPE_SCALING_TYPE_NONE
        LLAMA_ROPE_SCALING_TYPE_LINEAR
        LLAMA_ROPE_SCALING_TYPE_YARN

    # A function has the same name, so C needs the tag spelled out.
    ctypedef enum llama_pooling "enum llama_pooling_type":
        LLAMA_POOLING_TYPE_UNSPECIFIED
        LLAMA_POOLING_TYPE_NONE
        LLAMA_POOLING_TYPE_MEAN
        LLAMA_POOLING_TYPE_CLS
        LLAMA_POOLING_TYPE_LAST
        LLAMA_POOLING_TYPE_RANK

    struct llama_context_params:
        uint32_t n_ctx
        uint32_t n_batch
        uint32_t n_ubatch
        uint32_t n_seq_max
        int32_t n_threads
        int32_t n_threads_batch
        llama_flash_attn_type flash_attn_type
        float rope_freq_base
        float rope_freq_scale
        llama_type type_k
        llama_type type_v
        bool no_perf
        bool kv_unified
        llama_abort_callback abort_callback
        void *abort_callback_data
        bool swa_full
        llama_rope_scaling_type rope_scaling_type
        llama_pooling pooling_type
        float yarn_ext_factor
        float yarn_attn_factor
        float yarn_beta_fast
        float yarn_beta_slow
        uint32_t yarn_orig_ctx
        bool embeddings
        uint32_t n_checkpoints

    llama_context_params llama_context_default_params()
    llama_context *llama_init_from_model(llama_model *model, llama_context_params params)
    void llama_free(llama_context *ctx)
    const llama_model *llama_get_model(const llama_context *ctx)
    llama_pooling llama_pooling_type(const llama_context *ctx)
    float *llama_get_embeddings(llama_context *ctx)
    float *llama_get_embeddings_seq(llama_context *ctx, llama_seq_id seq_id)
    uint32_t llama_n_ctx(const llama_context *ctx)
    uint32_t llama_n_ctx_seq(const llama_context *ctx)
    uint32_t llama_n_batch(const llama_context *ctx)
    uint32_t llama_n_ubatch(const llama_context *ctx)
    uint32_t llama_n_segment(const llama_context *ctx)
    uint32_t llama_n_seq_max(const llama_context *ctx)
    int32_t llama_n_threads(llama_context *ctx)
    int32_t llama_n_threads_batch(llama_context *ctx)
    void llama_set_n_threads(llama_context *ctx, int32_t n_threads, int32_t n_threads_batch)
    void llama_set_abort_callback(llama_context *ctx, llama_abort_callback abort_callback, void *abort_callback_data)

    ctypedef struct llama_batch:
        int32_t n_tokens
        llama_token *token
        float *embd
        llama_pos *pos
        int32_t *n_seq_id
        llama_seq_id **seq_id
        int8_t *logits

    llama_batch llama_batch_get_one(llama_token *tokens, int32_t n_tokens)
    llama_batch llama_batch_init(int32_t n_tokens, int32_t embd, int32_t n_seq_max)
    void llama_batch_free(llama_batch batch)
    int32_t llama_encode(llama_context *ctx, llama_batch batch)

    enum llama_modality:
        LLAMA_MODALITY_IMAGE
        LLAMA_MODALITY_AUDIO

    struct llama_media:
        pass

    ctypedef struct llama_media_place:
        const llama_media *media
        llama_seq_id seq_id
        llama_pos pos

    const char *llama_model_media_marker(const llama_model *model, llama_modality modality)
    const char *llama_model_media_padding(const llama_model *model, llama_modality modality)
    llama_media *llama_media_init_from_image(const llama_model *model, const unsigned char *rgb, int32_t width,
                                             int32_t height, int32_t max_tokens)
    llama_media *llama_media_init_from_audio(const llama_model *model, const float *samples, size_t n_samples,
                                             int32_t sample_rate)
    void llama_media_free(llama_media *media)
    const llama_token *llama_media_tokens(const llama_media *media)
    int32_t llama_media_n_tokens(const llama_media *media)
    int32_t llama_media_n_encoded(const llama_media *media)
    size_t llama_media_n_bytes(const llama_media *media)
    int32_t llama_media_next_cut(const llama_media *media, int32_t n_tokens)
    int32_t llama_decode_media(llama_context *ctx, llama_batch batch, const llama_media_place *places, size_t n_places)

    int32_t llama_decode(llama_context *ctx, llama_batch batch)
    void llama_synchronize(llama_context *ctx)
    llama_status llama_set_nextn(llama_context *ctx, bint follow)
    float *llama_nextn_predict(llama_context *ctx, llama_seq_id seq_id, llama_pos pos, llama_token token)
    float *llama_get_logits(llama_context *ctx)
    float *llama_get_logits_ith(llama_context *ctx, int32_t i)

    ctypedef struct llama_input_statistics:
        const char *name
        int64_t n_columns
        int64_t n_experts
        const double *sums_of_squares
        const int64_t *counts

    llama_status llama_set_input_statistics(llama_context *ctx, bint collect)
    int64_t llama_n_input_statistics(const llama_context *ctx)
    llama_status llama_get_input_statistics(const llama_context *ctx, int64_t i, llama_input_statistics *out)

    ctypedef struct llama_routes:
        int32_t n_layers
        int32_t n_experts
        int32_t n_used
        int64_t n_tokens
        int64_t n_steps
        const int32_t *step_sizes
        const llama_token *tokens
        const int16_t *experts
        const int16_t *early
        const int64_t *expert_bytes
        int64_t other_bytes

    enum llama_expert_policy:
        pass

    ctypedef struct llama_replay_params:
        llama_expert_policy policy
        int32_t n_slots
        bint shared
        int32_t budget
        int32_t prompt_budget
        float memory
        float margin

    ctypedef struct llama_replay_counts:
        pass

    llama_status llama_set_route_recording(llama_context *ctx, bint on, bint early)
    llama_status llama_get_routes(const llama_context *ctx, llama_routes *out)
    llama_replay_params llama_replay_default_params()
    llama_status llama_replay_routes(
        const llama_routes *routes, const void *is_prompt, llama_replay_params params, llama_replay_counts *out
    )

    ctypedef struct llama_op_profile:
        const char *name
        int64_t calls
        double seconds
        double bytes
        double multiply_adds
        bint integer

    ctypedef struct llama_limits:
        double bytes
        double integer_multiply_adds
        double float_multiply_adds

    llama_status llama_set_profiling(llama_context *ctx, bint on)
    int32_t llama_n_op_profiles(const llama_context *ctx)
    llama_status llama_get_op_profile(const llama_context *ctx, int32_t i, llama_op_profile *out)
    llama_status llama_measure_limits(llama_context *ctx, llama_limits *out)

    ctypedef struct llama_device_probe:
        double read_rate
        double pinned_upload_rate
        double pageable_upload_rate
        double launch_seconds
        double expert_bytes
        double expert_seconds

    llama_status llama_probe_device(llama_context *ctx, const char *device, llama_device_probe *out)

    struct llama_perf_context_data:
        double t_start_ms
        double t_load_ms
        double t_p_eval_ms
        double t_eval_ms
        int32_t n_p_eval
        int32_t n_eval
        int32_t n_reused
        uint64_t n_expert_hits
        uint64_t n_expert_misses
        uint64_t promoted_bytes
        uint64_t streamed_bytes
        uint64_t fetched_bytes

    llama_perf_context_data llama_perf_context(const llama_context *ctx)
    void llama_perf_context_print(const llama_context *ctx)
    void llama_perf_context_reset(llama_context *ctx)

    # A context's memory

    llama_memory_t llama_get_memory(const llama_context *ctx)
    void llama_memory_clear(llama_memory_t mem, bool data)
    bool llama_memory_seq_rm(llama_memory_t mem, llama_seq_id seq_id, llama_pos p0, llama_pos p1)
    void llama_memory_seq_cp(llama_memory_t mem, llama_seq_id seq_id_src, llama_seq_id seq_id_dst, llama_pos p0,
                             llama_pos p1)
    void llama_memory_seq_keep(llama_memory_t mem, llama_seq_id seq_id)
    llama_pos llama_memory_seq_pos_min(llama_memory_t mem, llama_seq_id seq_id)
    llama_pos llama_memory_seq_pos_max(llama_memory_t mem, llama_seq_id seq_id)
    bool llama_memory_can_shift(llama_memory_t mem)
    void llama_memory_seq_add(llama_memory_t mem, llama_seq_id seq_id, llama_pos p0, llama_pos p1, llama_pos delta)
    llama_status llama_memory_seq_checkpoint(llama_memory_t mem, llama_seq_id seq_id)
    llama_pos llama_memory_seq_rewind(llama_memory_t mem, llama_seq_id seq_id, llama_pos p)
    llama_pos llama_memory_seq_reach(llama_memory_t mem, llama_seq_id seq_id, llama_pos p)
    llama_status llama_memory_seq_begin_draft(llama_memory_t mem, llama_seq_id seq_id)
    int32_t llama_memory_n_tokens(llama_memory_t mem, const llama_seq_id *seq_ids, size_t n_seq_ids)

    # Saved states

    bool llama_state_save_file(llama_context *ctx, const char *path, const llama_token *tokens, size_t n_tokens)
    bool llama_state_load_file(llama_context *ctx, const char *path, llama_token *tokens, size_t capacity,
                               size_t *n_tokens)
    size_t llama_state_seq_save_file(llama_context *ctx, const char *path, llama_seq_id seq_id,
                                     const llama_token *tokens, size_t n_tokens)
    size_t llama_state_seq_load_file(llama_context *ctx, const char *path, llama_seq_id seq_id, llama_token *tokens,
                                     size_t capacity, size_t *n_tokens)

    # LoRA adapters

    llama_adapter_lora *llama_adapter_lora_init(llama_model *model, const char *path_lora)
    void llama_adapter_lora_free(llama_adapter_lora *adapter)
    int32_t llama_set_adapters_lora(llama_context *ctx, llama_adapter_lora **adapters, size_t n_adapters, float *scales)

    # Samplers

    ctypedef struct llama_token_data:
        llama_token id
        float logit
        float p

    ctypedef struct llama_token_data_array:
        llama_token_data *data
        size_t size
        int64_t selected
        bool sorted

    ctypedef struct llama_logit_bias:
        llama_token token
        float bias

    ctypedef void *llama_sampler_context_t

    struct llama_sampler_i:
        const char *(*name)(const llama_sampler *smpl) noexcept
        void (*accept)(llama_sampler *smpl, llama_token token) noexcept
        void (*apply)(llama_sampler *smpl, llama_token_data_array *cur_p) noexcept
        void (*reset)(llama_sampler *smpl) noexcept
        llama_sampler *(*clone)(const llama_sampler *smpl) noexcept
        void (*free)(llama_sampler *smpl) noexcept
        void (*prime)(llama_sampler *smpl, llama_token token) noexcept

    struct llama_sampler:
        llama_sampler_i *iface
        llama_sampler_context_t ctx

    ctypedef struct llama_sampler_chain_params:
        bool no_perf

    llama_sampler *llama_sampler_init(llama_sampler_i *iface, llama_sampler_context_t ctx)
    const char *llama_sampler_name(const llama_sampler *smpl)
    void llama_sampler_accept(llama_sampler *smpl, llama_token token)
    void llama_sampler_apply(llama_sampler *smpl, llama_token_data_array *cur_p)
    void llama_sampler_reset(llama_sampler *smpl)
    llama_sampler *llama_sampler_clone(const llama_sampler *smpl)
    void llama_sampler_free(llama_sampler *smpl)
    llama_sampler_chain_params llama_sampler_chain_default_params()
    llama_sampler *llama_sampler_chain_init(llama_sampler_chain_params params)
    void llama_sampler_chain_add(llama_sampler *chain, llama_sampler *smpl)
    llama_sampler *llama_sampler_chain_get(llama_sampler *chain, int32_t i)
    int llama_sampler_chain_n(const llama_sampler *chain)
    llama_sampler *llama_sampler_chain_remove(llama_sampler *chain, int32_t i)
    llama_sampler *llama_sampler_init_greedy()
    llama_sampler *llama_sampler_init_dist(uint32_t seed)
    llama_sampler *llama_sampler_init_top_k(int32_t k)
    llama_sampler *llama_sampler_init_top_p(float p, size_t min_keep)
    llama_sampler *llama_sampler_init_min_p(float p, size_t min_keep)
    llama_sampler *llama_sampler_init_temp(float t)
    llama_sampler *llama_sampler_init_penalties(int32_t penalty_last_n, float penalty_repeat, float penalty_freq,
                                                float penalty_present)
    llama_sampler *llama_sampler_init_mirostat(int32_t n_vocab, uint32_t seed, float tau, float eta, int32_t m)
    llama_sampler *llama_sampler_init_mirostat_v2(uint32_t seed, float tau, float eta)
    llama_sampler *llama_sampler_init_adaptive_p(float target, float decay, uint32_t seed)
    llama_sampler *llama_sampler_init_typical(float p, size_t min_keep)
    llama_sampler *llama_sampler_init_top_n_sigma(float n)
    llama_sampler *llama_sampler_init_temp_ext(float t, float delta, float exponent)
    llama_sampler *llama_sampler_init_xtc(float p, float t, size_t min_keep, uint32_t seed)
    llama_sampler *llama_sampler_init_logit_bias(int32_t n_vocab, int32_t n_logit_bias,
                                                 const llama_logit_bias *logit_bias)
    llama_sampler *llama_sampler_init_dry(const llama_vocab *vocab, int32_t n_ctx_train, float dry_multiplier,
                                          float dry_base, int32_t dry_allowed_length, int32_t dry_penalty_last_n,
                                          const char **seq_breakers, size_t num_breakers)
    llama_sampler *llama_sampler_init_infill(const llama_vocab *vocab)
    uint32_t llama_sampler_get_seed(const llama_sampler *smpl)
    llama_status llama_sampler_set_choice(llama_sampler *smpl, uint32_t choice)
    int32_t llama_logprobs(const float *logits, int32_t n_vocab, llama_token token, float *logprob,
                           llama_token_data *best, int32_t n_best)
    llama_token llama_sampler_sample(llama_sampler *smpl, llama_context *ctx, int32_t idx)
    llama_token llama_sampler_sample_logits(llama_sampler *smpl, const float *logits, int32_t n_vocab)
    llama_status llama_sampler_prime(llama_sampler *smpl, const llama_token *tokens, int32_t n_tokens)

    struct llama_perf_sampler_data:
        double t_sample_ms
        int32_t n_sample

    llama_perf_sampler_data llama_perf_sampler(const llama_sampler *chain)
    void llama_perf_sampler_print(const llama_sampler *chain)
    void llama_perf_sampler_reset(llama_sampler *chain)

    # Constraints

    struct llama_token_mask_i:
        const char *(*fill)(void *ctx, uint32_t *mask, size_t n_words) noexcept
        const char *(*accept)(void *ctx, llama_token token) noexcept
        const char *(*reset)(void *ctx) noexcept
        void *(*clone)(void *ctx) noexcept
        void (*free)(void *ctx) noexcept

    llama_sampler *llama_sampler_init_grammar(const llama_vocab *vocab, const char *grammar_str,
                                              const char *grammar_root)
    llama_sampler *llama_sampler_init_token_mask(int32_t n_vocab, const llama_token_mask_i *iface, void *ctx)
    llama_status llama_sampler_get_token_mask(llama_sampler *smpl, uint32_t *mask, size_t n_words)

    # GGUF files

    enum llama_gguf_type:
        LLAMA_GGUF_TYPE_UINT8
        LLAMA_GGUF_TYPE_INT8
        LLAMA_GGUF_TYPE_UINT16
        LLAMA_GGUF_TYPE_INT16
        LLAMA_GGUF_TYPE_UINT32
        LLAMA_GGUF_TYPE_INT32
        LLAMA_GGUF_TYPE_FLOAT32
        LLAMA_GGUF_TYPE_BOOL
        LLAMA_GGUF_TYPE_STRING
        LLAMA_GGUF_TYPE_UINT64
        LLAMA_GGUF_TYPE_INT64
        LLAMA_GGUF_TYPE_FLOAT64

    ctypedef struct llama_string:
        const char *data
        size_t size

    ctypedef struct llama_gguf_entry:
        const char *key
        llama_gguf_type type
        bool is_array
        size_t count
        const void *data

    ctypedef struct llama_gguf_tensor:
        const char *name
        llama_type type
        int32_t n_dims
        int64_t shape[4]
        size_t size
        const void *data

    llama_gguf *llama_gguf_open(const char *path)
    llama_gguf *llama_gguf_open_model(const char *path)
    llama_gguf *llama_gguf_init()
    void llama_gguf_free(llama_gguf *gguf)
    int32_t llama_gguf_version(const llama_gguf *gguf)
    int64_t llama_gguf_n_entries(const llama_gguf *gguf)
    int64_t llama_gguf_n_tensors(const llama_gguf *gguf)
    int64_t llama_gguf_file_size(const llama_gguf *gguf)
    llama_status llama_gguf_get_entry(const llama_gguf *gguf, int64_t i, llama_gguf_entry *out)
    llama_status llama_gguf_get_tensor(const llama_gguf *gguf, int64_t i, llama_gguf_tensor *out)
    llama_status llama_gguf_set_entry(llama_gguf *gguf, const llama_gguf_entry *entry)
    llama_status llama_gguf_add_tensor(llama_gguf *gguf, const llama_gguf_tensor *tensor)
    llama_gguf_writer *llama_gguf_writer_open(const llama_gguf *gguf, const char *path)
    llama_status llama_gguf_writer_write(llama_gguf_writer *writer, const void *data, size_t size)
    llama_status llama_gguf_writer_finish(llama_gguf_writer *writer)
    void llama_gguf_writer_free(llama_gguf_writer *writer)
    llama_status llama_gguf_writer_finish_parts(llama_gguf_writer **writers, size_t n_writers)

    # Quantizing

    enum llama_ftype:
        LLAMA_FTYPE_GUESSED

    const char *llama_mix_name(llama_ftype ftype)
    bool llama_mix_needs_imatrix(llama_ftype ftype)

    struct llama_model_imatrix_data:
        const char *name
        const float *data
        size_t size

    struct llama_model_tensor_override:
        const char *pattern
        llama_type type

    enum llama_model_kv_override_type:
        LLAMA_KV_OVERRIDE_TYPE_INT
        LLAMA_KV_OVERRIDE_TYPE_FLOAT
        LLAMA_KV_OVERRIDE_TYPE_BOOL
        LLAMA_KV_OVERRIDE_TYPE_STR

    struct llama_model_kv_override:
        llama_model_kv_override_type tag
        char key[128]
        int64_t val_i64
        double val_f64
        bool val_bool
        char val_str[128]

    ctypedef struct llama_model_quantize_params:
        int32_t nthread
        llama_ftype ftype
        llama_type output_tensor_type
        llama_type token_embedding_type
        bool allow_requantize
        bool quantize_output_tensor
        bool only_copy
        bool pure
        bool keep_split
        bool dry_run
        const llama_model_imatrix_data *imatrix
        const llama_model_kv_override *kv_overrides
        const llama_model_tensor_override *tt_overrides
        const int32_t *prune_layers
        llama_progress_callback progress_callback
        void *progress_callback_user_data
        const llama_token *calibration_tokens
        int32_t n_calibration_chunks
        int32_t calibration_chunk_size
        uint64_t max_file_size

    llama_model_quantize_params llama_model_quantize_default_params()
    uint32_t llama_model_quantize(const char *fname_inp, const char *fname_out,
                                  const llama_model_quantize_params *params)
    llama_gguf *llama_model_quantize_plan(const char *fname_inp, const llama_model_quantize_params *params)

    # Outlines

    llama_status llama_gguf_read_header(const void *start, size_t size, const char *name, llama_gguf **out)
    llama_outline *llama_outline_init(const llama_gguf *header)
    llama_outline *llama_outline_init_from_config(const llama_gguf *config)
    void llama_outline_free(llama_outline *outline)

    ctypedef struct llama_outline_sizes:
        const char *architecture
        int64_t n_params
        int64_t n_active_params
        int32_t n_vocab
        int32_t n_ctx_train
        int32_t n_layers
        int32_t n_experts

    ctypedef struct llama_plan_part:
        uint64_t weight_bytes
        uint64_t table_bytes
        uint64_t borrowed_bytes
        uint64_t context_bytes
        uint64_t scratch_bytes
        int32_t n_layers
        int32_t n_cached_experts
        int32_t n_segment

    enum llama_work_kind:
        LLAMA_WORK_KIND_PRODUCTS
        LLAMA_WORK_KIND_EXPERTS
        LLAMA_WORK_KIND_ATTENTION
        LLAMA_WORK_KIND_SCANS
        LLAMA_WORK_KIND_REST

    ctypedef struct llama_work:
        int32_t part
        llama_work_kind kind
        llama_type type
        bool hosted
        double calls
        double bytes
        double multiply_adds
        double values

    llama_status llama_outline_get_sizes(const llama_outline *outline, llama_outline_sizes *out)
    int64_t llama_outline_set_mix(llama_outline *outline, llama_ftype ftype)
    int64_t llama_outline_set_type(llama_outline *outline, llama_type type)
    llama_status llama_outline_plan(llama_outline *outline, const llama_context_params *context,
                                    const llama_device *gpus, int32_t n_gpus, llama_plan_part *parts)
    int32_t llama_outline_count_work(const llama_outline *outline, int32_t n_tokens, int32_t depth, llama_work *work,
                                     int32_t capacity)
    llama_status llama_outline_time(llama_outline *outline, const char *device, int32_t n_threads, int32_t n_tokens,
                                    int32_t depth, double *seconds, int32_t n_repeats)

    # Architectures, for converters

    const char *llama_architecture_for(const char *model_type)
    const char *llama_projector_type_for(const char *model_type)

    enum llama_quant_class:
        LLAMA_QUANT_CLASS_EXACT
        LLAMA_QUANT_CLASS_EMBEDDING
        LLAMA_QUANT_CLASS_OUTPUT
        LLAMA_QUANT_CLASS_ATTENTION
        LLAMA_QUANT_CLASS_FEED_FORWARD

    ctypedef struct llama_layout_tensor:
        const char *name
        int32_t n_dims
        int64_t shape[4]
        llama_quant_class quant_class
        bool optional
        const char *recipes

    llama_layout *llama_layout_init(const llama_gguf *metadata)
    llama_layout *llama_layout_init_from_config(const llama_gguf *config)
    const llama_gguf *llama_layout_get_metadata(const llama_layout *layout)
    int64_t llama_layout_n_tensors(const llama_layout *layout)
    llama_status llama_layout_get_tensor(const llama_layout *layout, int64_t i, llama_layout_tensor *out)
    void llama_layout_free(llama_layout *layout)
