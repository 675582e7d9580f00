/* Answers a question about a picture, which is a binary PPM file with no comments.
 *
 *   cc describe.c $(llama config --cflags --libs) -o describe
 *   ./describe model.gguf mmproj-model.gguf photo.ppm "What is this?"
 */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 4096, MAX_TOKENS = 4096, MAX_REPLY = 64 };

static void require(bool condition, const char* cause) {
    if (condition) return;
    fprintf(stderr, "error: %s\n", cause ? cause : llama_last_error());
    exit(1);
}

static struct llama_media* read_image(const struct llama_model* model, const char* path) {
    FILE* file = fopen(path, "rb");
    int width, height;
    require(file && fscanf(file, "P6 %4d %4d 255%*c", &width, &height) == 2 && width > 0 && height > 0,
            "the picture is not a PPM file");
    const size_t size = (size_t)3 * width * height;
    uint8_t* rgb = malloc(size);
    require(rgb && fread(rgb, 1, size, file) == size, "the picture is cut short");
    struct llama_media* image = llama_media_init_from_image(model, rgb, width, height, /* no limit on tokens */ 0);
    require(image, NULL);
    free(rgb);
    fclose(file);
    return image;
}

int main(int argc, char** argv) {
    require(argc == 5, "give a model, its projector, a picture and a question");
    struct llama_model_params params = llama_model_default_params();
    params.mmproj = argv[2];
    struct llama_model* model = llama_model_load_from_file(argv[1], params);
    require(model, NULL);
    const struct llama_vocab* vocab = llama_model_get_vocab(model);
    struct llama_media* image = read_image(model, argv[3]);

    /* The prompt has a marker where the image goes. */
    const char* marker = llama_model_media_marker(model, LLAMA_MODALITY_IMAGE);
    const char* padding = llama_model_media_padding(model, LLAMA_MODALITY_IMAGE);
    static char content[MAX_TEXT], prompt[MAX_TEXT];
    snprintf(content, MAX_TEXT, "%s%s%s%s", padding, marker, padding, argv[4]);
    const llama_chat_message message = {"user", content};
    const int32_t length =
        llama_chat_apply_template(llama_model_chat_template(model, NULL), &message, 1, true, prompt, MAX_TEXT);
    require(length >= 0, NULL);
    require(length < MAX_TEXT - 1, "the question is too long");
    const char *cut = strstr(prompt, marker), *rest = cut + strlen(marker);

    const int32_t n_image = llama_media_n_tokens(image);
    llama_token* tokens = malloc((2 * MAX_TOKENS + n_image) * sizeof *tokens);
    require(tokens, "out of memory");
    const int32_t n_before = llama_tokenize(vocab, prompt, (int32_t)(cut - prompt), tokens, MAX_TOKENS, true, true);
    require(n_before >= 0, "the question is too long");
    memcpy(tokens + n_before, llama_media_tokens(image), n_image * sizeof *tokens);
    const int32_t n_after =
        llama_tokenize(vocab, rest, (int32_t)strlen(rest), tokens + n_before + n_image, MAX_TOKENS, false, true);
    require(n_after >= 0, "the question is too long");
    const int32_t n_tokens = n_before + n_image + n_after;

    struct llama_context_params sizes = llama_context_default_params();
    sizes.n_ctx = n_tokens + MAX_REPLY;
    struct llama_context* ctx = llama_init_from_model(model, sizes);
    require(ctx, NULL);
    const llama_media_place place = {.media = image, .seq_id = 0, .pos = n_before};
    require(llama_decode_media(ctx, llama_batch_get_one(tokens, n_tokens), &place, 1) == 0, NULL);

    struct llama_sampler* sampler = llama_sampler_init_greedy();
    for (int i = 0; i < MAX_REPLY; ++i) {
        llama_token token = llama_sampler_sample(sampler, ctx, -1);
        if (llama_vocab_is_eog(vocab, token)) break;
        char piece[256];
        const int32_t size = llama_token_to_piece(vocab, token, piece, sizeof piece, 0, false);
        require(size >= 0 && llama_decode(ctx, llama_batch_get_one(&token, 1)) == 0, NULL);
        fwrite(piece, 1, size, stdout);
    }
    putchar('\n');

    free(tokens);
    llama_sampler_free(sampler);
    llama_free(ctx);
    llama_media_free(image);
    llama_model_free(model);
    return 0;
}
