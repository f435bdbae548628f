#include <glib.h>
#include <tbb/version.h>
#include <zlib.h>

#include <opencv2/core.hpp>

int main() {
    const cv::Mat inverse = (cv::Mat::eye(3, 3, CV_64F) * 4).inv();
    const bool as_compiled = cv::getVersionString() == CV_VERSION && glib_minor_version == GLIB_MINOR_VERSION &&
                             std::string(zlibVersion()) == ZLIB_VERSION &&
                             TBB_runtime_interface_version() == TBB_INTERFACE_VERSION;
    return as_compiled && inverse.at<double>(1, 1) == 0.25 ? 0 : 1;
}
