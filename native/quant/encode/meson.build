core_sources += files('codebook.cpp', 'encoder.cpp')
