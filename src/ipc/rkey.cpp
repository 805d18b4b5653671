#include "ipc/rkey.h"

#include <algorithm>
#include <cinttypes>

namespace ucxze::ipc
{
namespace
{

// One question to a key's owner.
struct inquiry {
    std::atomic<ucs_status_t> status{UCS_INPROGRESS};
    std::string cause; // set before the status

    void end(ucs_status_t outcome, const char* why)
    {
        cause = why;
        status = outcome;
    }
    // Empty while it is under way.
    std::optional<driver_result> result() const
    {
        const ucs_status_t now = status;
        if (now == UCS_INPROGRESS) {
            return std::nullopt;
        }
        return now == UCS_OK ? driver_result{} : driver_result::from_peer(now, cause.c_str());
    }
};

// Whether virtual mappings are still those of the key. One serves all operations that were posted
// before it is sent.
struct confirmation : inquiry {
    uintptr_t start = UINTPTR_MAX;
    uintptr_t stop = 0;
};

constexpr const char* revoked = "the remote key has been revoked";

} // namespace

struct rkey::leases : std::enable_shared_from_this<leases> {
    leases(const std::shared_ptr<importer>& imports, const packed_key& key, const device* near,
           bool is_for_one_message)
        : imports(imports), key(key), near(near), uses(imports->acquire(key, near)),
          puts_by_relay(key.is_revocable != 0 && !imports->is_own(key)),
          may_be_remapped(!is_for_one_message && uses.front().is_virtual)
    {
    }
    leases(const leases&) = delete;
    leases& operator=(const leases&) = delete;
    ~leases()
    {
        if (const auto alive = imports.lock(); alive && !process_life::is_forked_child()) {
            alive->release(uses);
        }
    }

    // Needs the lock.
    lease_uses::const_iterator use_at(uintptr_t address) const
    {
        return std::ranges::upper_bound(uses, address, {}, &lease_use::end);
    }

    // Lowers `bytes` to what one mapping holds. False, with only `where` set, if the lease has to
    // be renewed first.
    bool describe(buffer& side, direction way, uintptr_t address, size_t& bytes)
    {
        const std::lock_guard lock(mutex);
        const lease_use& covering = *use_at(address);
        bytes = std::min(bytes, covering.end - address);
        const bool needs_relay = covering.is_relayed || (way == direction::put && puts_by_relay);
        std::shared_ptr<const lease> held = covering.held.lock();
        if (!held || !held->is_usable() || (needs_relay && covering.through == nullptr)) {
            side.memory.where = covering.where;
            return false;
        }
        held->describe(side, address, bytes, needs_relay ? covering.through : nullptr);
        side.lease = std::move(held);
        return true;
    }

    // Joins the attempt under way, or starts one.
    std::shared_ptr<const inquiry> renew(importer& through, direction way)
    {
        std::unique_lock lock(mutex);
        if (renewal && !renewal->result()) {
            return renewal;
        }
        const std::shared_ptr<inquiry> attempt = renewal = std::make_shared<inquiry>();
        lock.unlock();
        through.acquire_later(key, near, way == direction::put && puts_by_relay,
                              [self = shared_from_this(), attempt,
                               &through](lease_uses fresh, ucs_status_t status, const char* cause) {
                                  if (status == UCS_OK) {
                                      const std::lock_guard lock(self->mutex);
                                      std::swap(self->uses, fresh);
                                  }
                                  through.release(fresh);
                                  attempt->end(status, cause);
                              });
        return attempt;
    }

    std::shared_ptr<const confirmation> join_confirmation(uintptr_t address, size_t bytes)
    {
        const std::lock_guard lock(mutex);
        if (!unsent) {
            unsent = std::make_shared<confirmation>();
        }
        unsent->start = std::min(unsent->start, address);
        unsent->stop = std::max(unsent->stop, address + bytes);
        return unsent;
    }

    // One at a time, so that a stream of operations shares them.
    void send_confirmation(importer& through)
    {
        std::unique_lock lock(mutex);
        if (!unsent || (sent && !sent->result())) {
            return;
        }
        const std::shared_ptr<confirmation> asked = sent = std::exchange(unsent, nullptr);
        packed_key part = key;
        part.start = asked->start;
        part.length = asked->stop - asked->start;
        part.digest = digest_of({use_at(asked->start), use_at(asked->stop - 1) + 1});
        lock.unlock();
        through.confirm_later(part, [asked](const lease_uses&, ucs_status_t status,
                                            const char* cause) { asked->end(status, cause); });
    }

