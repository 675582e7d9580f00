#include "runtime/calibration/encoding.h"

#include <algorithm>
#include <optional>

#include "base/arithmetic.h"
#include "base/error.h"
#include "model/quantize/quantize.h"
#include "quant/encode/encoder.h"
#include "quant/feedback/encode_rows.h"

namespace llama {
namespace {

using feedback::Feedback;

// Errors are passed on within stretches of at most this many columns, which bounds both time and memory.
constexpr int widest_stretch = 4096;
constexpr int rows_at_once = feedback::strip_width;
constexpr float plain_share_of_a_table = 0.5f;

// Some columns of one expert's rows.
struct Part {
    int expert;
    int first_column;
    int n_columns;
};

feedback::Grouping grouping_for(std::span<const EncodingJob> jobs) {
    feedback::Grouping grouping;
    for (const EncodingJob& job : jobs) {
        grouping.block = std::max<int>(grouping.block, info(job.type).block_size);
        grouping.group = std::min(grouping.group, feedback::rounder_for(job.type).group_size);
    }
    return grouping;
}

void encode_part(const EncodingJob& job, Part part, const Feedback* feedback, std::byte* encoded, Workers& workers) {
    const gguf::TensorInfo& tensor = *job.tensor;
    const TypeInfo &from = info(tensor.type), &to = info(job.type);
    const size_t n_rows = tensor.shape[1], n_columns = part.n_columns;
    const size_t from_stride = from.bytes_of(tensor.shape[0]), to_stride = to.bytes_of(tensor.shape[0]);
    const std::byte* const source = tensor.data + from.bytes_of(part.first_column);
    encoded += part.expert * n_rows * to_stride + to.bytes_of(part.first_column);

    tensor.source->require_unchanged();
    workers.for_each(divide_up<size_t>(n_rows, rows_at_once), [&](size_t task) {
        const size_t first = task * rows_at_once, count = std::min<size_t>(rows_at_once, n_rows - first);
        std::vector<float> values(count * n_columns);
        for (size_t i = 0; i < count; ++i) {
            const std::span row(&values[i * n_columns], n_columns);
            const size_t index = part.expert * n_rows + first + i;
            from.decode(source + index * from_stride, row.data(), n_columns);
            check_row(tensor, index, row);
        }
        std::byte* const out = encoded + first * to_stride;
        try {
            if (feedback) return feedback::encode_rows(job.type, *feedback, values, out, to_stride);
            for (size_t i = 0; i < count; ++i) {
                encoder_for(job.type)(&values[i * n_columns], nullptr, out + i * to_stride, n_columns);
            }
        } catch (const Error& error) {
            fail(error.status(), "in the tensor ", quote(tensor.name), ", ", error.what());
        }
    });
}

} // namespace

EncodedTogether encode_together(std::span<const EncodingJob> jobs, const SharedInputs* inputs, bool looked_up,
                                Workers& workers) {
    const auto n_columns = static_cast<int>(jobs[0].tensor->shape[0]);
    const auto n_experts = static_cast<int>(jobs[0].tensor->shape[2]);
    EncodedTogether result{{}, std::vector<float>(static_cast<size_t>(n_experts) * n_columns, 1.0f / n_columns)};
    for (const auto& [tensor, type] : jobs) {
        result.tensors.push_back({type, Buffer(info(type).bytes_of(tensor->count()), "a quantized tensor")});
    }

    constexpr int largest_block = 256;
    const int stretch = round_up(divide_up(n_columns, divide_up(n_columns, widest_stretch)), largest_block);
    for (int expert = 0; expert < n_experts; ++expert) {
        for (int first = 0; first < n_columns; first += stretch) {
            const Part part{expert, first, std::min(stretch, n_columns - first)};
            std::optional<Feedback> feedback;
            if (inputs && !inputs->by_expert[expert].empty()) {
                const Feedback::Options options{first, part.n_columns, grouping_for(jobs),
                                                looked_up ? plain_share_of_a_table : 0};
                feedback.emplace(inputs->by_expert[expert], options, workers);
                std::ranges::copy(feedback->importance(),
                                  &result.importance[static_cast<size_t>(expert) * n_columns + first]);
            }
            for (size_t i = 0; i < jobs.size(); ++i) {
                encode_part(jobs[i], part, feedback ? &*feedback : nullptr, result.tensors[i].bytes.data(), workers);
            }
        }
    }
    for (const EncodingJob& job : jobs) job.tensor->source->release({job.tensor->data, job.tensor->size});
    return result;
}

} // namespace llama
