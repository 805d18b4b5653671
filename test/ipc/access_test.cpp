// Who gets an fd, and what becomes of bad keys and bad messages. Every socket here belongs to an
// exporter that the test has started, or to its own mock.
#include "test/support/fixtures/two_cards.h"
#include "test/support/fixtures/wire_end.h"

#include <sys/mman.h>
#include <unistd.h>

namespace ucxze::test
{
namespace
{

using ipc::message;
using ipc::message_type;
using ipc::packed_key;

constexpr uid_t nobody = 65534;

class ipc_access : public two_cards
{
protected:
    void SetUp() override
    {
        two_cards::SetUp();
        if (!IsSkipped()) {
            pair_.emplace();
            remote_ = pair_->owner.share(first_card, 20 * kib);
            key_ = read_as<packed_key>(remote_.packed());
        }
    }

    ucs_status_t unpack(const byte_vector& packed) const
    {
        return pair_->here.uct.unpack(packed).status();
    }
    wire_end connect() const { return wire_end::connect(key_.process_id); }
    void expect_service() { EXPECT_EQ(pair_->round_trip(ze_host, first_card), "copy"); }
    size_t owners_fds()
    {
        return pair_->owner.call([](site&) {
            simulator()->live();
            return open_fds();
        });
    }

    /// Unpacks and uses a key through a mock exporter, which passes the owner's answers through
    /// `change`, and the probe's questions through `change_probe`. Returns the first error.
    ucs_status_t through_mock(
        const app_buffer& local, const std::function<void(packet&)>& change,
        const std::function<void(message&)>& change_probe = [](message&) {});

