core_sources += files('batch.cpp', 'context.cpp', 'input_statistics.cpp')

subdir('calibration')
