itrace_folder(LINKS OpenSSL::Crypto)
