# These link the plugin's code and need no driver.
check_PROGRAMS += test/unit/unit_tests
test_unit_unit_tests_SOURCES = test/unit/host_test.cpp test/unit/route_test.cpp
test_unit_unit_tests_LDADD = src/libze.la -lgtest_main -lgtest
$(test_unit_unit_tests_OBJECTS): CXXFLAGS += $(quick_cxxflags)
