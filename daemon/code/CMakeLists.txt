find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_executable(itraced-saver
  saver/elf_facts.cc saver/locator.cc saver/main.cc saver/reach.cc saver/source.cc)
target_link_libraries(itraced-saver PRIVATE itrace_base OpenSSL::Crypto)

itrace_library(itrace_code
  SOURCES code_cache.cc copier.cc job_queue.cc ledger.cc quota.cc saver_process.cc transfer.cc
          versions.cc
  USES itrace_loop itrace_store)
