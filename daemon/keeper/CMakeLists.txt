itrace_folder(PROGRAM itraced-keeper USES lib/base)
