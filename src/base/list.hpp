#pragma once

namespace rdmx {

/// A place in at most one List.
class ListNode {
public:
    ListNode() noexcept = default;
    ListNode(const ListNode&) = delete;
    ListNode& operator=(const ListNode&) = delete;
    ~ListNode() { unlink(); }

    /// Leaves whichever list it is in.
    void unlink() noexcept {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    template <class T>
    friend class List;

    ListNode* previous_ = this;
    ListNode* next_ = this;
};

/// A queue of objects that it does not own. It allocates nothing, and they can leave from the middle.
template <class T>
class List {
public:
    [[nodiscard]] bool empty() const noexcept { return ends_.next_ == &ends_; }
    [[nodiscard]] T& front() const noexcept { return static_cast<T&>(*ends_.next_); }

    T& pop_front() noexcept {
        T& first = front();
        first.unlink();
        return first;
    }
    [[nodiscard]] T& back() const noexcept { return static_cast<T&>(*ends_.previous_); }
    void push_back(T& item) noexcept { insert(item, ends_); }
    void push_front(T& item) noexcept { insert(item, *ends_.next_); }

    /// Inserts `item` ahead of the first member for which `later` holds.
    template <class Later>
    void insert_before(T& item, Later later) noexcept {
        ListNode* place = ends_.next_;
        while (place != &ends_ && !later(static_cast<T&>(*place))) place = place->next_;
        insert(item, *place);
    }
    template <class Visit>
    void for_each(Visit visit) const {
        for (ListNode* link = ends_.next_; link != &ends_; link = link->next_) visit(static_cast<T&>(*link));
    }

private:
    static void insert(ListNode& item, ListNode& next) noexcept {
        item.previous_ = next.previous_;
        item.next_ = &next;
        next.previous_->next_ = &item;
        next.previous_ = &item;
    }

    ListNode ends_;
};

}  // namespace rdmx
