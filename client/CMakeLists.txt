add_subdirectory(itracectl)
add_subdirectory(libitrace)
add_subdirectory(crash_hook)
add_subdirectory(selftest)
