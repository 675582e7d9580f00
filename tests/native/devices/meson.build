# A plug-in that finds no device skips its tests.
settings = {
  'include_directories': core_includes,
  'cpp_args': plugin_defines,
  'dependencies': [dependency('dl'), threads],
}

device_tests = executable('device-tests', 'device_test.cpp', kwargs: settings)
foreach module : plugin_modules
  name = module.name().split('-')[-1]
  test(name + ' devices', device_tests, args: module, suite: 'devices', timeout: 120)
  if name == 'vulkan'
    loader = shared_module('faulty-loader', 'faulty_loader.cpp', link_args: '-Wl,-soname,libvulkan.so.1', kwargs: settings)
    vulkan_tests = executable('vulkan-tests', 'vulkan_test.cpp', kwargs: settings)
    test('vulkan faults', vulkan_tests, args: [module, loader], suite: 'devices', timeout: 120)
  endif
endforeach
