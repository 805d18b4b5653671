#include "test/tags.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

namespace ucxze::test
{
namespace
{

using words = std::set<std::string>;

words words_of(const char* text)
{
    std::istringstream stream(text != nullptr ? text : "");
    return {std::istream_iterator<std::string>(stream), {}};
}

/// By "suite." or "suite.test".
std::map<std::string, words>& tagged()
{
    static std::map<std::string, words> all;
    return all;
}

bool is_known(const std::string& tag)
{
    const bool known = words_of("faults own_machine no_driver other_programs unsanitized raw_pages "
                                "large exhaustive ordering network threads interposer windows")
                           .contains(tag);
    if (!known) {
        std::printf("no tag is called '%s'; see test/tags.h\n", tag.c_str());
    }
    return known;
}

bool is_chosen(const words& tags, const words& choice)
{
    const auto is_wanted = [](const std::string& tag) { return !tag.starts_with('-'); };
    return std::ranges::none_of(tags,
                                [&](const auto& tag) { return choice.contains("-" + tag); }) &&
           (std::ranges::none_of(choice, is_wanted) ||
            std::ranges::any_of(tags, [&](const auto& tag) { return choice.contains(tag); }));
}

} // namespace

bool add_tags(const char* suite, const char* test, const char* tags)
{
    return tagged().emplace(std::string(suite) + "." + test, words_of(tags)).second;
}

int run_tagged_tests()
{
    const words choice = words_of(std::getenv("TEST_TAGS"));
    bool is_sound = std::ranges::all_of(choice, [](const std::string& tag) {
        return is_known(tag.substr(tag.starts_with('-') ? 1 : 0));
    });
    std::map<std::string, words> unused = tagged();
    std::string left_out;
    const testing::UnitTest& all = *testing::UnitTest::GetInstance();
    for (int suite = 0; suite < all.total_test_suite_count(); ++suite) {
        const testing::TestSuite& tests = *all.GetTestSuite(suite);
        const std::string prefix = std::string(tests.name()) + ".";
        for (int index = 0; index < tests.total_test_count(); ++index) {
            const std::string name = prefix + tests.GetTestInfo(index)->name();
            words tags;
            for (const std::string& key : {prefix, name.substr(0, name.find('/'))}) {
                tags.insert(tagged()[key].begin(), tagged()[key].end());
                unused.erase(key);
            }
            is_sound &= std::ranges::all_of(tags, is_known);
            left_out += is_chosen(tags, choice) ? "" : ":" + name;
        }
    }
    for (const auto& [name, tags] : unused) {
        std::printf("%s has tags, and does not exist\n", name.c_str());
    }
    if (!left_out.empty()) {
        const std::string filter = GTEST_FLAG_GET(filter);
        GTEST_FLAG_SET(filter,
                       filter + (filter.find('-') == std::string::npos ? "-" : "") + left_out);
    }
    return is_sound && unused.empty() ? RUN_ALL_TESTS() : 1;
}

} // namespace ucxze::test
