test_ze_tests_SOURCES += \
    test/faults/batching_test.cpp \
    test/faults/hang_test.cpp \
    test/faults/host_memory_test.cpp \
    test/faults/lifetime_test.cpp \
    test/faults/mapped_test.cpp \
    test/faults/model_test.cpp \
    test/faults/process_test.cpp \
    test/faults/rig.cpp test/faults/rig.h \
    test/faults/settings_test.cpp \
    test/faults/sweep_test.cpp
