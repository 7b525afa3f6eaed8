file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(conform_objects OBJECT ${sources} ${PROJECT_SOURCE_DIR}/src/base/json.c)
target_include_directories(conform_objects PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(conform_objects PUBLIC ferrule Threads::Threads m)
# The reference gains little from more, and every install from source compiles it.
target_compile_options(conform_objects PRIVATE -O1)

add_executable(ferrule-conform)
target_link_libraries(ferrule-conform PRIVATE conform_objects)
add_dependencies(ferrule-conform ferrule_host)

file(RELATIVE_PATH library_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(ferrule-conform PROPERTIES INSTALL_RPATH "$ORIGIN/${library_folder}"
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS ferrule-conform)

# `ferrule conform` calls this one's `main`, so that a driver in Python has an interpreter.
if(FERRULE_PYTHON)
  add_library(ferrule_conform MODULE)
  target_link_libraries(ferrule_conform PRIVATE conform_objects)
  set_target_properties(ferrule_conform PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS ferrule_conform DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
