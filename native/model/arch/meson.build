# Each folder adds its files, and their names to this list.
families = []
family_sources = []
subdir('attention')
subdir('recurrent')
subdir('encoder')

list = ''
foreach name : families
  list += 'LLAMA_FAMILY(@0@) '.format(name)
endforeach
configure_file(output: 'families.h', configuration: {'LLAMA_FAMILIES': list})

# The files are short and their headers are not, so they are always compiled as one. They run only while a model loads.
core_libraries += static_library(
  'families',
  family_sources,
  override_options: ['unity=on', 'unity_size=1000', 'optimization=1'],
  kwargs: core_settings,
)
