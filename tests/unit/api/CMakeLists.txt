itrace_unit_test(api_test SOURCES api_test.cc ${PROJECT_SOURCE_DIR}/client/itracectl/since.cc
                 USES itrace_api)
