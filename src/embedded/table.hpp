#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

namespace rdmx::embedded {

/// Owns objects under small numbers. A freed number waits behind `quarantine` others, while there is room, so that
/// whoever still holds it finds nothing.
template <class T>
class Table {
public:
    explicit Table(std::size_t quarantine = 0) noexcept : quarantine_(quarantine) {}

    /// The number that add() gives next, or nothing if `limit` objects exist.
    [[nodiscard]] std::optional<std::uint32_t> vacancy(std::uint32_t limit) const noexcept {
        if (slots_.size() - freed_.size() >= limit) return std::nullopt;
        if (freed_.size() > quarantine_ || slots_.size() >= limit) return freed_.front();
        return static_cast<std::uint32_t>(slots_.size());
    }

    /// `number` is what vacancy() has just returned.
    T& add(std::uint32_t number, std::unique_ptr<T> object) {
        if (number == size_) {
            slots_.push_back(std::move(object));
            return *slots_[size_++];
        }
        freed_.pop_front();
        return *(slots_[number] = std::move(object));
    }

    [[nodiscard]] T* find(std::uint32_t number) const noexcept {
        return number < size_ ? slots_[number].get() : nullptr;
    }

    void replace(std::uint32_t number, std::unique_ptr<T> object) noexcept { slots_[number] = std::move(object); }

    void remove(std::uint32_t number) {
        freed_.push_back(number);
        slots_[number].reset();
    }

    /// `visit(number, object)` may add and remove objects.
    template <class Visit>
    void for_each(Visit visit) const {
        for (std::uint32_t number = 0; number < slots_.size(); ++number) {
            if (T* object = slots_[number].get()) visit(number, *object);
        }
    }

private:
    std::vector<std::unique_ptr<T>> slots_;
    std::uint32_t size_ = 0;  // That of `slots_`, which find() is too hot to work out.
    std::deque<std::uint32_t> freed_;
    std::size_t quarantine_;
};

}  // namespace rdmx::embedded
