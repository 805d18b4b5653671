// A buffer lives on the heap, so that it costs no fd and no mapping, and moves into a memfd while
// it is shared. The fd that is lent carries a flock. Copies and mappings of that fd, in any
// process, keep the lock alive, which tells us when the last of them has gone.
#include "buffers.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <set>
#include <utility>

namespace zesim
{
namespace
{

constexpr size_t always_in_file = 16 * mib; // too large to move quickly
constexpr size_t sweep_step = 16;

class own_buffer;

/// A freed buffer that someone still holds.
struct retained_buffer {
    int fd;
    int64_t* charge;
    int64_t size;
};

struct ledger {
    std::map<std::pair<int, int>, int64_t> charges; ///< by card and tile
    std::vector<retained_buffer> retained;
    std::set<own_buffer*> returned; ///< small, in a file, and not lent
    size_t next_sweep = sweep_step;

    void sweep();
    void sweep_if_due();
};

ledger& books()
{
    static auto& instance = *new ledger;
    return instance;
}

std::string path_of(int fd)
{
    return "/proc/self/fd/" + std::to_string(fd);
}

/// A new open file description, which shares no lock with the old one.
int reopen(int fd, int access = O_RDWR)
{
    return open(path_of(fd).c_str(), access | O_CLOEXEC);
}

bool held_elsewhere(int fd)
{
    return flock(fd, LOCK_EX | LOCK_NB) != 0 || flock(fd, LOCK_UN) != 0;
}

std::byte* map_file(int fd, size_t size)
{
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return pages == MAP_FAILED ? nullptr : static_cast<std::byte*>(pages);
}

ino_t inode_of(int fd)
{
    struct stat status {
    };
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

class own_buffer : public storage
{
public:
    own_buffer(int home_card, size_t bytes, int64_t& charge) : charge_(charge)
    {
        card = home_card;
        size = bytes;
        if (size >= always_in_file) {
            move_to_file();
        }
        charge_ += signed_size();
    }

    ~own_buffer() override
    {
        const std::lock_guard lock(model_mutex);
        books().returned.erase(this);
        if (in_file_) {
            munmap(bytes_, size);
        } else {
            std::free(bytes_);
        }
        if (fd_ >= 0 && held_elsewhere(fd_)) {
            books().retained.push_back({fd_, &charge_, signed_size()});
            books().sweep_if_due();
            return;
        }
        if (fd_ >= 0) {
            close(fd_);
        }
        charge_ -= signed_size();
    }

    std::byte* data() override
    {
        if (bytes_ == nullptr) {
            bytes_ = static_cast<std::byte*>(std::calloc(size, 1));
        }
        return bytes_;
    }

    int lend() override
    {
        const std::lock_guard lock(model_mutex);
        if (!in_file_) {
            move_to_file();
        }
        const int lent = reopen(fd_, mode().refuse_mmap ? O_RDONLY : O_RDWR);
        require(lent >= 0, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
        flock(lent, LOCK_SH);
        close(std::exchange(fd_, -1));
        books().returned.erase(this);
        return lent;
    }

    void recall() override
    {
        const std::lock_guard lock(model_mutex);
        if (inode_of(lent_fd) != inode_) {
            record_violation("the application has closed the driver's export fd");
            return;
        }
        fd_ = reopen(lent_fd);
        close(lent_fd);
        if (fd_ >= 0 && size < always_in_file) {
            books().sweep_if_due();
            books().returned.insert(this);
        }
    }

    bool return_to_heap()
    {
        if (held_elsewhere(fd_)) {
            return false;
        }
        std::byte* file = std::exchange(bytes_, nullptr);
        if (lseek(fd_, 0, SEEK_DATA) >= 0) {
            std::memcpy(data(), file, size);
        }
        munmap(file, size);
        close(std::exchange(fd_, -1));
        in_file_ = false;
        return true;
    }

private:
    int64_t signed_size() const { return static_cast<int64_t>(size); }

    void move_to_file()
    {
        // An importer reads the card from the name.
        const int fd = memfd_create(("zesim-card" + std::to_string(card)).c_str(), MFD_CLOEXEC);
        require(fd >= 0, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
        std::byte* file = ftruncate(fd, signed_size()) == 0 ? map_file(fd, size) : nullptr;
        if (file == nullptr) {
            close(fd);
            throw refusal{ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY};
        }
        if (bytes_ != nullptr) {
            std::memcpy(file, bytes_, size);
        }
        std::free(std::exchange(bytes_, file));
        fd_ = fd;
        inode_ = inode_of(fd);
        in_file_ = true;
    }

    int64_t& charge_;
    std::byte* bytes_ = nullptr;
    bool in_file_ = false;
    int fd_ = -1; ///< our own way to the file, while none is lent
    ino_t inode_ = 0;
};

class imported_buffer : public storage
{
public:
    explicit imported_buffer(int fd)
    {
        char name[64] = {};
        struct stat status {
        };
        require(readlink(path_of(fd).c_str(), name, sizeof name - 1) > 0 &&
                std::sscanf(name, "/memfd:zesim-card%d", &card) == 1 && fstat(fd, &status) == 0);
        size = status.st_size;
        // The lent fd may be read-only, so we map a description of our own, with its own lock.
        const int own = reopen(fd);
        require(own >= 0, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
        flock(own, LOCK_SH);
        bytes_ = map_file(own, size);
        close(own);
        require(bytes_ != nullptr, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    }

    ~imported_buffer() override
    {
        const std::lock_guard lock(model_mutex);
        munmap(bytes_, size);
    }

    std::byte* data() override { return bytes_; }
    int lend() override { throw refusal{ZE_RESULT_ERROR_UNSUPPORTED_FEATURE}; }
    void recall() override {}

private:
    std::byte* bytes_ = nullptr;
};

void ledger::sweep()
{
    std::erase_if(retained, [](const retained_buffer& buffer) {
        if (held_elsewhere(buffer.fd)) {
            return false;
        }
        close(buffer.fd);
        *buffer.charge -= buffer.size;
        return true;
    });
    std::erase_if(returned, [](own_buffer* buffer) { return buffer->return_to_heap(); });
    next_sweep = retained.size() + returned.size() + sweep_step;
}

void ledger::sweep_if_due()
{
    if (retained.size() + returned.size() >= next_sweep) {
        sweep();
    }
}

} // namespace

std::unique_ptr<storage> back_end::allocate(location place, size_t size)
{
    const std::lock_guard lock(model_mutex);
    int64_t& charge = books().charges[{place.card, std::max(place.tile, 0)}];
    if (charge + size > mode().capacity) {
        books().sweep();
    }
    require(charge + size <= mode().capacity, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    return std::make_unique<own_buffer>(place.card, size, charge);
}

std::unique_ptr<storage> back_end::import(int fd, int /*card*/, size_t /*size_hint*/)
{
    return std::make_unique<imported_buffer>(fd);
}

void count_device_bytes(census& now)
{
    const std::lock_guard lock(model_mutex);
    books().sweep();
    for (const auto& [tile, charge] : books().charges) {
        now.device_bytes += charge;
    }
    for (const retained_buffer& buffer : books().retained) {
        now.retained_bytes += buffer.size;
    }
}

} // namespace zesim
