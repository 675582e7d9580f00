#include "model/quantize/quantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <filesystem>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/fallible_loop.h"
#include "base/path.h"
#include "gguf/split.h"
#include "gguf/writer.h"
#include "quant/encode/encoder.h"

namespace llama {
namespace {

using Step = QuantizePlan::Step;

constexpr size_t task_weights = 1 << 13;
constexpr size_t tasks_per_thread = 64; // in a slice: enough to even out, and few enough that a cancel is prompt

// Turns rows of an input tensor into rows of the output.
class RowConverter {
public:
    explicit RowConverter(const Step& step)
        : columns(static_cast<size_t>(step.input->shape[0])), input_bytes(info(step.input->type).bytes_of(columns)),
          output_bytes(info(step.type).bytes_of(columns)), step_(step), from_(info(step.input->type)),
          encode_(step.type == from_.type ? nullptr : encoder_for(step.type)) {}

    void convert(size_t row, std::span<float> values, std::byte* out) const {
        const std::byte* stored = step_.input->data + row * input_bytes;
        if (from_.decode) {
            from_.decode(stored, values.data(), columns);
            const bool may_be_a_mask = step_.role == QuantRole::exact;
            check_row(*step_.input, row, values, may_be_a_mask);
        }
        if (!encode_) {
            std::memcpy(out, stored, input_bytes);
            return;
        }
        const size_t expert = row / static_cast<size_t>(step_.input->shape[1]);
        try {
            encode_(values.data(), step_.importance.empty() ? nullptr : &step_.importance[expert * columns], out,
                    columns);
        } catch (const Error& error) {
            fail(error.status(), "in row ", row, " of the tensor ", quote(step_.input->name), ", ", error.what());
        }
    }

    const size_t columns;
    const size_t input_bytes;
    const size_t output_bytes;

private:
    const Step& step_;
    const TypeInfo& from_;
    const Encoder encode_; // null to copy
};

// Converts each slice on all threads, while one of them writes the slice before.
class Pipeline {
public:
    Pipeline(const QuantizePlan& plan, const QuantizeRun& run) : run_(run), pool_(run.n_threads), rows_(run.n_threads) {
        for (const Step& step : plan.steps) total_ += static_cast<double>(step.input->count());
    }

    void write(std::span<const Step> steps, gguf::Writer& writer) {
        for (const Step& step : steps) {
            if (step.input->size > 0 && !write_if_encoded(step, writer)) write_tensor(step, writer);
        }
        write_finished(writer);
    }

private:
    void write_finished(gguf::Writer& writer) {
        writer.write(finished_);
        finished_.clear();
    }

    bool write_if_encoded(const Step& step, gguf::Writer& writer) {
        const auto bytes = run_.encoded ? run_.encoded(step) : std::span<const std::byte>();
        if (bytes.empty()) return false;
        write_finished(writer);
        writer.write(bytes);
        done_ += static_cast<double>(step.input->count());
        run_.progress(static_cast<float>(done_ / total_));
        return true;
    }

    void write_tensor(const Step& step, gguf::Writer& writer) {
        const RowConverter converter(step);
        const size_t n_rows = step.input->size / converter.input_bytes;
        const size_t task_rows = divide_up(task_weights, converter.columns);
        const size_t slice_rows = task_rows * tasks_per_thread * static_cast<size_t>(pool_.size());
        for (size_t first = 0; first < n_rows; first += slice_rows) {
            const size_t count = std::min(slice_rows, n_rows - first);
            run_.progress(static_cast<float>(done_ / total_));
            step.input->source->require_unchanged();
            slice_.resize(count * converter.output_bytes);
            for_each_fallible(pool_, 1 + divide_up(count, task_rows), [&](size_t task, int thread) {
                if (task == 0) return writer.write(finished_);
                rows_[thread].resize(converter.columns);
                for (size_t i = (task - 1) * task_rows; i < std::min(task * task_rows, count); ++i) {
                    converter.convert(first + i, rows_[thread], &slice_[i * converter.output_bytes]);
                }
            });
            std::swap(slice_, finished_);
            step.input->source->release(
                {step.input->data + first * converter.input_bytes, count * converter.input_bytes});
            done_ += static_cast<double>(count * converter.columns);
        }
    }

    const QuantizeRun& run_;
    ThreadPool pool_;
    std::vector<std::vector<float>> rows_; // one for each thread
    std::vector<std::byte> slice_;
    std::vector<std::byte> finished_; // the slice before, not yet written
    double done_ = 0;                 // weights
    double total_ = 0;
};

void require_apart(const gguf::File& model, const std::string& output) {
    for (const gguf::File::Part& part : model.parts()) {
        std::error_code absent;
        if (std::filesystem::equivalent(path_of(part.path), path_of(output), absent)) {
            fail(Status::invalid_argument, "the output '", output, "' is the same file as the input");
        }
    }
}

} // namespace

void check_row(const gguf::TensorInfo& tensor, size_t row, std::span<const float> values, bool allow_infinity) {
    int faults = 0; // counted, because a loop that may end early is not vectorized
    for (const float value : values) faults += !std::isfinite(value);
    if (faults == 0) return;
    const bool has_nan = std::ranges::any_of(values, [](float value) { return std::isnan(value); });
    if (!has_nan && allow_infinity) return;
    fail(Status::bad_format, "row ", row, " of the tensor ", quote(tensor.name), " holds ",
         has_nan ? "NaN" : "infinity");
}

void quantize(const gguf::File& model, const QuantizePlan& plan, const std::string& path, const QuantizeRun& run) {
    if (const auto objection = plan.objection()) fail(Status::invalid_argument, *objection);

    // Every file is opened before any work is done, and none gets its name until all are written.
    std::deque<gguf::Writer> writers;
    std::vector<std::span<const Step>> shares;
    const auto open = [&](const gguf::File& header, const std::string& name, size_t first) {
        require_apart(model, name);
        writers.emplace_back(header, name);
        shares.push_back(std::span(plan.steps).subspan(first, header.tensors().size()));
    };
    if (const auto n_parts = static_cast<int>(model.parts().size()); run.keep_split && n_parts > 1) {
        const std::string prefix = path.ends_with(".gguf") ? path.substr(0, path.rfind('.')) : path;
        size_t first = 0;
        for (int part = 0; part < n_parts; ++part) {
            const auto tensors = plan.header.tensors().subspan(first, model.parts()[part].n_tensors);
            open(gguf::part_header(plan.header, tensors, part, n_parts), gguf::part_path(prefix, part, n_parts), first);
            first += tensors.size();
        }
    } else {
        open(plan.header, path, 0);
    }
    plan.warn_of_compromises();

    Pipeline pipeline(plan, run);
    for (size_t i = 0; i < writers.size(); ++i) pipeline.write(shares[i], writers[i]);
    for (const gguf::File::Part& part : model.parts()) part.mapping->require_unchanged();
    std::vector<gguf::Writer*> parts;
    for (gguf::Writer& writer : writers) {
        writer.flush();
        parts.push_back(&writer);
    }
    run.progress(1);
    gguf::Writer::finish_parts(parts);
}

} // namespace llama
