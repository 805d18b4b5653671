test_ze_tests_SOURCES += \
    test/field/field.cpp test/field/field.h \
    test/field/site.cpp test/field/site.h \
    test/field/wire_end.cpp test/field/wire_end.h \
    test/field/access_test.cpp \
    test/field/allocations_test.cpp \
    test/field/bounds_test.cpp \
    test/field/containers_test.cpp \
    test/field/drivers_test.cpp \
    test/field/peers_test.cpp \
    test/field/topology_test.cpp
