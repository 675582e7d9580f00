core_sources += files('log.cpp', 'mapped_file.cpp')
