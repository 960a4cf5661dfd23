itrace_folder(PROGRAM itraced-saver USES lib/base HEADERS daemon/code LINKS OpenSSL::Crypto)
