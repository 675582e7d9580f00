core_sources += files('batch.cpp', 'context.cpp')
