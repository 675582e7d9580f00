core_sources += files('kv_cache.cpp')
