core_sources += files('memory.cpp', 'page_pool.cpp')
