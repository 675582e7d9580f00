// The handles that a model lends out, which also stand alone.
#pragma once

#include <memory>
#include <mutex>

#include "base/object_mutex.h"
#include "capi/boundary.h"
#include "gguf/file.h"
#include "text/vocab.h"

namespace llama::grammar {
class TokenTrie;
}

struct llama_gguf : llama::capi::Handle<llama_gguf> {
    static constexpr char kind[] = "GGUF file";
    explicit llama_gguf(llama::gguf::File contents = {}) : file(std::move(contents)) {}

    llama::gguf::File file;
    bool lent = false; // by a model, which alone may free it
};

struct llama_vocab : llama::capi::Handle<llama_vocab> {
    static constexpr char kind[] = "vocabulary";
    explicit llama_vocab(const llama::gguf::Metadata& metadata) : vocab(metadata) {}

    const llama::Vocab vocab;
    mutable llama::ObjectMutex trie_mutex;
    mutable std::shared_ptr<const llama::grammar::TokenTrie> trie; // built for the first grammar
};
