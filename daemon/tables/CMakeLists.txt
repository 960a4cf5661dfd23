file(GLOB kinds RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/daemon/sources/*/CMakeLists.txt ${PROJECT_SOURCE_DIR}/daemon/triggers/*/CMakeLists.txt)
list(TRANSFORM kinds REPLACE /CMakeLists.txt "")
itrace_folder(USES daemon/process daemon/sources daemon/triggers ${kinds})
