/* For the tests that use only the C API: a one-layer Llama with random weights, whose tokens are bytes. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include <llama.h>

#define CHECK(condition)                                                                                               \
    if (!(condition)) exit(printf("FAILED line %d: %s (%s)\n", __LINE__, #condition, llama_last_error()) > 0)

enum { n_special = 3, n_vocab = n_special + 256 };

#ifdef __cplusplus
extern "C"
#endif
    bool write_model(const char* path);
