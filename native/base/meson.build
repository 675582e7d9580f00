# A plug-in that opens a driver needs these too.
module_sources = files(system / 'module.cpp') + (system == 'windows' ? files('windows/api.cpp') : [])

core_sources += files(
  'buffer.cpp',
  'digest.cpp',
  'log.cpp',
  'quote.cpp',
  'thread_pool.cpp',
  system / 'glob.cpp',
  system / 'machine.cpp',
  system / 'mapped_file.cpp',
  system / 'pages.cpp',
  system / 'path.cpp',
) + module_sources
