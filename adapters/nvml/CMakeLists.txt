# A folder of its own, which goes on a run's PATH, and on a dry run's LD_LIBRARY_PATH.
add_library(ferrule_nvml MODULE nvml.c)
target_link_libraries(ferrule_nvml PRIVATE ferrule)
target_link_options(ferrule_nvml PRIVATE -Wl,-soname,libnvidia-ml.so.1)
set_target_properties(ferrule_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1)

add_executable(nvidia-smi nvml.c smi.c smi_output.c)
target_link_libraries(nvidia-smi PRIVATE ferrule)

set_target_properties(ferrule_nvml nvidia-smi PROPERTIES INSTALL_RPATH "$ORIGIN/..")
install(TARGETS ferrule_nvml nvidia-smi DESTINATION ${CMAKE_INSTALL_LIBDIR}/nvml)
