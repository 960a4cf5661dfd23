# cmake -Dinput=FILE -Doutput=HEADER -P ListBytes.cmake: writes "0x7f,0x45,...", to initialise an array.
file(READ ${input} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
file(WRITE ${output} "${bytes}\n")
