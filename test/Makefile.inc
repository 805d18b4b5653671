# Each test folder includes its own Makefile.inc here.
