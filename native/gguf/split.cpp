#include "gguf/split.h"

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "gguf/format.h"

namespace llama::gguf {
namespace {

// What a file says of its place in a model. A merged file may still have the keys, with a count of 0.
struct Place {
    int part = 0;
    int n_parts = 1;
    int64_t n_tensors = 0; // in all parts

    Place(const File& file, const std::string& path) try {
        const int64_t count = file.metadata.integer("split.count").value_or(1);
        if (count == 0 || count == 1) return;
        const int64_t number = file.metadata.integer("split.no").value_or(-1);
        n_tensors = file.metadata.integer("split.tensors.count").value_or(-1);
        if (count > limits::parts || number < 0 || number >= count || n_tensors < 0) {
            fail(Status::bad_format, "split.no, split.count or split.tensors.count is missing or out of range");
        }
        part = static_cast<int>(number);
        n_parts = static_cast<int>(count);
    } catch (const Error& error) {
        fail(Status::bad_format, "'", path, "' is corrupt: ", error.what());
    }

    std::string text() const { return n_parts == 1 ? "a whole model" : concat("part ", part + 1, " of ", n_parts); }
};

Place require_first(const File& file, const std::string& path) {
    const Place place(file, path);
    if (place.part == 0) return place;
    const auto prefix = part_prefix(path, place.part, place.n_parts);
    fail(Status::bad_format, "'", path, "' is ", place.text(), " of a split model: name the first part",
         prefix ? concat(", '", part_path(*prefix, 0, place.n_parts), "'") : "");
}

File read_part(const std::string& path, int part, int n_parts) try {
    return File::read(path);
} catch (const Error& error) {
    if (std::string_view(error.what()).ends_with(std::generic_category().message(EMFILE))) {
        fail(error.status(), error.what(), open_file_advice);
    }
    if (error.status() != Status::not_found) throw;
    fail(Status::not_found, "part ", part + 1, " of ", n_parts, " of the model is missing: ", error.what());
}

File gather(File model, const Place& first, std::span<const std::string> paths) {
    for (int part = 1; part < first.n_parts; ++part) {
        const File file = read_part(paths[part], part, first.n_parts);
        const auto refuse = [&](const auto&... cause) {
            fail(Status::bad_format, "'", paths[part], "' does not belong with '", paths[0], "': ", cause...);
        };
        const Place place(file, paths[part]);
        if (place.part != part || place.n_parts != first.n_parts) {
            refuse("it is ", place.text(), ", not part ", part + 1, " of ", first.n_parts);
        }
        if (place.n_tensors != first.n_tensors) {
            refuse("it is from a model of ", place.n_tensors, " tensors, not ", first.n_tensors);
        }
        for (const TensorInfo& tensor : file.tensors()) {
            if (model.find_tensor(tensor.name)) refuse("an earlier part also has the tensor ", quote(tensor.name));
        }
        model.append(file);
    }
    if (first.n_parts > 1 && std::ssize(model.tensors()) != first.n_tensors) {
        fail(Status::bad_format, "the parts of '", paths[0], "' do not belong together: they hold ",
             model.tensors().size(), " tensors, not ", first.n_tensors);
    }
    return model;
}

} // namespace

std::string part_path(std::string_view prefix, int part, int n_parts) {
    if (part < 0 || part >= n_parts)
        fail(Status::invalid_argument, "there is no part at index ", part, " of ", n_parts);
    char suffix[40];
    std::snprintf(suffix, sizeof suffix, "-%05d-of-%05d.gguf", part + 1, n_parts);
    return concat(prefix, suffix);
}

std::optional<std::string> part_prefix(std::string_view path, int part, int n_parts) {
    const std::string suffix = part_path("", part, n_parts);
    if (!path.ends_with(suffix)) return std::nullopt;
    return std::string(path.substr(0, path.size() - suffix.size()));
}

File read_model(const std::string& path) {
    File file = File::read(path);
    const Place place = require_first(file, path);
    if (place.n_parts == 1) return file;

    const auto prefix = part_prefix(path, 0, place.n_parts);
    if (!prefix) {
        fail(Status::bad_format, "'", path, "' is ", place.text(), " of a split model, but its name does not end in '",
             part_path("", 0, place.n_parts), "', so the other parts cannot be found");
    }
    std::vector<std::string> paths;
    for (int part = 0; part < place.n_parts; ++part) paths.push_back(part_path(*prefix, part, place.n_parts));
    return gather(std::move(file), place, paths);
}

File read_model(std::span<const std::string> paths) {
    if (paths.empty()) fail(Status::invalid_argument, "the list of paths is empty");
    File file = File::read(paths[0]);
    const Place place = require_first(file, paths[0]);
    if (place.n_parts != std::ssize(paths)) {
        fail(Status::invalid_argument, "'", paths[0], "' is ", place.text(), ", but the list of paths has ",
             paths.size());
    }
    return gather(std::move(file), place, paths);
}

File part_header(const File& model, std::span<const TensorInfo> tensors, int part, int n_parts) {
    File header;
    if (part == 0) header.metadata = model.metadata;
    header.metadata.set(Entry::number("split.no", static_cast<uint16_t>(part)));
    header.metadata.set(Entry::number("split.count", static_cast<uint16_t>(n_parts)));
    header.metadata.set(Entry::number("split.tensors.count", static_cast<int32_t>(model.tensors().size())));
    for (const TensorInfo& tensor : tensors) header.add_tensor(tensor);
    return header;
}

} // namespace llama::gguf
