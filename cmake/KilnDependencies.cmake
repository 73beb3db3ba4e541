# Everything that Kiln needs from outside. deploy/bootstrap.sh installs it all.

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf MODULE REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

# deploy/bootstrap.sh puts a whole toolkit here only if the machine has none that will do.
set(KILN_FETCHED_CUDA "${PROJECT_SOURCE_DIR}/.deps/cuda")
if(DEFINED ENV{KILN_DEPS_DIR})
  get_filename_component(KILN_FETCHED_CUDA "$ENV{KILN_DEPS_DIR}/cuda" ABSOLUTE)
endif()
if(NOT CUDAToolkit_ROOT AND EXISTS "${KILN_FETCHED_CUDA}/bin/nvcc")
  set(CUDAToolkit_ROOT "${KILN_FETCHED_CUDA}")
endif()
find_package(CUDAToolkit 13.0)
if(NOT CUDAToolkit_FOUND)
  # Or the next run would keep to the toolkit that was just refused.
  foreach(name IN ITEMS CUDAToolkit_BIN_DIR CUDAToolkit_NVCC_EXECUTABLE CUDA_CUDART)
    unset(${name} CACHE)
  endforeach()
  message(FATAL_ERROR "Kiln needs CUDA 13. Run deploy/bootstrap.sh, or set CUDAToolkit_ROOT.")
endif()
# The assembler refuses PTX from a newer nvcc, which is what compiles the math library.
find_package(NvPtxCompiler ${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR} REQUIRED)

if(KILN_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  # The first Python that has NumPy, which Debian installs only for its own.
  function(_kiln_has_numpy result python)
    execute_process(COMMAND "${python}" -c "import numpy" RESULT_VARIABLE failed ERROR_QUIET)
    if(failed)
      set(${result} FALSE PARENT_SCOPE)
    endif()
  endfunction()
  find_program(KILN_PYTHON python3 HINTS /usr/bin VALIDATOR _kiln_has_numpy REQUIRED)
endif()
