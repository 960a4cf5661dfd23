find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

itrace_subdirectories(unit/base unit/daemon unit/store unit/api unit/decode unit/symbols
                      unit/client integration fuzz)
