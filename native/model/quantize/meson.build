core_sources += files('mixes.cpp', 'placement.cpp', 'plan.cpp', 'quantize.cpp')
