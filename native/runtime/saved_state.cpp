#include "runtime/saved_state.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/path.h"
#include "gguf/staged_file.h"
#include "memory/crc32.h"
#include "memory/saved_sequences.h"

namespace llama {
namespace {

constexpr std::string_view magic = "LLMSTATE";
constexpr uint32_t plain_version = 1, version_with_lags = 2;
constexpr size_t header_size = 24, checksum_size = 4;

enum Kind : uint32_t { whole_context, one_sequence, recent_part };

std::span<const std::byte> magic_bytes() { return std::as_bytes(std::span(magic)); }

// Where a model has only one of the two parts, that is the whole sequence.
Kind kind_of(StateScope scope, const MemoryLayout& layout) {
    if (!scope.seq) return whole_context;
    const bool has_both = layout.uses(Pool::full) && (layout.uses(Pool::window) || layout.uses(Pool::state));
    return scope.recent_only && has_both ? recent_part : one_sequence;
}

// A slip in a path must not cost a model or a document. StagedFile judges what is not a regular file.
void require_replaceable(const std::string& path) {
    const std::filesystem::path file = path_of(path);
    std::error_code error;
    if (!std::filesystem::is_regular_file(file, error) || std::filesystem::file_size(file, error) == 0) return;
    std::string start(magic.size(), '\0');
    std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
    if (start != magic) fail(Status::invalid_argument, "'", path, "' is not a saved state, so it is not replaced");
}

void require_end(const ByteReader& in) { in.require(in.at_end(), "size"); }

Sequence only_sequence(std::map<int, Sequence> sequences) {
    ByteReader::require(sequences.size() == 1, "number of sequences");
    return std::move(sequences.begin()->second);
}

void load_context(ByteReader in, Context& context, bool lags) {
    Memory& memory = context.memory();
    std::map<int, Sequence> sequences = read_sequences(in, memory, {.lags = lags}, context.n_ctx());
    for (const auto& [seq, sequence] : sequences) check_sequence_id(seq, memory.n_sequences());
    Outputs outputs = Outputs::read(in, context.graph(), context.pooling());
    require_end(in);

    memory.clear(false);
    for (auto& [seq, sequence] : sequences) memory.replace(seq, std::move(sequence));
    context.outputs() = std::move(outputs);
}

void load_sequence(ByteReader in, Context& context, int seq, bool lags) {
    Memory& memory = context.memory();
    const int64_t room = std::max<int64_t>(context.n_ctx() - memory.n_held(seq), 0);
    Sequence sequence = only_sequence(read_sequences(in, memory, {.lags = lags}, room));
    require_end(in);
    memory.replace(seq, std::move(sequence));
}

void load_recent_part(ByteReader in, Context& context, int seq, bool lags) {
    Memory& memory = context.memory();
    Sequence saved = only_sequence(
        read_sequences(in, memory, {.lasting = false, .checkpoints = false, .lags = lags}, context.n_ctx()));
    require_end(in);
    const auto held = std::span(memory[seq].cells).first(std::min(memory[seq].length(), saved.length()));
    if (!std::ranges::equal(held, saved.cells, {}, &Cell::position, &Cell::position)) {
        fail(Status::invalid_argument, "the partial state follows ", saved.length(), " tokens, which sequence ", seq,
             " does not hold");
    }
    memory.restore(seq, saved.length(), std::move(saved.recent));
}

} // namespace

StateWriter::StateWriter(const Context& context, Fingerprint fingerprint, StateScope scope,
                         std::span<const int32_t> tokens)
    : context_(context), fingerprint_(std::move(fingerprint)), scope_(scope), tokens_(tokens) {
    if (scope.seq) check_sequence_id(*scope.seq, context.memory().n_sequences());
    ByteWriter counter;
    write(counter);
    size_ = counter.size();
}

void StateWriter::write(std::span<std::byte> to) const {
    if (to.size() < size_) {
        fail(Status::invalid_argument, "the state takes ", size_, " bytes, and the buffer has ", to.size());
    }
    ByteWriter out(
        [next = to.data()](std::span<const std::byte> bytes) mutable { next = std::ranges::copy(bytes, next).out; });
    write(out);
}

void StateWriter::write_file(const std::string& path) const {
    require_replaceable(path);
    gguf::StagedFile file(path);
    ByteWriter out([&](std::span<const std::byte> bytes) { file.append(bytes); });
    write(out);
    gguf::StagedFile::commit(std::array{&file});
}

void StateWriter::write(ByteWriter& out) const {
    const Memory& memory = context_.memory();
    const Kind kind = kind_of(scope_, context_.graph().memory);
    std::vector<int> ids;
    for (int seq = 0; seq < memory.n_sequences(); ++seq) {
        if (scope_.seq ? seq == *scope_.seq : memory[seq].length() > 0 || memory[seq].n_encoded > 0) ids.push_back(seq);
    }
    const bool lags = std::ranges::any_of(ids, [&](int seq) { return memory[seq].lag() > 0; });

    out.put_bytes(magic_bytes());
    out.put(lags ? version_with_lags : plain_version);
    out.put(kind);
    out.put<uint64_t>(size_);
    fingerprint_.write(out);
    out.put_array(tokens_);
    write_sequences(out, memory, ids,
                    {.lasting = kind != recent_part, .checkpoints = !scope_.recent_only, .lags = lags});
    if (kind == whole_context) context_.outputs().write(out);
    out.finish();
}

StateReader::StateReader(std::span<const std::byte> bytes, const Fingerprint& expected) : body_(bytes) {
    if (bytes.size() < header_size || !std::ranges::equal(body_.take(magic.size()), magic_bytes())) {
        fail(Status::bad_format, "it is not a state that llama-engine saved");
    }
    const auto version = body_.get<uint32_t>();
    has_lags_ = version == version_with_lags;
    if (version != plain_version && !has_lags_) {
        fail(Status::unsupported, "the state has version ", version, ", and this library reads versions 1 and 2");
    }
    kind_ = body_.get<uint32_t>();
    const auto size = body_.get<uint64_t>();
    if (size > bytes.size()) {
        fail(Status::bad_format, "the state is cut short: it has ", bytes.size(), " of its ", size, " bytes");
    }
    body_.require(size >= header_size + checksum_size, "size");
    size_ = size;
    const std::span<const std::byte> covered = bytes.first(size_ - checksum_size);
    if (crc32(covered) != ByteReader(bytes.subspan(covered.size())).get<uint32_t>()) {
        fail(Status::bad_format, "the state is corrupt: its checksum is wrong");
    }
    body_ = ByteReader(covered.subspan(header_size));
    body_.require(kind_ <= recent_part, "kind");
    expected.require_same(Fingerprint::read(body_));
    tokens_ = body_.get_array<int32_t>();
}

void StateReader::load_into(Context& context, StateScope scope) const {
    if (!scope.seq) {
        if (kind_ == whole_context) return load_context(body_, context, has_lags_);
        fail(Status::invalid_argument,
             "the state is of one sequence, not of a context: name a sequence to load it into");
    }
    check_sequence_id(*scope.seq, context.memory().n_sequences());
    if (kind_ == one_sequence) return load_sequence(body_, context, *scope.seq, has_lags_);
    if (kind_ == whole_context) fail(Status::invalid_argument, "the state is of a whole context, not of one sequence");
    if (!scope.recent_only)
        fail(Status::invalid_argument, "the state is partial: load it with the flags it was saved with");
    load_recent_part(body_, context, *scope.seq, has_lags_);
}

} // namespace llama
