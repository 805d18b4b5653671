# Each test folder includes its own Makefile.inc here.
include test/i915/Makefile.inc
