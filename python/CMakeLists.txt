find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB binding_sources CONFIGURE_DEPENDS core/*.c)
add_library(_core MODULE ${binding_sources})
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(_core PRIVATE ferrule Python::Module)
set_target_properties(_core PROPERTIES PREFIX "" SUFFIX ".abi3.so" INSTALL_RPATH "$ORIGIN/lib")

install(TARGETS _core DESTINATION ferrule)
install(FILES ferrule.pth pytest_ferrule.py DESTINATION .)
# Compiled on first use, for the user's own PyTorch.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/adapters/torch DESTINATION ferrule/adapters)
