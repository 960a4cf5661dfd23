find_package(OpenSSL REQUIRED)
itrace_library(itrace_tls SOURCES pem.cc USES OpenSSL::Crypto)
