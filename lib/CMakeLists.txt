add_subdirectory(base)
add_subdirectory(snapshot)
add_subdirectory(decode)
add_subdirectory(tls)
