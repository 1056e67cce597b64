#pragma once

namespace rdmx::net {

/// A place in at most one List.
class Link {
public:
    Link() noexcept = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() { unlink(); }

    /// Leaves whichever list it is in.
    void unlink() noexcept {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    template <class T>
    friend class List;

    Link* previous_ = this;
    Link* next_ = this;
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
    void push_back(T& item) noexcept { insert(item, ends_); }
    void push_front(T& item) noexcept { insert(item, *ends_.next_); }

    /// Inserts `item` ahead of the first member for which `later` holds.
    template <class Later>
    void insert_before(T& item, Later later) noexcept {
        Link* place = ends_.next_;
        while (place != &ends_ && !later(static_cast<T&>(*place))) place = place->next_;
        insert(item, *place);
    }
    template <class Visit>
    void for_each(Visit visit) const {
        for (Link* link = ends_.next_; link != &ends_; link = link->next_) visit(static_cast<T&>(*link));
    }

private:
    static void insert(Link& item, Link& next) noexcept {
        item.previous_ = next.previous_;
        item.next_ = &next;
        next.previous_->next_ = &item;
        next.previous_ = &item;
    }

    Link ends_;
};

}  // namespace rdmx::net
