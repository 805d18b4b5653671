// Containers for the data path, which allocate nothing once warm. Their owner's lock covers them.
#pragma once

#include <cstddef>
#include <deque>
#include <utility>

namespace ucxze
{

// A queue threaded through its items' `next` member. An item is in at most one queue.
template <typename Item>
class fifo
{
public:
    bool empty() const { return head_ == nullptr; }
    size_t size() const { return size_; }
    Item& front() const { return *head_; }

    void push(Item& item)
    {
        item.next = nullptr;
        if (head_ == nullptr) {
            head_ = &item;
        } else {
            tail_->next = &item;
        }
        tail_ = &item;
        ++size_;
    }

    Item& pop()
    {
        --size_;
        return *std::exchange(head_, static_cast<Item*>(head_->next));
    }

    template <typename Visit>
    void for_each(Visit visit) const
    {
        for (Item* item = head_; item != nullptr; item = static_cast<Item*>(item->next)) {
            visit(*item);
        }
    }

private:
    Item* head_ = nullptr;
    Item* tail_ = nullptr;
    size_t size_ = 0;
};

// Hands out items as their last user left them.
template <typename Item>
class recycler
{
public:
    Item& take()
    {
        if (spare_ == nullptr) {
            return items_.emplace_back();
        }
        return *std::exchange(spare_, static_cast<Item*>(spare_->next));
    }

    void give_back(Item& item) { item.next = std::exchange(spare_, &item); }

    bool has_spare() const { return spare_ != nullptr; }
    size_t made() const { return items_.size(); }

private:
    std::deque<Item> items_;
    Item* spare_ = nullptr;
};

} // namespace ucxze
