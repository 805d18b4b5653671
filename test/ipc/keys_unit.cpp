// Packed keys, and the cache of leases that they look up.
#include "base/util/hash.h"
#include "ipc/import_cache.h"
#include "test/base/with_core.h"

#include <sys/epoll.h>

#include <cstring>

namespace ucxze::ipc
{
namespace
{

ucs_status_t status_of_parsing(const packed_key& key)
{
    try {
        const packed_key parsed = packed_key::parse(&key);
        return std::memcmp(&parsed, &key, sizeof key) == 0 ? UCS_OK : UCS_ERR_IO_ERROR;
    } catch (const error& failure) {
        return failure.status();
    }
}

TEST(packed_keys, parse_only_when_whole_and_of_this_version)
{
    const packed_key key = packed_key{.process_id = 7, .start = 4096, .length = 100}.sealed();
    EXPECT_EQ(status_of_parsing(key), UCS_OK);
    packed_key changed = key;
    ++changed.length;
    EXPECT_EQ(status_of_parsing(changed), UCS_ERR_INVALID_PARAM);
    changed.length = UINT64_MAX;
    EXPECT_EQ(status_of_parsing(changed.sealed()), UCS_ERR_INVALID_PARAM);
    changed = key;
    changed.version = 1;
    EXPECT_EQ(status_of_parsing(changed.sealed()), UCS_ERR_UNREACHABLE);
}

class lease_cache : public with_core
{
protected:
    static constexpr uint64_t peer = 5;

    /// A lease of 100 bytes that needs no import, and that no key uses.
    std::weak_ptr<lease> add(uintptr_t base, uint64_t buffer_id, uint32_t epoch = 0)
    {
        const message grant{.flags = message::relayed,
                            .epoch = epoch,
                            .lease = ++last_id_,
                            .address = base,
                            .size = 100,
                            .buffer_id = buffer_id};
        const ipc_resources shared{
            parts->for_transfers(), 1, parts->fds, parts->releases, parts->memory, parts->exports,
            parts->imports};
        const auto made = std::make_shared<lease>(shared, link_, connection, grant,
                                                  file_descriptor(), place::memory_of(gpu));
        cache.insert(peer, made);
        cache.release({lease_use(made)});
        return made;
    }
    static packed_key key_to(uintptr_t start, size_t length,
                             std::initializer_list<uint64_t> buffer_ids)
    {
        packed_key key{.process_id = peer, .start = start, .length = length};
        for (const uint64_t each : buffer_ids) {
            key.digest = mix(key.digest, each);
        }
        return key;
    }

    const connection_state connection =
        std::make_shared<shared_page<connection_page>>(shared_page<connection_page>::make_file());
    import_cache cache{{.count = 2, .bytes = SIZE_MAX}, parts->stats};

private:
    const file_descriptor epoll_{epoll_create1(0), "epoll_create1"};
    // Leads nowhere.
    const std::shared_ptr<channel> link_ = std::make_shared<channel>(
        0, file_descriptor(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket"), nullptr, epoll_.get());
    uint64_t last_id_ = 0;
};

TEST_F(lease_cache, serves_a_key_only_from_its_own_peers_allocations_and_epoch)
{
    add(1000, 11);
    add(1100, 13, 1);
    EXPECT_EQ(cache.use_all(key_to(1050, 50, {11})).size(), 1U);
    EXPECT_EQ(cache.use_all(key_to(1050, 50, {12})).size(), 0U);
    EXPECT_EQ(cache.use_all(key_to(999, 50, {11})).size(), 0U);
    packed_key both = key_to(1050, 100, {11, 13});
    EXPECT_EQ(cache.use_all(both).size(), 0U) << "it was packed before an invalidation";
    both.epoch = 1;
    EXPECT_EQ(cache.use_all(both).size(), 2U);
    ++both.process_id;
    EXPECT_EQ(cache.use_all(both).size(), 0U);
}

TEST_F(lease_cache, evicts_the_oldest_idle_lease_and_never_one_in_use)
{
    const std::array leases{add(1000, 11), add(2000, 13)};
    const lease_uses uses = cache.use_all(key_to(1000, 1, {11}));
    const auto newest = add(3000, 15);
    EXPECT_FALSE(leases[0].expired());
    EXPECT_TRUE(leases[1].expired());
    cache.withdraw(peer, uses[0].id, false);
    EXPECT_FALSE(leases[0].expired());
    cache.release(uses);
    EXPECT_TRUE(leases[0].expired());
    cache.remove_all(peer);
    EXPECT_TRUE(newest.expired());
}

TEST_F(lease_cache, a_new_lease_replaces_those_it_overlaps_and_only_its_peer_can_revoke_it)
{
    const auto old = add(1000, 11);
    const auto replacing = add(1050, 13);
    EXPECT_TRUE(old.expired());
    const lease_uses uses = cache.use_all(key_to(1050, 100, {13}));
    cache.withdraw(peer + 1, uses.at(0).id, true);
    EXPECT_FALSE(replacing.expired());
    cache.withdraw(peer, uses[0].id, true);
    EXPECT_TRUE(replacing.expired());
}

} // namespace
} // namespace ucxze::ipc
