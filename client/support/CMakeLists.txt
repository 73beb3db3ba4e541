# Header-only helpers that every part of Kiln may use.
add_library(kiln_support INTERFACE)
target_include_directories(kiln_support INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
target_link_libraries(kiln_support INTERFACE absl::status absl::statusor absl::strings absl::str_format)
