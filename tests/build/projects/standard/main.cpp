// Built with a newer system's libraries, each of these needs a symbol that glibc 2.31 or its libstdc++ lacks.
#include <cmath>
#include <condition_variable>
#include <filesystem>
#include <thread>
#include <vector>

extern "C" int runs_on_the_libc_of_its_headers();

const std::string constructed = std::filesystem::current_path();

int main(int count, char**) {
    std::vector<double> values(count);
    std::mutex mutex;
    std::condition_variable done;
    std::unique_lock<std::mutex> lock(mutex);
    std::thread worker([&] {
        std::lock_guard<std::mutex> guard(mutex);
        values.push_back(std::hypot(3.0 * count, 4.0));
        done.notify_one();
    });
    done.wait(lock, [&] { return values.back() == 5; });
    worker.join();
    return runs_on_the_libc_of_its_headers() && !constructed.empty() ? 0 : 1;
}
