// Runs each target on its corpus. A line of a corpus is an input's name, and then its bytes in hexadecimal.

#include <cstdio>
#include <fstream>

#include "fuzz/targets.hpp"

int main(int count, char** arguments) {
    using namespace rdmx::fuzz;
    if (count != 2) {
        static_cast<void>(std::fputs("usage: rdmx-fuzz CORPUS_FOLDER\n", stderr));
        return 2;
    }
    for (const Target& target : targets) {
        const std::string path = std::string(arguments[1]) + '/' + std::string(target.name);
        std::ifstream corpus(path);
        std::size_t inputs = 0;
        for (std::string name, digits; corpus >> name >> digits; ++inputs) {
            std::printf("%s: %s\n", path.c_str(), name.c_str());
            static_cast<void>(std::fflush(stdout));
            require(digits.size() % 2 == 0 && digits.find_first_not_of("0123456789ABCDEF") == std::string::npos,
                    "its bytes are in hexadecimal");
            Bytes bytes(digits.size() / 2);
            for (std::size_t i = 0; i < bytes.size(); ++i) {
                bytes[i] = static_cast<std::byte>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
            }
            target.run(Input(bytes));
        }
        require(inputs != 0, path + " has inputs");
    }
}
