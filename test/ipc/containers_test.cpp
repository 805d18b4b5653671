// Processes that share a node and little else.
#include "test/support/fixtures/two_cards.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace ucxze::test
{
namespace
{

/// The command that starts a program in new namespaces, with or without root's rights.
std::vector<std::string> in_new(const std::vector<std::string>& namespaces)
{
    std::vector<std::string> command{"unshare", "--map-root-user", "--fork", "--kill-child"};
    command.insert(command.end(), namespaces.begin(), namespaces.end());
    return command;
}

const std::vector<std::string> own_pids{"--pid", "--mount-proc"};

class ipc_containers : public two_cards
{
    void SetUp() override
    {
        two_cards::SetUp();
        if (!IsSkipped() &&
            run_command(in_new({"--pid", "--mount-proc", "--net", "true"})).status != 0) {
            GTEST_SKIP() << "this machine refuses new namespaces";
        }
    }
};

/// Like a container's seccomp profile; and a change of ptrace settings ends the process.
void forbid_ptrace(uint32_t error)
{
    constexpr uint16_t load = BPF_LD | BPF_W | BPF_ABS;
    std::vector<sock_filter> program{BPF_STMT(load, offsetof(seccomp_data, nr))};
    const auto answer = [&program](uint32_t value, uint32_t verdict) {
        program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, 1));
        program.push_back(BPF_STMT(BPF_RET, verdict));
    };
    for (const uint32_t call : {SYS_ptrace, SYS_pidfd_open, SYS_pidfd_getfd, SYS_process_vm_readv,
                                SYS_process_vm_writev}) {
        answer(call, SECCOMP_RET_ERRNO | error);
    }
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_prctl, 1, 0));
    program.push_back(BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW));
    program.push_back(BPF_STMT(load, offsetof(seccomp_data, args)));
    answer(PR_SET_PTRACER, SECCOMP_RET_KILL_PROCESS);
    answer(PR_SET_DUMPABLE, SECCOMP_RET_KILL_PROCESS);
    program.push_back(BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW));
    const sock_fprog filter{static_cast<uint16_t>(program.size()), program.data()};
    CHECKED(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECKED(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

using ipc_rights = two_cards;

SUITE_TAGS(ipc_rights, "own_machine unsanitized");

TEST_F(ipc_rights, no_ptrace_right_is_needed_and_no_ptrace_setting_is_changed)
{
    for (const int error : {EPERM, ENOSYS}) {
        // LeakSanitizer works through ptrace.
        in_fresh_process({"ZESIM_DENY_PIDFD=y", "ASAN_OPTIONS=detect_leaks=0"}, [error] {
            forbid_ptrace(error);
            ASSERT_EQ(syscall(SYS_pidfd_getfd, 0, 0, 0), -1);
            ASSERT_EQ(errno, error);
            EXPECT_EQ(site_pair().round_trip(first_card, second_card), "copy");
        });
    }
}

/// Both processes have a buffer at one address, so a peer taken for oneself gives wrong bytes.
void expect_to_be_told_apart(bool pids_are_equal)
{
    site_pair pair({}, in_new(own_pids));
    ASSERT_EQ(pair.owner.call([](site&) { return getpid(); }) == getpid(), pids_are_equal);
    const offer own = pair.here.share({first_card, unpooled, unpooled % 5});
    offer remote = pair.owner.share(first_card, unpooled);
    ASSERT_TRUE(!pids_are_equal || own.address == remote.address);
    EXPECT_EQ(pair.round_trip(first_card, remote), "compute");
    EXPECT_HOLDS(pair.here.buffer(own), own.seed);
    pair.owner.call([=](site& there) { EXPECT_EQ(there.fetch(own), "copy"); });
}

SUITE_TAGS(ipc_containers, "own_machine unsanitized");

TEST_F(ipc_containers, separate_pid_namespaces_share_memory_even_with_equal_pids)
{
    expect_to_be_told_apart(false);
    peer_process([](peer_channel&) { expect_to_be_told_apart(true); }, {}, in_new(own_pids))
        .finish();
}

/// Rank 1 is in a network namespace of its own, so UCP's messages go through shared memory.
template <class Body>
void across_networks(Body body)
{
    const scoped_variables no_tcp(
        {"UCX_TLS=posix,self,ze_copy,ze_ipc", "UCX_NET_DEVICES=all", "UCX_POSIX_USE_PROC_LINK=n"});
    peer_process peer([body](peer_channel& parent) { body(parent, 1); }, {}, in_new({"--net"}));
    body(peer.channel(), 0);
}

TEST_F(ipc_containers, separate_networks_meet_in_a_shared_folder_and_leave_it_empty)
{
    char folder[] = "/tmp/ucx-ze-test-XXXXXX";
    CHECKED(mkdtemp(folder) != nullptr);
    const scoped_variables shared({std::string("UCX_ZE_IPC_SOCKET_DIR=") + folder});
    across_networks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        for (const operation how : all_operations) {
            EXPECT_EQ(talk.move(how, second_card, first_card, unpooled).by_ipc, unpooled);
        }
    });
    EXPECT_EQ(rmdir(folder), 0);
}

TEST_F(ipc_containers, separate_networks_without_a_folder_are_staged)
{
    across_networks([](peer_channel& channel, int rank) {
        conversation talk(channel, rank);
        expect_staging(talk);
        expect_logged_by_a_rank(channel, "network namespaces", "UCX_ZE_IPC_SOCKET_DIR");
    });
}

TEST_F(ipc_containers, render_nodes_without_a_by_path_folder_are_enough)
{
    const auto with_bare_devices = [](peer_channel&) {
        CHECKED(mount("none", "/dev", "tmpfs", 0, nullptr) == 0);
        CHECKED(mkdir("/dev/dri", 0755) == 0);
        for (const char* node : {"/dev/dri/renderD128", "/dev/dri/renderD129"}) {
            CHECKED(close(creat(node, 0666)) == 0);
        }
        EXPECT_EQ(site_pair().round_trip(first_card, second_card), "copy");
    };
    peer_process(with_bare_devices, {}, in_new({"--mount"})).finish();
}

} // namespace
} // namespace ucxze::test
