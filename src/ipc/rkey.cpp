#include "ipc/rkey.h"

#include <algorithm>
#include <cinttypes>

namespace ucxze::ipc
{
namespace
{

// One attempt to lease a key's range again.
struct renewal {
    std::atomic<ucs_status_t> status{UCS_INPROGRESS};
    std::string cause; // set before the status
};

constexpr const char* revoked = "the remote key has been revoked";

} // namespace

struct rkey::leases : std::enable_shared_from_this<leases> {
    leases(const std::shared_ptr<importer>& imports, const packed_key& key, const device* near)
        : imports(imports), key(key), near(near), uses(imports->acquire(key, near))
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

    // Lowers `bytes` to what one mapping holds. False, with only `where` set, if it is revoked.
    bool describe(buffer& side, uintptr_t address, size_t& bytes)
    {
        const std::lock_guard lock(mutex);
        const lease_use& covering = *std::ranges::upper_bound(uses, address, {}, &lease_use::end);
        bytes = std::min(bytes, covering.end - address);
        std::shared_ptr<const lease> held = covering.held.lock();
        if (!held || held->is_revoked) {
            side.memory.where = covering.where;
            return false;
        }
        held->describe(side, address, bytes);
        side.lease = std::move(held);
        return true;
    }

    // Joins the attempt under way, or starts one.
    std::shared_ptr<const renewal> renew(importer& through)
    {
        std::unique_lock lock(mutex);
        if (latest && latest->status == UCS_INPROGRESS) {
            return latest;
        }
        const std::shared_ptr<renewal> attempt = latest = std::make_shared<renewal>();
        lock.unlock();
        through.acquire_later(key, near,
                              [self = shared_from_this(), attempt,
                               &through](lease_uses fresh, ucs_status_t status, const char* cause) {
                                  if (status == UCS_OK) {
                                      const std::lock_guard lock(self->mutex);
                                      std::swap(self->uses, fresh);
                                  }
                                  through.release(fresh);
                                  attempt->cause = cause;
                                  attempt->status = status;
                              });
        return attempt;
    }

    const std::weak_ptr<importer> imports;
    const packed_key key;
    const device* const near;
    std::mutex mutex;
    lease_uses uses;
    std::shared_ptr<renewal> latest;
};

class rkey::pending_import final : public pending_buffer
{
public:
    pending_import(std::shared_ptr<leases> of_key, importer& through, uintptr_t address)
        : leases_(std::move(of_key)), address_(address), attempt_(leases_->renew(through))
    {
    }

    std::optional<driver_result> resolve(buffer& side, size_t bytes) override
    {
        const ucs_status_t status = attempt_->status;
        if (status == UCS_INPROGRESS) {
            return std::nullopt;
        }
        if (status != UCS_OK) {
            return driver_result::from_peer(status, attempt_->cause.c_str());
        }
        if (leases_->describe(side, address_, bytes)) {
            side.pending = nullptr;
            return driver_result{};
        }
        // A fresh lease can be revoked at once, by the invalidation of another key to its memory.
        const std::shared_ptr<importer> imports = leases_->imports.lock();
        if (!imports || ++attempts_ == most_attempts) {
            return driver_result::from_peer(UCS_ERR_INVALID_ADDR, revoked);
        }
        attempt_ = leases_->renew(*imports);
        return std::nullopt;
    }

private:
    static constexpr unsigned most_attempts = 100'000;

    const std::shared_ptr<leases> leases_;
    const uintptr_t address_;
    std::shared_ptr<const renewal> attempt_;
    unsigned attempts_ = 0;
};

rkey::rkey(const std::shared_ptr<importer>& imports, const packed_key& key, const device* near)
    : leases_(std::make_shared<leases>(imports, key, near))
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

size_t rkey::locate(buffer& side, uintptr_t address, size_t bytes) const
{
    if (leases_->describe(side, address, bytes)) {
        return bytes;
    }
    const std::shared_ptr<importer> imports = leases_->imports.lock();
    if (!imports) {
        throw error(UCS_ERR_INVALID_ADDR, revoked);
    }
    imports->check_peer(leases_->key);
    const auto pending = std::make_shared<pending_import>(leases_, *imports, address);
    side.pending = pending.get();
    side.lease = pending;
    return bytes;
}

std::vector<copy_request> cut_at_mappings(copy_request& request, direction way, const rkey& key,
                                          uintptr_t remote, memtype_cache& memory)
{
    const auto limit = [&](copy_request& part, size_t done, size_t left) {
        part.bytes = key.locate(part.remote(way), remote + done, left);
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
