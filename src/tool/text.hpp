#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <rdmx/discovery/resources.hpp>
#include <rdmx/verbs/context.hpp>

/// Output for people. Names come from other users and can hold any bytes, so everything printed here is escaped: what
/// is not printable ASCII becomes \xNN.
namespace rdmx::tool {

using Row = std::vector<std::string>;

void print_line(std::string_view line);
/// Aligns the columns.
void print_table(const std::vector<Row>& rows, std::string_view indent = "");
/// To standard error, after the program's name.
void complain(std::string_view message);

std::string join(const std::vector<std::string>& parts);

std::string name_of(Backend backend);
std::string name_of(VerbsProvider provider);
std::string name_of(Transport transport);
std::string name_of(PortState state);
std::string name_of(GidType type);
/// "rping/412", or "[nvme_rdma]" for the kernel.
std::string name_of(const discovery::Owner& owner);

}  // namespace rdmx::tool
