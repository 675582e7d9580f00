#include "header_mutator.h"

#include <algorithm>
#include <set>

namespace llama::fuzz {
namespace {

using gguf::Entry, gguf::ValueType;

constexpr size_t n_choices = 48;

int64_t changed_count(int64_t old, Choices& chance) {
    const int64_t near = old % (int64_t{1} << 40), power = int64_t{1} << chance.below(33);
    switch (chance.below(5)) {
    case 0: return chance.below(10);
    case 1: return chance.below(130);
    case 2: return chance.among({power, power - 1, power + 1, int64_t{-1}, INT64_MAX, INT64_MIN});
    default: return chance.among({near + 1, near - 1, near * 2, near / 2, near * 3, near / 4, near + 32});
    }
}

void change_number(Entry& entry, size_t index, Choices& chance) {
    const size_t size = size_of(entry.type);
    std::byte* const place = &entry.numbers[index * size];
    const auto store = [&](auto number) { std::memcpy(place, &number, size); };
    int64_t old = 0;
    std::memcpy(&old, place, size);
    switch (entry.type) {
    case ValueType::boolean: return store(old ^ 1);
    case ValueType::f32: return store(chance.real());
    case ValueType::f64: return store(double{chance.real()} * chance.among({1.0, 1e200}));
    default: return store(changed_count(old, chance));
    }
}

void change_value(Entry& entry, Choices& chance) {
    if (entry.count() == 0) return;
    const size_t index = chance.below(entry.count());
    if (entry.type != ValueType::string) return change_number(entry, index, chance);
    std::string& text = entry.strings[index];
    const std::string other = chance.among(entry.strings);
    text = entry.is_array && chance.one_in(3) ? chance.among({other, text + other, text + " " + other, std::string()})
                                              : mutated_bytes(text);
}

// Repeats its values, or drops some.
void resize(Entry& entry, size_t count) {
    const auto cycle = [](auto& values, size_t size) {
        const size_t old_size = values.size();
        values.resize(size);
        for (size_t i = old_size; old_size > 0 && i < size; ++i) values[i] = values[i - old_size];
    };
    entry.type == ValueType::string ? cycle(entry.strings, count) : cycle(entry.numbers, count * size_of(entry.type));
}

void change_form(Entry& entry, Choices& chance) {
    const size_t count = entry.count();
    if (chance.one_in(3)) {
        entry.type = chance.among({ValueType::u8, ValueType::i16, ValueType::i32, ValueType::u64, ValueType::i64,
                                   ValueType::f32, ValueType::f64, ValueType::boolean, ValueType::string});
        entry.type == ValueType::string ? entry.numbers.clear() : entry.strings.clear();
        return resize(entry, count);
    }
    entry.is_array = !chance.one_in(4);
    resize(entry, entry.is_array ? chance.among<size_t>({0, 1, 2, 3, 4, 8, count + 1, count / 2}) : 1);
}

// Mostly one that says something of the model's sizes or its tokenizer.
Entry& some_entry(Header& header, Choices& chance) {
    Entry& entry = chance.among(header.entries);
    return entry.key.starts_with("general.") || entry.key == choices_key ? chance.among(header.entries) : entry;
}

void change_tensor(std::vector<gguf::TensorInfo>& tensors, Choices& chance) {
    gguf::TensorInfo& tensor = chance.among(tensors);
    const int axis = chance.below(std::min(tensor.n_dims + 1, 4));
    tensor.n_dims = std::max(tensor.n_dims, axis + 1);
    switch (chance.below(8)) {
    case 0: tensors.erase(tensors.begin() + (&tensor - tensors.data())); break;
    case 1: std::swap(tensor.name, chance.among(tensors).name); break;
    case 2: tensor.name = mutated_bytes(tensor.name); break;
    case 3: std::swap(tensor.shape[0], tensor.shape[axis]); break;
    case 4: tensor.type = static_cast<Type>(chance.below(48)); break;
    case 5: tensor.type = chance.among({Type::f16, Type::bf16, Type::q8_0, Type::q4_0}); break;
    case 6: tensor.shape[axis] = changed_count(tensor.shape[axis], chance); break;
    default: // Everywhere at once, as an adapter's rank or a tower's width.
        const int64_t old = tensor.shape[axis], extent = changed_count(old, chance);
        for (gguf::TensorInfo& each : tensors) std::replace(&each.shape[0], &each.shape[0] + each.n_dims, old, extent);
    }
}

void change_choice(Header& header, Choices& chance) {
    const auto old = std::as_bytes(std::span(header.value(choices_key)));
    Entry entry{std::string(choices_key), ValueType::u8, true, {old.begin(), old.end()}, {}};
    entry.numbers.resize(n_choices);
    for (int left = 1 + chance.below(3); left > 0; --left) chance.among(entry.numbers) = chance.any<std::byte>();
    header.set(std::move(entry));
}

} // namespace

HeaderMutator::HeaderMutator(const std::filesystem::path& folder) {
    std::set<std::string> seen;
    for (const std::filesystem::path& path : seeds_in(folder)) {
        const Header header = Header::read(read_file(path)).value_or(Header());
        const std::string prefix = concat(header.architecture(), ".");
        for (Entry entry : header.entries) {
            if (entry.key.starts_with(prefix)) entry.key.replace(0, prefix.size() - 1, "*");
            const std::string value = entry.type == ValueType::string ? entry.to_text() : "";
            if (seen.insert(concat(prefix == "clip.", entry.key, entry.is_array, value)).second)
                donors_[prefix == "clip."].entries.push_back(std::move(entry));
        }
        for (const gguf::TensorInfo& tensor : header.tensors) {
            if (seen.insert(tensor.name).second) donors_[prefix == "clip."].tensors.push_back(tensor);
        }
    }
}

void HeaderMutator::borrow(Header& header, Choices& chance) {
    const std::string architecture(header.architecture());
    Header& donors = donors_[architecture == "clip"];
    if (donors.entries.empty()) return;
    if (!donors.tensors.empty() && chance.one_in(4)) return header.tensors.push_back(chance.among(donors.tensors));
    Entry entry = chance.among(donors.entries);
    if (entry.key.starts_with('*')) entry.key.replace(0, 1, architecture);
    if (entry.type != ValueType::string && chance.one_in(2)) change_value(entry, chance);
    header.set(std::move(entry));
}

std::string HeaderMutator::operator()(std::string input, Choices& chance) {
    std::optional<Header> header = Header::read(input);
    if (!header || header->entries.empty() || chance.one_in(32)) return mutated_bytes(std::move(input));

    const int kind = chance.below(16);
    if (kind < 7) {
        change_value(some_entry(*header, chance), chance);
    } else if (kind < 8) {
        change_form(some_entry(*header, chance), chance);
    } else if (kind < 9) {
        header->entries.erase(header->entries.begin() + chance.below(header->entries.size()));
    } else if (kind < 11) {
        borrow(*header, chance);
    } else if (kind < 13 && !header->tensors.empty()) {
        change_tensor(header->tensors, chance);
    } else {
        change_choice(*header, chance);
    }
    return header->bytes();
}

} // namespace llama::fuzz
