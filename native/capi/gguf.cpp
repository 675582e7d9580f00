#include <algorithm>

#include "capi/boundary.h"
#include "capi/file_handles.h"
#include "gguf/format.h"
#include "gguf/split.h"
#include "gguf/writer.h"

using namespace llama;
using namespace llama::capi;

struct llama_gguf_writer : Handle<llama_gguf_writer> {
    static constexpr char kind[] = "GGUF writer";
    llama_gguf_writer(const gguf::File& header, const char* path) : writer(header, path) {}

    gguf::Writer writer;
};

namespace {

static_assert(sizeof(gguf::StringView) == sizeof(llama_string) &&
              offsetof(gguf::StringView, size) == offsetof(llama_string, size));

gguf::File& owned(llama_gguf* handle) {
    if (live(handle).lent) fail(Status::invalid_argument, "a model's GGUF file cannot be changed or freed");
    return handle->file;
}

template <class Item>
const Item& item_at(std::span<const Item> items, int64_t i, const char* what) {
    if (i < 0 || i >= std::ssize(items)) {
        fail(Status::invalid_argument, "there is no ", what, " ", i, ": the file has ", items.size());
    }
    return items[static_cast<size_t>(i)];
}

gguf::Entry copy_entry(const llama_gguf_entry& from) {
    gguf::Entry entry{not_null(from.key, "the key"), gguf::ValueType{id_of(from.type)}, from.is_array, {}, {}};
    if (from.count > gguf::limits::array_length) {
        fail(Status::invalid_argument, "the key ", quote(entry.key), " has ", from.count, " values; the limit is ",
             gguf::limits::array_length);
    }
    if (from.count > 0) not_null(from.data, "the entry's data");
    if (entry.type == gguf::ValueType::string) {
        entry.strings.reserve(from.count);
        for (const llama_string& text : std::span(static_cast<const llama_string*>(from.data), from.count)) {
            entry.strings.emplace_back(text.size > 0 ? not_null(text.data, "a string's data") : "", text.size);
        }
    } else {
        const auto* bytes = static_cast<const std::byte*>(from.data);
        entry.numbers.assign(bytes, bytes + from.count * gguf::size_of(entry.type));
    }
    return entry;
}

} // namespace

llama_gguf* llama_gguf_open(const char* path) {
    return guard_pointer([&] { return new llama_gguf(gguf::File::read(not_null(path, "the path"))); });
}

llama_gguf* llama_gguf_open_model(const char* path) {
    return guard_pointer([&] { return new llama_gguf(gguf::read_model(not_null(path, "the path"))); });
}

llama_gguf* llama_gguf_init(void) {
    return guard_pointer([] { return new llama_gguf; });
}

void llama_gguf_free(llama_gguf* gguf) {
    if (gguf && guard_status([&] { owned(gguf); }) == LLAMA_STATUS_OK) destroy(gguf);
}

int32_t llama_gguf_version(const llama_gguf* gguf) {
    return guard<int32_t>(-1, [&] { return static_cast<int32_t>(live(gguf).file.version); });
}

int64_t llama_gguf_n_entries(const llama_gguf* gguf) {
    return guard<int64_t>(-1, [&] { return std::ssize(live(gguf).file.metadata.entries()); });
}

int64_t llama_gguf_n_tensors(const llama_gguf* gguf) {
    return guard<int64_t>(-1, [&] { return std::ssize(live(gguf).file.tensors()); });
}

int64_t llama_gguf_file_size(const llama_gguf* gguf) {
    return guard<int64_t>(-1, [&] { return static_cast<int64_t>(gguf::file_size(live(gguf).file)); });
}

llama_status llama_gguf_get_entry(const llama_gguf* gguf, int64_t i, llama_gguf_entry* out) {
    return guard_status([&] {
        const gguf::Metadata& metadata = live(gguf).file.metadata;
        const gguf::Entry& entry = item_at(metadata.entries(), i, "entry");
        const void* data = entry.numbers.data();
        if (entry.type == gguf::ValueType::string) data = metadata.string_views(static_cast<size_t>(i)).data();
        *not_null(out, "out") = {entry.key.c_str(), static_cast<llama_gguf_type>(entry.type), entry.is_array,
                                 entry.count(), data};
    });
}

llama_status llama_gguf_get_tensor(const llama_gguf* gguf, int64_t i, llama_gguf_tensor* out) {
    return guard_status([&] {
        const gguf::TensorInfo& tensor = item_at(live(gguf).file.tensors(), i, "tensor");
        *not_null(out, "out") = {
            tensor.name.c_str(), static_cast<llama_type>(tensor.type), tensor.n_dims, {}, tensor.size, tensor.data};
        std::ranges::copy(tensor.shape, out->shape);
    });
}

llama_status llama_gguf_set_entry(llama_gguf* gguf, const llama_gguf_entry* entry) {
    return guard_status([&] { owned(gguf).metadata.set(copy_entry(*not_null(entry, "the entry"))); });
}

llama_status llama_gguf_add_tensor(llama_gguf* gguf, const llama_gguf_tensor* tensor) {
    return guard_status([&] {
        not_null(tensor, "the tensor");
        gguf::TensorInfo copy{not_null(tensor->name, "the tensor's name"), Type{id_of(tensor->type)}, tensor->n_dims};
        std::ranges::copy(tensor->shape, copy.shape.begin());
        owned(gguf).add_tensor(std::move(copy));
    });
}

llama_gguf_writer* llama_gguf_writer_open(const llama_gguf* gguf, const char* path) {
    return guard_pointer([&] { return new llama_gguf_writer(live(gguf).file, not_null(path, "the path")); });
}

llama_status llama_gguf_writer_write(llama_gguf_writer* writer, const void* data, size_t size) {
    return guard_status([&] {
        if (size > 0) not_null(data, "the data");
        live(writer).writer.write({static_cast<const std::byte*>(data), size});
    });
}

llama_status llama_gguf_writer_finish(llama_gguf_writer* writer) {
    return guard_status([&] { live(writer).writer.finish(); });
}

void llama_gguf_writer_free(llama_gguf_writer* writer) { destroy(writer); }

llama_status llama_gguf_writer_finish_parts(llama_gguf_writer** writers, size_t n_writers) {
    return guard_status([&] {
        not_null(writers, "the list of writers");
        std::vector<gguf::Writer*> parts;
        for (llama_gguf_writer* each : std::span(writers, n_writers)) parts.push_back(&live(each).writer);
        gguf::Writer::finish_parts(parts);
    });
}
