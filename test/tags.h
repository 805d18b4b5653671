// Tags say where a test is worth running. TEST_TAGS in the environment chooses by them: "threads"
// runs only those with that tag, and "-large -faults" all but those with either.
#pragma once

namespace ucxze::test
{

/// `tags` are among these, with spaces between:
///   faults          makes the simulator's default machine fail, hang or lose a device
///   own_machine     sets up simulated machines of its own, whatever it runs on
///   no_driver       checks files or the test support, which no driver affects
///   other_programs  runs programs that are not built for a sanitizer
///   unsanitized     cannot pass under a sanitizer, or is slow there and adds little
///   raw_pages       reads a dma-buf as a network card would
///   large           moves hundreds of MiB, or takes seconds by design
///   exhaustive      repeats what quicker tests show, for every pair or every call
///   ordering        could be upset by slow engines
///   network         is also run with TCP as the only way between processes
///   threads         has several threads at work in the plugin
///   interposer      needs MPI's interposer, and not only the components
///   windows         needs Open MPI's osc ucx
bool add_tags(const char* suite, const char* test, const char* tags);

/// RUN_ALL_TESTS, within GoogleTest's filter. Fails if a tag or a tagged test does not exist.
int run_tagged_tests();

#define SUITE_TAGS(suite, tags) const bool suite##_tags = ::ucxze::test::add_tags(#suite, "", tags)
#define TEST_TAGS(suite, name, tags)                                                               \
    const bool suite##_##name##_tags = ::ucxze::test::add_tags(#suite, #name, tags)

} // namespace ucxze::test
