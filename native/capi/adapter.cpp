#include <cmath>

#include "capi/context_handle.h"

using namespace llama;
using namespace llama::capi;

llama_adapter_lora* llama_adapter_lora_init(llama_model* model, const char* path_lora) {
    return guard_pointer([&] {
        if (!live(model).loaded)
            fail(Status::invalid_argument, "the model was loaded with vocab_only, so it cannot be adapted");
        const gguf::File file = gguf::File::read(not_null(path_lora, "path_lora"));
        std::shared_ptr<const Adapter> adapter;
        try {
            adapter = std::make_shared<Adapter>(file, model->loaded->architecture(), model->loaded->whole());
        } catch (const Error& error) {
            fail(error.status(), "cannot load the adapter '", path_lora, "': ", error.what());
        }
        std::unique_ptr<llama_adapter_lora> handle(new llama_adapter_lora(*model, file.metadata, std::move(adapter)));
        const std::lock_guard lock(model->adapters_mutex);
        return model->adapters.emplace_back(std::move(handle)).get();
    });
}

void llama_adapter_lora_free(llama_adapter_lora* adapter) {
    if (!adapter) return;
    guard_void([&] {
        llama_model& model = live(adapter).model;
        const std::lock_guard lock(model.adapters_mutex);
        std::erase_if(model.adapters, [&](const auto& owned) { return owned.get() == adapter; });
    });
}

int32_t llama_set_adapters_lora(llama_context* ctx, llama_adapter_lora** adapters, size_t n_adapters, float* scales) {
    return guard(-1, [&] {
        Context& context = idle(ctx);
        std::vector<ScaledAdapter> scaled;
        for (size_t i = 0; i < n_adapters; ++i) {
            const llama_adapter_lora& handle = live(not_null(adapters, "adapters")[i]);
            const float scale = scales ? scales[i] : 1;
            if (&handle.model != ctx->model.get())
                fail(Status::invalid_argument, "adapter ", i, " was loaded for another model");
            if (!std::isfinite(scale)) fail(Status::invalid_argument, "the scale of adapter ", i, " cannot be ", scale);
            if (scale != 0) scaled.push_back({handle.adapter, scale});
        }
        context.set_adapters(std::move(scaled));
        return 0;
    });
}
