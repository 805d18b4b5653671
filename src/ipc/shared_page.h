// A relay_page, mapped into this process.
#pragma once

#include "ipc/wire.h"

namespace ucxze::ipc
{

class shared_page
{
public:
    // A file for a new page, which neither process can shrink under the other.
    static file_descriptor make_file();

    // Throws unless the file is such a one.
    explicit shared_page(const file_descriptor& file);
    shared_page(const shared_page&) = delete;
    shared_page& operator=(const shared_page&) = delete;
    ~shared_page();

    relay_page* operator->() const { return page_; }

private:
    relay_page* page_;
    leak_tracker::entry<object_kind::mapping> counted_;
};

} // namespace ucxze::ipc
