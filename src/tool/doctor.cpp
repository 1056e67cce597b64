#include <algorithm>
#include <memory>

#include "checks.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "text.hpp"

namespace rdmx::tool {
namespace {

std::string verdict_name(Verdict verdict) {
    if (verdict == Verdict::ok) return "ok";
    return verdict == Verdict::warning ? "warning" : "failed";
}

void show_findings(bool as_json) {
    const std::vector<Finding> findings = run_checks();
    const bool healthy = std::none_of(findings.begin(), findings.end(),
                                      [](const Finding& finding) { return finding.verdict == Verdict::failed; });
    Json checks = Json::array();
    std::vector<Row> rows;
    for (const Finding& finding : findings) {
        checks.push_back({{"check", finding.check},
                          {"device", text_or_null(finding.device)},
                          {"status", verdict_name(finding.verdict)},
                          {"detail", finding.detail},
                          {"fix", text_or_null(finding.fix)}});
        rows.push_back({verdict_name(finding.verdict),
                        finding.device.empty() ? finding.check : finding.device + ' ' + finding.check, finding.detail});
        if (!finding.fix.empty()) rows.push_back({"", "", "fix: " + finding.fix});
    }
    if (as_json) {
        print_json({{"healthy", healthy}, {"checks", checks}});
    } else {
        print_table(rows);
    }
    if (!healthy) throw CLI::RuntimeError();
}

}  // namespace

void add_doctor_command(CLI::App& tool) {
    const auto as_json = std::make_shared<bool>(false);
    CLI::App* command = tool.add_subcommand("doctor", "Check that RDMA works here, and say how to fix what does not");
    command->add_flag("--json", *as_json, json_help);
    command->callback([as_json] { show_findings(*as_json); });
}

}  // namespace rdmx::tool
