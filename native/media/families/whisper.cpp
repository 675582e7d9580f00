// Whisper's encoder, on 30 seconds at a time. Qwen2-Audio leaves out the silence that fills them up, and averages pairs
// of rows. Voxtral keeps it, and joins rows for an MLP.
#include "base/buffer.h"
#include "base/concat.h"
#include "base/error.h"
#include "media/mel.h"
#include "media/tower.h"

namespace llama::media::family_whisper {

// clang-format off
constexpr Role
first_convolution {"conv1d.1",   "tower.conv1",   QuantRole::other},
second_convolution{"conv1d.2",   "tower.conv2",   QuantRole::other},
projection        {"mm.a.fc",    "head.linear",   QuantRole::other},
head_up           {"mm.a.mlp.1", "head.linear_1", QuantRole::other},
head_down         {"mm.a.mlp.2", "head.linear_2", QuantRole::other};
// clang-format on

constexpr int kernel_size = 3, frames_per_row = 2;
constexpr int chunk_rows = 1500, chunk_frames = chunk_rows * frames_per_row, row_samples = frames_per_row * mel::hop;

// A sound that its parts share. Its spectrogram waits until one of them is encoded, so that counting tokens is quick.
class Recording {
public:
    Recording(Sound sound, int n_bins)
        : n_rows(static_cast<int>(divide_up<int64_t>(sound.length_at(mel::sample_rate), row_samples))),
          copy_(sound.samples.size_bytes(), "a sound's samples"),
          sound_{{copy_.as<float>(), sound.samples.size()}, sound.rate}, n_bins_(n_bins) {
        std::ranges::copy(sound.samples, copy_.as<float>());
    }

    Rows frames(int chunk, ThreadPool& threads) {
        if (frames_.values.empty()) {
            const std::vector<float> samples = resampled(sound_, mel::sample_rate, threads);
            frames_ = mel::spectrogram(samples, round_up(n_rows, chunk_rows) * frames_per_row, n_bins_, threads);
            copy_ = {};
        }
        Rows rows(chunk_frames, n_bins_);
        std::copy_n(frames_[chunk * chunk_frames].data(), rows.values.size(), rows.values.data());
        return rows;
    }

    const int n_rows; // that have any of it

private:
    Buffer copy_;
    const Sound sound_;
    const int n_bins_;
    Rows frames_;
};

// What a kernel lies over at each of its places, channel by channel, with zeros beyond the ends.
Rows under_kernel(const Rows& in, int n_places, int stride) {
    Rows out(n_places, kernel_size * in.width);
    for (int place = 0; place < n_places; ++place) {
        for (int tap = 0; tap < kernel_size; ++tap) {
            const int row = place * stride + tap - kernel_size / 2;
            if (row < 0 || row >= in.count()) continue;
            for (int channel = 0; channel < in.width; ++channel)
                out[place][channel * kernel_size + tap] = in[row][channel];
        }
    }
    return out;
}

class Whisper : public Encoder {
protected:
    // A chunk's sound is followed by as much silence as gives it `fewest_rows`. The last norm is left to the head.
    Whisper(Builder& builder, int rows_per_vector, int fewest_rows)
        : rows_per_vector_(rows_per_vector), fewest_rows_(fewest_rows),
          n_bins_(builder.count("num_mel_bins", 1, mel::max_bins)) {
        if (chunk_rows % rows_per_vector != 0)
            fail(Status::bad_format, "a chunk's ", chunk_rows, " rows cannot be joined in groups of ", rows_per_vector);
        usual_rows = chunk_rows;
        const int n_embd = builder.sizes.n_embd;
        const auto convolve = [&](Decoder& decoder, const Role& role) {
            const Shape shape{kernel_size, decoder.stream.width / kernel_size, n_embd};
            const Linear kernels = builder.convolution(decoder.outside(), role, shape, {1, n_embd});
            decoder.stream = decoder.graph.add_product({decoder.stream, {{kernels}}, Activation::gelu});
        };
        stem_ = &builder.stage(kernel_size * n_bins_, [&](Decoder& decoder) { convolve(decoder, first_convolution); });
        tower_ = &builder.stage(kernel_size * n_embd, [&](Decoder& decoder) {
            convolve(decoder, second_convolution);
            const Weight* const table = decoder.outside().weight(role::position_embedding, {n_embd, chunk_rows});
            decoder.stream = decoder.graph.add(op::Lookup{table, op::Lookup::By::position, 1, decoder.stream}, n_embd);
            tower::FeedForward mlp(builder);
            mlp.activation = Activation::gelu;
            tower::add_layers(decoder, mlp);
        });
    }

    // A part for each chunk, after `opening`.
    Outline chunks(Sound sound, std::string opening) const {
        const auto recording = std::make_shared<Recording>(sound, n_bins_);
        const int n_chunks = divide_up(recording->n_rows, chunk_rows);
        const size_t share = std::max(sound.samples.size_bytes() / n_chunks, sizeof(float) * chunk_frames * n_bins_);
        Outline outline{std::move(opening)};
        for (int chunk = 0; chunk < n_chunks; ++chunk) {
            const int n_rows = std::clamp(recording->n_rows - chunk * chunk_rows, fewest_rows_, chunk_rows);
            outline.emplace_back(
                Part{n_rows / rows_per_vector_, share, [this, recording, chunk, n_rows](Runner& runner) {
                         const Rows frames = recording->frames(chunk, runner.threads());
                         const Rows stemmed = runner.run(*stem_, under_kernel(frames, n_rows * frames_per_row, 1));
                         return project(runner.run(*tower_, under_kernel(stemmed, n_rows, frames_per_row)), runner);
                     }});
        }
        return outline;
    }

