// ucx_ze_run: sets what a program needs for GPU memory, and becomes that program.
#include "tools/run/variables.h"

#include <fcntl.h>
#include <getopt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

namespace ucxze::run
{
namespace
{

using std::filesystem::path;

constexpr const char* usage =
    "Usage: ucx_ze_run [--bind=gpu|tile] [--print] [--] PROGRAM [ARGUMENT...]\n"
    "Runs an MPI or UCP program so that it can pass Level Zero memory, as in\n"
    "  mpirun -n 8 ucx_ze_run ./program\n"
    "It adds to your own settings and overrides none.\n"
    "\n"
    "  -b, --bind=UNIT  show each rank of a node only one gpu, or one tile, near its cores\n"
    "  -p, --print      print the variables that it would set, for a shell, and run nothing\n"
    "  -V, --version    print the version\n"
    "  -h, --help       print this text\n"
    "\n"
    "Exit status: the program's; 125 on an error of ucx_ze_run, 126 if the program cannot\n"
    "be run, 127 if it is not found.\n";

constexpr int own_error = 125;

struct options {
    std::string unit;
    bool only_prints = false;
    char** command = nullptr;
};

options read_options(int argc, char** argv)
{
    constexpr option known[] = {{"bind", required_argument, nullptr, 'b'},
                                {"print", no_argument, nullptr, 'p'},
                                {"version", no_argument, nullptr, 'V'},
                                {"help", no_argument, nullptr, 'h'},
                                {}};
    options chosen;
    for (int letter = 0; (letter = getopt_long(argc, argv, "+b:pVh", known, nullptr)) != -1;) {
        switch (letter) {
        case 'b':
            chosen.unit = optarg;
            if (chosen.unit != "gpu" && chosen.unit != "tile") {
                throw std::runtime_error("--bind='" + chosen.unit +
                                         "' is not valid: expected gpu or tile");
            }
            break;
        case 'p':
            chosen.only_prints = true;
            break;
        case 'V':
        case 'h':
            std::fputs(letter == 'h' ? usage : "ucx-ze " PACKAGE_VERSION "\n", stdout);
            std::exit(0);
        default:
            throw std::runtime_error("--help lists the options");
        }
    }
    chosen.command = argv + optind;
    if (optind == argc && !chosen.only_prints) {
        throw std::runtime_error("no program is named; --help shows how");
    }
    return chosen;
}

// Relative to this program, so that an installation may be moved; or where the build leaves them.
path modules_from(const path& programs)
{
    const path installed = programs / path(MODULE_FOLDER).lexically_relative(PROGRAM_FOLDER);
    for (const path& folder : {installed, programs / "../.libs"}) {
        if (exists(folder / "libuct_ze.so.0")) {
            return canonical(folder);
        }
    }
    throw std::runtime_error("the plugin is not in " + installed.lexically_normal().string() +
                             "; install ucx-ze again");
}

// Another process asks the driver, which would leave its mark on this one.
std::string mask_for(const path& programs, const std::string& unit)
{
    const path helper = programs / "ucx_ze_info";
    int ends[2];
    const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
        throw std::system_error(errno, std::generic_category(), "starting " + helper.string());
    }
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        setenv("UCX_MEM_EVENTS", "n", 1); // its hooks take 0.4 s
        execl(helper.c_str(), helper.c_str(), ("--mask=" + unit).c_str(), nullptr);
        std::perror(helper.c_str());
        _exit(own_error);
    }
    close(ends[1]);
    std::string line;
    for (char letter = 0; read(ends[0], &letter, 1) == 1;) {
        line += letter;
    }
    close(ends[0]);
    waitpid(child, nullptr, 0);
    if (!line.ends_with('\n')) {
        throw std::runtime_error("no " + unit + " could be chosen for --bind");
    }
    line.pop_back();
    return line;
}

std::string quoted_for_shell(const std::string& text)
{
    std::string quoted = "'";
    for (const char letter : text) {
        quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
    }
    return quoted + "'";
}

int launch(const options& chosen)
{
    const path programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    std::vector<variable> variables = variables_for(modules_from(programs));
    // A node without a GPU has no mask.
    if (const std::string mask = chosen.unit.empty() ? "" : mask_for(programs, chosen.unit);
        !mask.empty()) {
        variables.push_back({"ZE_AFFINITY_MASK", mask});
    }
    for (const auto& [name, value] : variables) {
        if (chosen.only_prints) {
            std::printf("export %s=%s\n", name.c_str(), quoted_for_shell(value).c_str());
        }
        setenv(name.c_str(), value.c_str(), 1);
    }
    if (chosen.only_prints) {
        return std::fflush(stdout) == 0 ? 0 : own_error;
    }
    execvp(chosen.command[0], chosen.command);
    const int cause = errno;
    std::fprintf(stderr, "ucx_ze_run: %s: %s\n", chosen.command[0], std::strerror(cause));
    return cause == ENOENT ? 127 : 126;
}

} // namespace
} // namespace ucxze::run

int main(int argc, char** argv)
{
    using namespace ucxze::run;
    try {
        return launch(read_options(argc, argv));
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "ucx_ze_run: %s\n", failure.what());
        return own_error;
    }
}
