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
find_package(CUDAToolkit 13.0 REQUIRED)
find_package(NvPtxCompiler REQUIRED)

if(KILN_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
endif()