    virtual Rows project(Rows rows, Runner& runner) const = 0;

    const int rows_per_vector_;

private:
    const int fewest_rows_, n_bins_;
    const Graph *stem_, *tower_;
};

void add_last_norm(Decoder& decoder) {
    decoder.centred_norms = true;
    decoder.stream = decoder.outside().norm(&tower::last_norm, decoder.stream);
}

class Qwen2Audio final : public Whisper {
public:
    explicit Qwen2Audio(Builder& builder)
        : Whisper(builder, 2, 2), head_(builder.stage(builder.sizes.n_embd, [&](Decoder& decoder) {
              add_last_norm(decoder);
              width = builder.output_width(projection);
              decoder.stream = decoder.outside().project(projection, decoder.stream, width);
          })) {
        marker = concat(opening, "<|AUDIO|>", closing);
    }

    Outline outline(Sound sound) const override {
        Outline outline = chunks(sound, opening);
        outline.emplace_back(closing);
        return outline;
    }

private:
    static constexpr const char *opening = "<|audio_bos|>", *closing = "<|audio_eos|>";

    Rows project(Rows rows, Runner& runner) const override {
        return runner.run(head_, averaged(rows, rows_per_vector_));
    }

    const Graph& head_;
};

class Voxtral final : public Whisper {
public:
    explicit Voxtral(Builder& builder)
        : Whisper(builder, builder.count("projector.stack_factor", 1, 64), chunk_rows),
          norm_(builder.stage(builder.sizes.n_embd, add_last_norm)),
          head_(builder.stage(builder.sizes.n_embd * rows_per_vector_, [&](Decoder& decoder) {
              const Layer outside = decoder.outside();
              width = builder.output_width(head_down);
              const Value hidden = outside.project(head_up, decoder.stream, width, {}, Activation::gelu);
              decoder.stream = outside.project(head_down, hidden, width);
          })) {
        marker = "[BEGIN_AUDIO][AUDIO]";
    }

    Outline outline(Sound sound) const override { return chunks(sound, "[BEGIN_AUDIO]"); }

private:
    Rows project(Rows rows, Runner& runner) const override {
        return runner.run(head_, joined(runner.run(norm_, rows), rows_per_vector_));
    }

    const Graph &norm_, &head_;
};

void convert_whisper(Checkpoint& checkpoint) {
    checkpoint.alias("audio_config.hidden_size", "audio_config.d_model");
    checkpoint.alias("audio_config.intermediate_size", "audio_config.encoder_ffn_dim");
    checkpoint.alias("audio_config.num_hidden_layers", "audio_config.encoder_layers");
    checkpoint.alias("audio_config.num_attention_heads", "audio_config.encoder_attention_heads");
    checkpoint.assume({{"audio_config.hidden_size", 1280},
                       {"audio_config.intermediate_size", 5120},
                       {"audio_config.num_hidden_layers", 32},
                       {"audio_config.num_attention_heads", 20},
                       {"audio_config.num_mel_bins", 128},
                       {"audio_config.layer_norm_eps", 1e-5}});
    for (const auto& [name, usual] : {std::pair{"audio_config.max_source_positions", chunk_rows},
                                      {"processor.sampling_rate", mel::sample_rate},
                                      {"processor.hop_length", mel::hop},
                                      {"processor.n_fft", mel::frame_size}}) {
        if (checkpoint.has(name) && checkpoint.count(name) != usual)
            checkpoint.refuse(concat("another ", name, " than ", usual));
    }
    checkpoint.require_activation(Activation::gelu, "audio_config.activation_function");
    tower::write_sizes(checkpoint, Modality::audio);
    checkpoint.write("audio.num_mel_bins", checkpoint.count("audio_config.num_mel_bins", 1, mel::max_bins));

    checkpoint.rename("audio_tower.", "tower.");
    checkpoint.rename("multi_modal_projector.", "head.");
    checkpoint.source(role::position_embedding, "tower.embed_positions");
    checkpoint.source(tower::last_norm, "tower.layer_norm");
    for (const auto& [role, name] : {std::pair{tower::attention_norm, "self_attn_layer_norm"},
                                     {role::query, "self_attn.q_proj"},
                                     {role::key, "self_attn.k_proj"},
                                     {role::value, "self_attn.v_proj"},
                                     {tower::attention_output, "self_attn.out_proj"},
                                     {tower::mlp_norm, "final_layer_norm"},
                                     {role::mlp_up, "fc1"},
                                     {role::mlp_down, "fc2"}}) {
        checkpoint.source(role, concat("tower.layers.#.", name));
    }
}

void convert_voxtral(Checkpoint& checkpoint) {
    convert_whisper(checkpoint);
    checkpoint.require_activation(Activation::gelu, "projector_hidden_act");
    checkpoint.write("audio.projector.stack_factor",
                     checkpoint.count("audio_config.intermediate_size") / checkpoint.count("audio_config.hidden_size"));
}

std::vector<EncoderFamily> families() {
    return {{"qwen2a", Modality::audio, {"qwen2_audio"}, build<Qwen2Audio>, convert_whisper},
            {"voxtral", Modality::audio, {"voxtral"}, build<Voxtral>, convert_voxtral}};
}

} // namespace llama::media::family_whisper
