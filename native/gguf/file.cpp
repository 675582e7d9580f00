#include "gguf/file.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "gguf/format.h"

namespace llama::gguf {

const TensorInfo* File::find_tensor(std::string_view name) const {
    const auto found = index_.find(name);
    return found == index_.end() ? nullptr : &tensors_[found->second];
}

void File::add_tensor(TensorInfo tensor) {
    check_name(tensor.name, "tensor name");
    const auto refuse = [&](const auto&... cause) {
        fail(Status::invalid_argument, "the tensor ", quote(tensor.name), cause...);
    };
    if (tensors_.size() == limits::tensors) refuse(" is over the limit of ", limits::tensors, " tensors");
    if (find_tensor(tensor.name)) refuse(" appears twice");

    const auto id = static_cast<uint32_t>(tensor.type);
    const TypeInfo* type = find_type(id);
    if (!type) fail(Status::unsupported, "the tensor ", quote(tensor.name), " has the unknown type id ", id);

    if (tensor.n_dims < 0 || tensor.n_dims > 4) refuse(" has ", tensor.n_dims, " dimensions; the limit is 4");
    std::fill(tensor.shape.begin() + tensor.n_dims, tensor.shape.end(), 1);
    int64_t room = limits::tensor_weights;
    for (const int64_t length : tensor.shape) {
        if (length < 0 || length > room) refuse(" has an impossible shape, with a dimension of ", length);
        room /= std::max<int64_t>(length, 1);
    }
    if (tensor.shape[0] % type->block_size != 0) {
        refuse(" has rows of ", tensor.shape[0], ", which ", type->name, "'s blocks of ", type->block_size,
               " do not divide");
    }
    tensor.size = type->bytes_of(static_cast<size_t>(tensor.count()));

    tensors_.push_back(std::move(tensor));
    try {
        index_.emplace(tensors_.back().name, tensors_.size() - 1);
    } catch (...) {
        tensors_.pop_back();
        throw;
    }
}

void File::append(const File& next) {
    parts_.insert(parts_.end(), next.parts_.begin(), next.parts_.end());
    for (const TensorInfo& tensor : next.tensors_) add_tensor(tensor);
}

size_t File::alignment() const {
    const int64_t stated = metadata.integer("general.alignment").value_or(default_alignment);
    const auto alignment = static_cast<size_t>(stated);
    if (alignment < 8 || alignment > limits::alignment || !std::has_single_bit(alignment)) {
        fail(Status::bad_format, "general.alignment is ", stated, ", not a power of two from 8 to ", limits::alignment);
    }
    return alignment;
}

} // namespace llama::gguf
