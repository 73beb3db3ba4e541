# The Device interface alone, which the simulator implements.
add_library(kiln_device INTERFACE)
target_include_directories(kiln_device INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(kiln_device INTERFACE absl::status absl::statusor)
