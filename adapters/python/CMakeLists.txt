find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

ferrule_add_driver(py buffers.c calls.c driver.c interpreter.c)
target_compile_definitions(ferrule_py PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(ferrule_py PRIVATE Python::Module Threads::Threads)
ferrule_install_driver(py)
# Where the core looks for a driver by its name.
install(FILES ferrule_mindspore.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferrule)
