project('twice', 'cpp', 'cuda', default_options: ['buildtype=debug'])
kernels = shared_library('kernels', 'kernel.cu')
executable('twice', 'main.cpp', link_with: kernels, dependencies: dependency('cuda'))
