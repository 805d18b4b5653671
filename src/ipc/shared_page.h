// A page of wire.h, mapped into this process.
#pragma once

#include "ipc/wire.h"

namespace ucxze::ipc
{

class shared_mapping
{
public:
    shared_mapping(const shared_mapping&) = delete;
    shared_mapping& operator=(const shared_mapping&) = delete;

protected:
    static file_descriptor make_file(size_t size);

    shared_mapping(const file_descriptor& file, size_t size);
    ~shared_mapping();

    void* address_;

private:
    const size_t size_;
    leak_tracker::entry<object_kind::mapping> counted_;
};

template <typename Page>
class shared_page : shared_mapping
{
public:
    // A file for a new page, which neither process can shrink under the other.
    static file_descriptor make_file() { return shared_mapping::make_file(sizeof(Page)); }

    // Throws unless the file is such a one.
    explicit shared_page(const file_descriptor& file) : shared_mapping(file, sizeof(Page)) {}

    Page* operator->() const { return static_cast<Page*>(address_); }
};

} // namespace ucxze::ipc
