itrace_folder(USES lib/base LINKS ${LIBZYDIS})
