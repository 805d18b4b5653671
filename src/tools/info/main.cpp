// ucx_ze_info: prints the node as the plugin sees it, and checks it.
#include "base/util/config_parser.h"
#include "tools/info/binding.h"
#include "tools/info/check.h"
#include "tools/info/child_process.h"
#include "tools/info/survey.h"

#include <fcntl.h>
#include <getopt.h>
#include <unistd.h>

namespace ucxze::info
{
namespace
{

constexpr const char* usage =
    "Usage: ucx_ze_info [--json] [--check [--size=SIZE]]\n"
    "Prints the node's Level Zero devices, which of them reach each other, the route for\n"
    "each pair of buffers, and the UCX and the plugin in use.\n"
    "\n"
    "  -c, --check      also move known data over every route and pair, across processes\n"
    "                   too; print latency, bandwidth and settings fitted to them\n"
    "  -s, --size=SIZE  the size at which --check measures bandwidth, 4K to 1G (16M)\n"
    "  -j, --json       print JSON\n"
    "  -V, --version    print the version\n"
    "  -h, --help       print this text\n"
    "\n"
    "Exit status: 0 if all is well, 1 on a failure or with no GPU, 2 on a usage error.\n";

struct options {
    bool wants_json = false;
    bool wants_check = false;
    std::optional<size_t> size;
    std::optional<std::string> child_mask;
    std::optional<std::string> unit_to_bind; // for ucx_ze_run
};

[[noreturn]] void refuse(const std::string& complaint)
{
    std::fprintf(stderr, "ucx_ze_info: %s\n", complaint.c_str());
    std::exit(2);
}

size_t read_size(const char* text)
{
    const setting_type& type = setting_types::size_limit;
    size_t size = 0;
    if (!type.is_valid(text) || type.parser.read(text, &size, type.parser.arg) != 1 ||
        size < (4 << 10) || size > (1 << 30)) {
        refuse(
            format("--size='%s' is not valid: expected a size from 4K to 1G, such as 16M", text));
    }
    return size;
}

options read_options(int argc, char** argv)
{
    constexpr option known[] = {
        {"check", no_argument, nullptr, 'c'},      {"size", required_argument, nullptr, 's'},
        {"json", no_argument, nullptr, 'j'},       {"version", no_argument, nullptr, 'V'},
        {"help", no_argument, nullptr, 'h'},       {"child", required_argument, nullptr, 'w'},
        {"mask", required_argument, nullptr, 'm'}, {}};
    options chosen;
    for (int letter = 0; (letter = getopt_long(argc, argv, "cs:jVh", known, nullptr)) != -1;) {
        switch (letter) {
        case 'c':
            chosen.wants_check = true;
            break;
        case 's':
            chosen.size = read_size(optarg);
            break;
        case 'j':
            chosen.wants_json = true;
            break;
        case 'w':
            chosen.child_mask = optarg;
            break;
        case 'm':
            chosen.unit_to_bind = optarg;
            break;
        case 'V':
        case 'h':
            std::fputs(letter == 'h' ? usage : "ucx-ze " PACKAGE_VERSION "\n", stdout);
            std::exit(0);
        default:
            refuse("--help lists the options");
        }
    }
    if (optind < argc) {
        refuse(format("unexpected argument '%s'; --help lists the options", argv[optind]));
    }
    if (chosen.size && !chosen.wants_check) {
        refuse("--size is for --check");
    }
    return chosen;
}

// UCX may log from its own thread, and from its destructors.
struct log_queue {
    std::mutex mutex;
    std::vector<std::pair<std::string, bool>> messages;

    static log_queue& instance()
    {
        static auto* const only = new log_queue;
        return *only;
    }

    static void push(const char* message, bool is_error)
    {
        const std::lock_guard lock(instance().mutex);
        instance().messages.emplace_back(message, is_error);
    }

    static void drain(report& findings, const std::string& where)
    {
        const std::lock_guard lock(instance().mutex);
        for (const auto& [message, is_error] : std::exchange(instance().messages, {})) {
            findings.note_logged(where, message, is_error);
        }
    }
};

void examine(report& findings, const options& chosen)
{
    const bool is_loaded = survey_ucx(findings);
    const settings config = settings::read();
    log_queue::drain(findings, "UCX");
    if (!node::has_gpu()) {
        explain_missing_gpu(findings);
        return;
    }
    const auto parts = core::open(config);
    survey_gpus(findings, *parts);
    log_queue::drain(findings, "probing the devices");
    if (chosen.wants_check && is_loaded) {
        check_node(findings, *parts, chosen.size.value_or(default_large_size));
    }
}

int run(const options& chosen)
{
    // UCX and drivers print to stdout, which is for the report alone.
    std::FILE* const out = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w");
    if (out == nullptr) {
        throw_errno("opening the standard output");
    }
    dup2(STDERR_FILENO, STDOUT_FILENO);
    if (chosen.unit_to_bind) {
        std::fprintf(out, "%s\n", mask_for_rank(chosen.unit_to_bind == "tile").c_str());
        return std::fclose(out);
    }
    divert_log(log_queue::push);

    report findings;
    try {
        examine(findings, chosen);
    } catch (const error& failure) {
        findings.note(
            severity::failure, "Level Zero",
            format("%s; end other users of the GPU, and look for a hang or reset in dmesg",
                   failure.what()));
    }
    log_queue::drain(findings, "Level Zero");
    chosen.wants_json ? findings.print_json(out) : findings.print_text(out);
    if (std::fclose(out) != 0) {
        throw_errno("writing the report");
    }
    return findings.count(severity::failure) == 0 ? 0 : 1;
}

} // namespace
} // namespace ucxze::info

int main(int argc, char** argv)
{
    using namespace ucxze::info;
    try {
        const options chosen = read_options(argc, argv);
        return chosen.child_mask ? serve_orders(*chosen.child_mask) : run(chosen);
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "ucx_ze_info: %s\n", failure.what());
        return 1;
    }
}
