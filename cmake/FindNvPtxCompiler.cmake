# Finds NVIDIA's PTX assembler library, and defines NvPtxCompiler::NvPtxCompiler.
#
# A whole CUDA Toolkit has it. One that was put together from packages may not: then set
# NvPtxCompiler_ROOT, or let deploy/bootstrap.sh fetch it into .deps/cuda.

set(_hints "${CUDAToolkit_TARGET_DIR}" "${CUDAToolkit_LIBRARY_ROOT}" "${KILN_FETCHED_CUDA}")
find_path(NvPtxCompiler_INCLUDE_DIR nvPTXCompiler.h HINTS ${_hints} PATH_SUFFIXES include)
find_library(NvPtxCompiler_LIBRARY nvptxcompiler_static HINTS ${_hints} PATH_SUFFIXES lib64 lib)

# The header does not say which release it is, so ask the library.
if(NvPtxCompiler_LIBRARY AND NvPtxCompiler_INCLUDE_DIR
   AND NOT NvPtxCompiler_LIBRARY STREQUAL _NvPtxCompiler_ASKED)
  try_run(_NvPtxCompiler_FAILED _NvPtxCompiler_BUILT
    SOURCE_FROM_CONTENT version.cc [[
      #include <cstdio>
      #include <nvPTXCompiler.h>
      int main() {
        unsigned release = 0, update = 0;
        nvPTXCompilerGetVersion(&release, &update);
        std::printf("%u.%u", release, update);
      }]]
    CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${NvPtxCompiler_INCLUDE_DIR}"
    LINK_LIBRARIES "${NvPtxCompiler_LIBRARY}" Threads::Threads
    RUN_OUTPUT_VARIABLE _version)
  if(_NvPtxCompiler_BUILT AND NOT _NvPtxCompiler_FAILED)
    set(NvPtxCompiler_VERSION "${_version}" CACHE INTERNAL "")
    set(_NvPtxCompiler_ASKED "${NvPtxCompiler_LIBRARY}" CACHE INTERNAL "")
  else()
    unset(NvPtxCompiler_VERSION CACHE)
  endif()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NvPtxCompiler
  REQUIRED_VARS NvPtxCompiler_LIBRARY NvPtxCompiler_INCLUDE_DIR NvPtxCompiler_VERSION
  VERSION_VAR NvPtxCompiler_VERSION
  REASON_FAILURE_MESSAGE "Run deploy/bootstrap.sh, or set NvPtxCompiler_ROOT.")

if(NvPtxCompiler_FOUND AND NOT TARGET NvPtxCompiler::NvPtxCompiler)
  add_library(NvPtxCompiler::NvPtxCompiler STATIC IMPORTED)
  set_target_properties(NvPtxCompiler::NvPtxCompiler PROPERTIES
    IMPORTED_LOCATION "${NvPtxCompiler_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${NvPtxCompiler_INCLUDE_DIR}"
    # It sets itself up from .ctors sections, which mold and lld do not run: it would crash on use.
    INTERFACE_LINK_OPTIONS -fuse-ld=bfd
    INTERFACE_LINK_LIBRARIES Threads::Threads)
endif()