    const std::weak_ptr<importer> imports;
    const packed_key key;
    const device* const near;
    std::mutex mutex;
    lease_uses uses;
    const bool puts_by_relay;
    const bool may_be_remapped;
    std::shared_ptr<inquiry> renewal;
    std::shared_ptr<confirmation> unsent;
    std::shared_ptr<confirmation> sent;
};

class rkey::pending_import final : public pending_buffer
{
public:
    pending_import(std::shared_ptr<leases> of_key, direction way, uintptr_t address,
                   std::shared_ptr<const inquiry> awaited)
        : leases_(std::move(of_key)), way_(way), address_(address), awaited_(std::move(awaited))
    {
    }

    std::optional<driver_result> resolve(buffer& side, size_t bytes) override
    {
        const std::optional<driver_result> answer = awaited_->result();
        if (answer && answer->failed()) {
            return answer;
        }
        if (answer && leases_->describe(side, way_, address_, bytes)) {
            side.pending = nullptr;
            return answer;
        }
        // A fresh lease can be revoked at once, by the invalidation of another key to its memory.
        const std::shared_ptr<importer> imports = leases_->imports.lock();
        if (!imports || (answer && ++attempts_ == most_attempts)) {
            return driver_result::from_peer(UCS_ERR_INVALID_ADDR, revoked);
        }
        if (answer) {
            awaited_ = leases_->renew(*imports, way_);
        } else if (leases_->may_be_remapped) {
            leases_->send_confirmation(*imports);
        }
        return std::nullopt;
    }

private:
    static constexpr unsigned most_attempts = 100'000;

    const std::shared_ptr<leases> leases_;
    const direction way_;
    const uintptr_t address_;
    std::shared_ptr<const inquiry> awaited_;
    unsigned attempts_ = 0;
};

rkey::rkey(const std::shared_ptr<importer>& imports, const packed_key& key, const device* near,
           bool is_for_one_message)
    : leases_(std::make_shared<leases>(imports, key, near, is_for_one_message))
{
}

void rkey::check_range(uintptr_t address, size_t bytes) const
{
    const packed_key& key = leases_->key;
    const size_t offset = address - key.start;
    if (offset > key.length || bytes > key.length - offset) {
        throw error(UCS_ERR_INVALID_ADDR,
                    format("%zu bytes at 0x%" PRIxPTR " lie outside the key's %" PRIu64
                           " bytes at 0x%" PRIx64,
                           bytes, address, key.length, key.start));
    }
}

size_t rkey::locate(buffer& side, direction way, uintptr_t address, size_t bytes) const
{
    if (leases_->describe(side, way, address, bytes) && !leases_->may_be_remapped) {
        return bytes;
    }
    side = {.memory = {.where = side.where()}, .lease = {}, .keep = {}};
    const std::shared_ptr<importer> imports = leases_->imports.lock();
    if (!imports) {
        throw error(UCS_ERR_INVALID_ADDR, revoked);
    }
    imports->check_peer(leases_->key);
    const auto pending = std::make_shared<pending_import>(
        leases_, way, address,
        leases_->may_be_remapped ? leases_->join_confirmation(address, bytes)
                                 : leases_->renew(*imports, way));
    side.pending = pending.get();
    side.lease = pending;
    return bytes;
}

std::vector<copy_request> cut_at_mappings(copy_request& request, direction way, const rkey& key,
                                          uintptr_t remote, memtype_cache& memory)
{
    const auto limit = [&](copy_request& part, size_t done, size_t left) {
        part.bytes = key.locate(part.remote(way), way, remote + done, left);
        // Another card writes to our memory through an import too.
        buffer& to = part.to;
        if (way == direction::get && !to.memory.shareable &&
            to.where().kind == memory_kind::device &&
            crosses_cards(part.from.where(), to.where())) {
            const auto start = reinterpret_cast<uintptr_t>(to.address);
            if (const allocation mapping = memory.verify(start); mapping.shareable) {
                part.bytes = std::min(part.bytes, mapping.end() - start);
                to.set(mapping, start, part.bytes);
            }
        }
    };
    const size_t bytes = request.bytes;
    key.check_range(remote, bytes);
    limit(request, 0, bytes);
    std::vector<copy_request> others;
    for (size_t done = request.bytes; done < bytes; done += others.back().bytes) {
        const buffer& first = request.local(way);
        copy_request& part = others.emplace_back();
        part.local(way).set(first.memory, reinterpret_cast<uintptr_t>(first.address) + done,
                            bytes - done);
        limit(part, done, bytes - done);
    }
    return others;
}

} // namespace ucxze::ipc
