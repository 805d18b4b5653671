// The xe kernel driver. A batch runs inside the call that submits it until it waits on a semaphore;
// a thread then carries it on. With direct submission, the driver's whole ring is one such batch.
#include "test/stub/card.h"
#include "test/stub/xe_queries.h"

#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

gpu_stub::counters gpu_stub_counters{0, 0, true};

namespace gpu_stub
{
namespace
{

xe_model read_model()
{
    const bool is_max = read_setting("XE_STUB_PVC", 0, 1, 0) != 0;
    return {is_max ? generation::ponte_vecchio : generation::battlemage,
            read_setting("XE_STUB_TILES", 1, is_max ? 2 : 1, 1)};
}

/// Where the driver's library keeps the address of mmap.
void** find_drivers_mmap()
{
    const auto search = [](dl_phdr_info* library, size_t, void* found) {
        if (std::strstr(library->dlpi_name, "libze_intel_gpu") == nullptr) {
            return 0;
        }
        std::array<uint64_t, DT_NUM> tags{};
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
            const auto* tag = reinterpret_cast<Elf64_Dyn*>(library->dlpi_addr + segment.p_vaddr);
            for (; segment.p_type == PT_DYNAMIC && tag->d_tag != DT_NULL; ++tag) {
                tags[tag->d_tag < DT_NUM ? tag->d_tag : DT_NULL] = tag->d_un.d_val;
            }
        }
        const auto* symbols = reinterpret_cast<const Elf64_Sym*>(tags[DT_SYMTAB]);
        const auto* names = reinterpret_cast<const char*>(tags[DT_STRTAB]);
        for (const auto& relocation :
             user_array<Elf64_Rela>(tags[DT_RELA], tags[DT_RELASZ] / sizeof(Elf64_Rela))) {
            if (std::strcmp(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name, "mmap") == 0) {
                as<void**>(found) =
                    reinterpret_cast<void**>(library->dlpi_addr + relocation.r_offset);
            }
        }
        return 1;
    };
    void** slot = nullptr;
    dl_iterate_phdr(search, &slot);
    return slot;
}

/// UCX's "reloc" memory hooks point the driver's mmap past this library, at any time.
void reclaim_mmap()
{
    static void** const slot = find_drivers_mmap();
    if (slot != nullptr && *slot != card_mmap) {
        const uintptr_t page = reinterpret_cast<uintptr_t>(slot) & ~(page_size - 1);
        mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE);
        *slot = reinterpret_cast<void*>(card_mmap);
    }
}

class exec_queue
{
public:
    exec_queue(std::shared_ptr<address_space> addresses, generation hardware)
        : addresses_(std::move(addresses)), engine_(*addresses_, hardware)
    {
    }

    void submit(const drm_xe_exec& submission)
    {
        const auto syncs = user_array<drm_xe_sync>(submission.syncs, submission.num_syncs);
        batches_.push_back({submission.address, syncs.empty() ? drm_xe_sync{} : syncs.front()});
        if (batches_.size() == 1) {
            engine_.start(submission.address);
        }
    }

    /// True if it got any further.
    bool advance()
    {
        const std::pair before(engine_.position(), batches_.size());
        while (!batches_.empty() && engine_.run() != engine::outcome::waits) {
            const drm_xe_sync& fence = batches_.front().fence;
            if (fence.addr != 0 && addresses_->find(fence.addr) != nullptr) {
                gpu_memory(*addresses_).word_at<uint64_t>(fence.addr) = fence.timeline_value;
            }
            batches_.pop_front();
            engine_.start(batches_.empty() ? 0 : batches_.front().address);
        }
        return before != std::pair(engine_.position(), batches_.size());
    }

    bool is_idle() const { return batches_.empty(); }

private:
    struct batch {
        uint64_t address;
        drm_xe_sync fence;
    };

    const std::shared_ptr<address_space> addresses_;
    engine engine_;
    std::deque<batch> batches_;
};

class xe_card final : public card
{
public:
    explicit xe_card(int index) : card("xe", index) {}

private:
    int driver_ioctl(uint32_t number, void* argument) override;
    int bind(const drm_xe_vm_bind& request);
    int apply(address_space& addresses, const drm_xe_vm_bind_op& operation);
    int execute(const drm_xe_exec& submission);
    int wait_for(const drm_xe_wait_user_fence& fence);
    bool advance_queues();
    void poll_queues();
    void pause();

