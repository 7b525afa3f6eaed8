# What Triton's kernels call once they have been translated to C.
add_library(ferrule_triton SHARED atomics.c grid.c memory.c printing.c products.c rearrange.c)
target_include_directories(ferrule_triton PRIVATE include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ferrule_triton PRIVATE ferrule Threads::Threads m)
set_source_files_properties(products.c PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
set_target_properties(ferrule_triton PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS ferrule_triton DESTINATION ${CMAKE_INSTALL_LIBDIR})

# Each kernel is compiled against these, on the user's machine.
install(DIRECTORY include/ DESTINATION ferrule/adapters/triton)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/src/ops/math DESTINATION ferrule/adapters/triton/ops)