    std::optional<site_pair> pair_;
    offer remote_;
    packed_key key_;
    std::mt19937_64 random_{5};
};

message request_for(const packed_key& key)
{
    return {.type = message_type::fetch, .secret = key.secret, .address = key.start};
}

bool gets_fd(const packed_key& key, const message& request)
{
    return wire_end::connect(key.process_id).ask(request).attached != nullptr;
}

/// An address for a mock, which no other run of this test can have.
uint64_t mock_id(const packed_key& real)
{
    return real.process_id ^ fresh_seed();
}

SUITE_TAGS(ipc_access, "own_machine");

TEST_F(ipc_access, an_fd_needs_the_whole_token_and_an_address_that_it_covers)
{
    const packed_key other = read_as<packed_key>(pair_->owner.share(first_card, unpooled).packed());
    EXPECT_NE(other.secret[0], key_.secret[0]);
    EXPECT_NE(other.secret[1], key_.secret[1]);
    for (const message_type type : {message_type::fetch, message_type::probe}) {
        message request = request_for(key_);
        request.type = type;
        EXPECT_TRUE(gets_fd(key_, request));
        for (size_t bit = 0; bit < 128; ++bit) {
            message wrong = request;
            wrong.secret[bit / 64] ^= uint64_t{1} << bit % 64;
            EXPECT_FALSE(gets_fd(key_, wrong)) << "bit " << bit;
        }
        for (const uint64_t address : {key_.start - 1, key_.start + key_.length, other.start}) {
            request.address = address;
            EXPECT_FALSE(gets_fd(key_, request));
        }
    }
}

TEST_F(ipc_access, no_fd_is_given_after_deregistration)
{
    ASSERT_TRUE(gets_fd(key_, request_for(key_)));
    pair_->owner.call([shared = remote_](site& there) { there.deregister(shared); });
    EXPECT_FALSE(gets_fd(key_, request_for(key_)));
    EXPECT_EQ(unpack(remote_.packed()), UCS_ERR_UNREACHABLE);
    expect_logged_once("no longer registered", "keep memory registered");
}

// UCP's cache keeps a registration, and so its token, for a while after the memory is freed.
TEST_F(ipc_access, a_token_never_opens_a_later_allocation_at_its_address)
{
    const offer freed = pair_->owner.share(first_card, unpooled);
    const packed_key old = read_as<packed_key>(freed.packed());
    pair_->owner.free(freed);
    EXPECT_FALSE(gets_fd(old, request_for(old)));
    ASSERT_EQ(pair_->owner.share(first_card, unpooled).address, freed.address);
    EXPECT_FALSE(gets_fd(old, request_for(old)));
    EXPECT_EQ(unpack(freed.packed()), UCS_ERR_UNREACHABLE);
    expect_logged_once("freed", "keep memory registered");
}

TEST_F(ipc_access, another_user_is_neither_served_nor_trusted)
{
    const auto as_nobody = [key = key_](peer_channel& parent) {
        if (seteuid(nobody) != 0) {
            parent.send(uint64_t{0});
            GTEST_SKIP() << "only root can become another user";
        }
        EXPECT_FALSE(gets_fd(key, request_for(key)));
        const uint64_t id = mock_id(key);
        const wire_end mock = wire_end::listen(id);
        CHECKED(seteuid(getuid()) == 0);
        parent.send(id);
        EXPECT_TRUE(mock.accept().receive().bytes.empty()) << "the token went to another user";
    };
    peer_process stranger(as_nobody);
    packed_key theirs = key_;
    theirs.process_id = stranger.channel().receive<uint64_t>();
    if (theirs.process_id != 0) {
        EXPECT_EQ(unpack(resealed(theirs)), UCS_ERR_UNREACHABLE);
        expect_logged_once("another user", "the same user");
        expect_service();
        pair_->owner.call([](site&) { expect_logged_once("another user", "the same user"); });
    }
}

TEST_F(ipc_access, a_truncated_or_altered_key_is_refused_even_when_its_memory_is_cached)
{
    pair_->here.fetch(remote_);
    const byte_vector whole = remote_.packed();
    for (size_t place = 0; place < whole.size(); ++place) {
        byte_vector truncated(whole.begin(), whole.begin() + long(place));
        truncated.resize(whole.size(), ~whole.back()); // whatever follows it in memory
        EXPECT_NE(unpack(truncated), UCS_OK) << "cut at " << place;
        for (int bit = 0; bit < 8; ++bit) {
            byte_vector altered = whole;
            altered[place] ^= 1 << bit;
            EXPECT_EQ(unpack(altered), place == offsetof(packed_key, version)
                                           ? UCS_ERR_UNREACHABLE
                                           : UCS_ERR_INVALID_PARAM)
                << "byte " << place;
        }
    }
    EXPECT_FALSE(take_messages("truncated or altered").empty());
    EXPECT_FALSE(take_messages("version").empty());
}

TEST_F(ipc_access, a_key_of_another_version_is_read_no_further_than_its_version)
{
    ++key_.version;
    const size_t page = getpagesize();
    const owned<void*> pages(mmap(nullptr, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                             [page](void* start) { munmap(start, 2 * page); });
    CHECKED(mprotect(pages.get(), page, PROT_READ | PROT_WRITE) == 0);
    constexpr size_t length = offsetof(packed_key, epoch);
    void* const last_bytes =
        std::memcpy(static_cast<char*>(pages.get()) + page - length, &key_, length);
    for (int attempt = 0; attempt < 2; ++attempt) {
        uct_rkey_bundle_t bundle{};
        EXPECT_EQ(uct_rkey_unpack(pair_->here.uct.component(), last_bytes, &bundle),
                  UCS_ERR_UNREACHABLE);
    }
    expect_logged_once("has version " + std::to_string(key_.version), "one release");
}

TEST_F(ipc_access, a_transfer_outside_the_keys_range_is_refused)
{
    const remote_start start = pair_->here.hold(remote_);
    const app_buffer local(ze_host, remote_.size + 1);
    const uint64_t end = start.address + remote_.size;
    const std::vector<std::pair<uint64_t, size_t>> ranges{{start.address - 1, 1},
                                                          {start.address - 1, 2},
                                                          {start.address, remote_.size + 1},
                                                          {end - 1, 2},
                                                          {end, 1},
                                                          {0, 1},
                                                          {UINT64_MAX, 2}};
    for (const rma_op direction : both_directions) {
        for (const auto& [address, size] : ranges) {
            EXPECT_EQ(
                pair_->here.uct.transfer(direction, {local.data(), size}, {address, start.key}),
                UCS_ERR_INVALID_ADDR);
            EXPECT_EQ(take_messages("outside the key").size(), 1U);
        }
    }
    EXPECT_HOLDS(local, local.seed());
    EXPECT_EQ(pair_->round_trip(ze_host, remote_), "copy");
}

TEST_F(ipc_access, fuzzed_keys_with_a_good_checksum_are_refused_or_read_the_owners_bytes)
{
    const app_buffer local(ze_host, 64);
    const byte_vector contents = pattern(remote_.seed, remote_.size);
    int accepted = 0;
    for (int round = 0; round < 1500; ++round) {
        auto key = read_as<packed_key>(mutated(remote_.packed(), sizeof(packed_key), random_));
        key.process_id = key_.process_id; // it names the socket
        const remote_key unpacked = pair_->here.uct.unpack(resealed(key));
        TRACE("round " << round);
        if (unpacked.status() != UCS_OK) {
            ASSERT_TRUE(unpacked.status() == UCS_ERR_UNREACHABLE ||
                        unpacked.status() == UCS_ERR_INVALID_PARAM);
            continue;
        }
        ++accepted;
        const size_t size = std::min<size_t>(key.length, local.size());
        for (const uint64_t address : {key.start, key.start + key.length - size}) {
            ASSERT_OK(pair_->here.uct.transfer(rma_op::get, {local.data(), size},
                                               {address, unpacked.get()}));
            if (const size_t offset = address - remote_.address; offset <= remote_.size - size) {
                ASSERT_EQ(std::memcmp(local.data(), &contents[offset], size), 0);
            }
        }
    }
    EXPECT_GT(accepted, 100);
    EXPECT_GT(take_messages("ze_ipc").size(), 0U);
    expect_service();
}

TEST_F(ipc_access, fuzzed_requests_get_no_fd_without_the_token_and_cost_the_owner_none)
{
    pair_->here.fetch(remote_);
    const size_t fds = owners_fds();
    const shared_fd unwanted = own_fd(memfd_create("unwanted", MFD_CLOEXEC));
    int granted = 0;
    for (int round = 0; round < 1500; ++round) {
        TRACE("round " << round);
        packet sent{mutated(bytes_of(request_for(key_)), offsetof(message, reason), random_),
                    round % 4 == 0 ? unwanted : nullptr};
        const message asked = sent.content();
        if (round % 10 == 0) {
            sent.bytes.resize(random_() % (2 * sizeof(message)));
        }
        const wire_end client = connect();
        client.send(sent);
        // Some requests have no answer, so one that has follows.
        if (client.ask({.type = message_type::fetch}).attached) {
            ++granted;
            ASSERT_EQ(sent.bytes.size(), sizeof(message));
            ASSERT_EQ(asked.version, ipc::wire_version);
            ASSERT_EQ(asked.secret, key_.secret);
            ASSERT_LT(asked.address - key_.start, key_.length);
        }
    }
    EXPECT_GT(granted, 100);
    // Probes that overlap leave a few more test buffers in the owner's pool.
    wait_until(
        "the owner's fds to close", [&] { return owners_fds() <= fds + 4; }, 10s);
    pair_->owner.call([](site&) { take_messages("no page came with the request"); });
    expect_service();
}

TEST_F(ipc_access, clients_that_stall_or_never_read_block_nobody)
{
    const size_t fds = owners_fds();
    std::vector<wire_end> stalled;
    while (stalled.size() < 600) {
        stalled.push_back(connect());
    }
    // Answers pile up, each with an fd, until the owner hangs up.
    const wire_end deaf = connect();
    message request = request_for(key_);
    wait_until("the owner to hang up", [&] {
        ++request.lease;
        return !deaf.send({bytes_of(request), nullptr}) && errno != EAGAIN;
    });
    expect_service();
    EXPECT_LT(owners_fds(), fds + 300);
}

TEST_F(ipc_access, a_crowd_that_arrives_with_a_client_does_not_push_it_out)
{
    pair_->owner.peer.process().pause();
    const wire_end client = connect();
    client.send({bytes_of(request_for(key_)), nullptr});
    std::vector<wire_end> crowd;
    while (crowd.size() < 600) {
        crowd.push_back(connect());
    }
    pair_->owner.peer.process().resume();
    EXPECT_NE(client.receive().attached, nullptr);
}

ucs_status_t ipc_access::through_mock(const app_buffer& local,
                                      const std::function<void(packet&)>& change,
                                      const std::function<void(message&)>& change_probe)
{
    packed_key key = key_;
    key.process_id = mock_id(key_);
    std::optional<wire_end> listener = wire_end::listen(key.process_id);
    std::optional<wire_end> importer;
    const wire_end owner = connect();
    std::optional<remote_key> unpacked;
    in_threads(2, [&](int index) {
        if (index == 0) {
            unpacked.emplace(pair_->here.uct.component(), resealed(key));
            return;
        }
        importer = listener->accept();
        listener.reset();
        message question = importer->receive().content();
        for (; question.type != message_type::fetch; question = importer->receive().content()) {
            if (question.type != message_type::release && question.type != message_type::hello) {
                change_probe(question);
                const packet verdict = owner.ask(question);
                importer->send(verdict);
                if ((verdict.content().flags & message::wrong_data) != 0) {
                    return;
                }
            }
        }
        packet answer = owner.ask(question);
        const message honest = answer.content();
        change(answer);
        importer->send(answer);
        // A stale digest brings a second question, and a message that is no answer a long wait.
        const bool answers = answer.bytes.size() == sizeof(message) &&
                             answer.content().type == honest.type &&
                             answer.content().buffer_id == honest.buffer_id;
        if (!answers) {
            importer.reset();
        }
    });
    return unpacked->status() != UCS_OK
               ? unpacked->status()
               : pair_->here.uct.transfer(rma_op::get, local, {key.start, unpacked->get()});
}

TEST_F(ipc_access, a_grant_that_its_fd_does_not_bear_out_is_refused)
{
    const app_buffer local(ze_host, remote_.size);
    ASSERT_OK(through_mock(local, [](packet&) {}));
    EXPECT_HOLDS(local, remote_.seed);
    EXPECT_EQ(through_mock(local, [](packet& answer) { answer.attached = nullptr; }),
              UCS_ERR_UNREACHABLE);
    EXPECT_EQ(through_mock(local,
                           [](packet& answer) {
                               answer.attached = own_fd(memfd_create("plain", MFD_CLOEXEC));
                           }),
              UCS_ERR_UNREACHABLE);
    const auto beyond_the_end = [](packet& answer) {
        message grant = answer.content();
        grant.offset += grant.object_size;
        grant.object_size *= 2;
        answer.bytes = bytes_of(grant);
    };
    EXPECT_EQ(through_mock(local, beyond_the_end), UCS_ERR_UNREACHABLE);
    EXPECT_FALSE(take_messages("slower route").empty());
}

// As if the importer's write had read back well through its own import, and gone astray.
TEST_F(ipc_access, a_probe_fails_unless_the_owner_too_sees_what_the_importer_wrote)
{
    const auto expect_other_data = [](message& question) {
        question.buffer_id += question.type == message_type::check ? 1 : 0;
    };
    EXPECT_EQ(through_mock(
                  {ze_host, remote_.size}, [](packet&) {}, expect_other_data),
              UCS_ERR_UNREACHABLE);
    expect_logged_once("wrong data", "update the driver");
}

TEST_F(ipc_access, fuzzed_answers_never_crash_the_importer_or_leave_it_an_fd)
{
    const app_buffer local(ze_host, remote_.size);
    ASSERT_OK(through_mock(local, [](packet&) {}));
    expect_imports(0);
    const size_t fds = open_fds();
    int accepted = 0;
    for (int round = 0; round < 200; ++round) {
        const ucs_status_t status = through_mock(local, [&](packet& answer) {
            answer.bytes = mutated(answer.bytes, offsetof(message, reason) + 8, random_);
            if (round % 10 == 0) {
                answer.bytes.resize(random_() % (2 * sizeof(message)));
            }
        });
        ASSERT_TRUE(status == UCS_OK || status == UCS_ERR_UNREACHABLE)
            << "round " << round << ": " << ucs_status_string(status);
        accepted += status == UCS_OK ? 1 : 0;
    }
    EXPECT_GT(accepted, 20);
    EXPECT_HOLDS(local, local.read()); // its guards
    EXPECT_FALSE(take_messages("slower route").empty());
    expect_imports(0);
    wait_until("the importer's fds to close", [&] { return open_fds() <= fds; });
    expect_service();
}

} // namespace
} // namespace ucxze::test
