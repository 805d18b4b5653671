// config/place_modules.sh tells our modules from others of the same name by this text.
__attribute__((used, retain)) static const char module_mark[] = "A module of the ucx-ze project";
