itrace_unit_test(doctor_test SOURCES doctor_test.cc USES itrace_doctor)
