itrace_declare()
# Unoptimised, so that every call in the source is a call in the program. Its symbols are exported
# so that they survive strip(1).
add_executable(itraced-selftest main.c)
target_compile_options(itraced-selftest PRIVATE -O0 -fno-sanitize=all)
set_target_properties(itraced-selftest PROPERTIES ENABLE_EXPORTS ON)
