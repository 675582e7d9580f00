core_sources += files('mixes.cpp', 'plan.cpp', 'quantize.cpp', 'sites.cpp')