    // Which entries of Xe2's page attribute table compress, and which are coherent with the CPU.
    bool compresses(uint16_t attribute) const
    {
        return !model_.is_max() && (0x2220de00U >> attribute & 1) != 0;
    }
    bool is_coherent(uint16_t attribute) const
    {
        return model_.is_max() || (0xccc000b6U >> attribute & 1) != 0;
    }

    const xe_model model_ = read_model();
    const bool can_decompress_ = read_setting("XE_STUB_DECOMPRESS", 0, 1, 1) != 0;
    const std::chrono::microseconds poll_interval_{read_setting("XE_STUB_POLL_US", 1, 100'000, 20)};
    /// Writes to this page order those to the card's memory.
    const uint32_t pci_barrier_ = create_buffer(page_size);

    uint32_t next_id_ = 1;
    std::map<uint32_t, std::shared_ptr<address_space>> address_spaces_;
    std::map<uint32_t, exec_queue> queues_;
    std::condition_variable_any queue_waits_;
    bool has_thread_ = false;
};

int xe_card::driver_ioctl(uint32_t number, void* argument)
{
    reclaim_mmap();
    switch (number) {
    case DRM_XE_DEVICE_QUERY:
        return answer_query(model_, as<drm_xe_device_query>(argument));
    case DRM_XE_GEM_CREATE: {
        auto& create = as<drm_xe_gem_create>(argument);
        create.handle = create.size % page_size == 0 ? create_buffer(create.size) : 0;
        return valid_if(create.handle != 0);
    }
    case DRM_XE_GEM_MMAP_OFFSET: {
        auto& map = as<drm_xe_gem_mmap_offset>(argument);
        const uint32_t handle =
            (map.flags & DRM_XE_MMAP_OFFSET_FLAG_PCI_BARRIER) != 0 ? pci_barrier_ : map.handle;
        map.offset = mmap_offset_of(handle);
        return handles_.find(handle) ? 0 : ENOENT;
    }
    case DRM_XE_VM_CREATE:
        address_spaces_[as<drm_xe_vm_create>(argument).vm_id = next_id_++] =
            std::make_shared<address_space>(model_.address_bits());
        return 0;
    case DRM_XE_VM_DESTROY:
        return valid_if(address_spaces_.erase(as<drm_xe_vm_destroy>(argument).vm_id) != 0);
    case DRM_XE_VM_BIND:
        return bind(as<drm_xe_vm_bind>(argument));
    case DRM_XE_EXEC_QUEUE_CREATE: {
        auto& create = as<drm_xe_exec_queue_create>(argument);
        if (!address_spaces_.contains(create.vm_id)) {
            return ENOENT;
        }
        queues_.try_emplace(create.exec_queue_id = next_id_++, address_spaces_[create.vm_id],
                            model_.hardware);
        return 0;
    }
    case DRM_XE_EXEC_QUEUE_DESTROY:
        return valid_if(queues_.erase(as<drm_xe_exec_queue_destroy>(argument).exec_queue_id) != 0);
    case DRM_XE_EXEC_QUEUE_GET_PROPERTY: // whether the queue is banned after a hang
        as<drm_xe_exec_queue_get_property>(argument).value = 0;
        return 0;
    case DRM_XE_EXEC:
        return execute(as<drm_xe_exec>(argument));
    case DRM_XE_WAIT_USER_FENCE:
        return wait_for(as<drm_xe_wait_user_fence>(argument));
    case DRM_XE_MADVISE:
        return 0;
    default:
        return EINVAL;
    }
}

int xe_card::bind(const drm_xe_vm_bind& request)
{
    const auto addresses = address_spaces_.find(request.vm_id);
    if (addresses == address_spaces_.end()) {
        return EINVAL;
    }
    for (const drm_xe_vm_bind_op& operation :
         request.num_binds > 1
             ? user_array<const drm_xe_vm_bind_op>(request.vector_of_binds, request.num_binds)
             : std::span(&request.bind, request.num_binds)) {
        if (const int error = apply(*addresses->second, operation); error != 0) {
            return error;
        }
    }
    for (const drm_xe_sync& fence : user_array<drm_xe_sync>(request.syncs, request.num_syncs)) {
        std::atomic_ref(*reinterpret_cast<uint64_t*>(fence.addr)) = fence.timeline_value;
    }
    return 0;
}

int xe_card::apply(address_space& addresses, const drm_xe_vm_bind_op& operation)
{
    if (operation.op == DRM_XE_VM_BIND_OP_PREFETCH) {
        return 0;
    }
    if (operation.range == 0 ||
        (operation.addr | operation.range | operation.obj_offset) % page_size != 0 ||
        (operation.addr + operation.range - 1) >> model_.address_bits() != 0) {
        return EINVAL;
    }
    binding made{.start = operation.addr,
                 .size = operation.range,
                 .pages = handles_.find(operation.obj),
                 .is_compressed = compresses(operation.pat_index),
                 .is_read_only = (operation.flags & DRM_XE_VM_BIND_FLAG_READONLY) != 0};
    switch (operation.op) {
    case DRM_XE_VM_BIND_OP_UNMAP:
        addresses.unbind(made.start, made.size);
        return 0;
    case DRM_XE_VM_BIND_OP_MAP_USERPTR:
        // The kernel faults the pages in, for writing unless told otherwise.
        if (syscall(SYS_madvise, operation.userptr, made.size,
                    made.is_read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE) != 0) {
            return EFAULT;
        }
        made.pages =
            std::make_shared<buffer>(reinterpret_cast<void*>(operation.userptr), made.size);
        break;
    case DRM_XE_VM_BIND_OP_MAP:
        made.offset = operation.obj_offset;
        break;
    default:
        return EINVAL;
    }
    const bool decompresses = (operation.flags & DRM_XE_VM_BIND_FLAG_DECOMPRESS) != 0;
    if (!made.pages || made.offset + made.size > made.pages->size ||
        (made.pages->card != index_ && !is_coherent(operation.pat_index)) ||
        (decompresses && !can_decompress_)) {
        return EINVAL;
    }
    if (const binding* old = addresses.find(made.start);
        decompresses && old != nullptr && old->is_compressed) {
        old->pages->decompress();
    }
    addresses.bind(std::move(made));
    return 0;
}

int xe_card::execute(const drm_xe_exec& submission)
{
    const auto queue = queues_.find(submission.exec_queue_id);
    if (queue == queues_.end()) {
        return ENOENT;
    }
    queue->second.submit(submission);
    if (advance_queues() && !std::exchange(has_thread_, true)) {
        // The application's signals are not for this thread.
        sigset_t all;
        sigset_t before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        std::thread(&xe_card::poll_queues, this).detach();
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }
    queue_waits_.notify_one();
    return 0;
}

int xe_card::wait_for(const drm_xe_wait_user_fence& fence)
{
    const auto start = std::chrono::steady_clock::now();
    const uint64_t wanted = fence.value & fence.mask;
    for (;; pause()) {
        advance_queues();
        const uint64_t seen =
            std::atomic_ref(*reinterpret_cast<uint64_t*>(fence.addr)) & fence.mask;
        const std::array<bool, 8> by_comparison{(seen == wanted), (seen != wanted),
                                                (seen > wanted),  (seen >= wanted),
                                                (seen < wanted),  (seen <= wanted)};
        if (by_comparison[fence.op % by_comparison.size()]) {
            return 0;
        }
        if (fence.timeout >= 0 &&
            std::chrono::steady_clock::now() - start >= std::chrono::nanoseconds(fence.timeout)) {
            return ETIME;
        }
    }
}

/// True if a queue is left waiting on a semaphore.
bool xe_card::advance_queues()
{
    bool moved = true;
    bool waits = true;
    while (std::exchange(moved, false) && std::exchange(waits, false)) {
        for (auto& [id, queue] : queues_) {
            moved |= queue.advance();
            waits |= !queue.is_idle();
        }
    }
    return waits;
}

void xe_card::poll_queues()
{
    prctl(PR_SET_TIMERSLACK, 1);
    for (const std::lock_guard lock(mutex_);; pause()) {
        queue_waits_.wait(mutex_, [this] { return advance_queues(); });
    }
}

void xe_card::pause()
{
    mutex_.unlock();
    std::this_thread::sleep_for(poll_interval_);
    mutex_.lock();
}

} // namespace

int card_count()
{
    return read_setting("XE_STUB_CARDS", 1, max_cards, 1);
}

card* make_card(int index)
{
    return new xe_card(index);
}

} // namespace gpu_stub
