"""Where `init` expects a project's programs to be."""

import pytest

from crossprof.build.programs import programs, source_folders
from crossprof.resources import EXAMPLES


def project(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_the_example():
    assert programs(EXAMPLES / "image-pipeline", "aarch64") == ["image-pipeline"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "PROJECT(yolo)\r\nCUDA_ADD_EXECUTABLE(tool a.cu)\r\nAdd_Executable (${PROJECT_NAME} b)",
            ["yolo", "tool"],
        ),
        ("add_executable(app_test a)\nadd_executable(app b)", ["app", "app_test"]),
        ('# add_executable(a)\n#[[\nadd_executable(b)\n]]\nmessage("add_executable(c)")', []),
        ("if((A) OR B)\nadd_executable(a x)\nendif()\nadd_executable(b IMPORTED)", ["a"]),
        ("foreach(n a b)\nadd_executable(${n} x)\nendforeach()\nadd_executable(${UNKNOWN} x)", []),
        ('add_executable(a x)\nset_target_properties(a PROPERTIES OUTPUT_NAME "my app")', ["my app"]),
        ("set(EXECUTABLE_OUTPUT_PATH ${CMAKE_SOURCE_DIR}/bin)\nadd_executable(a x)", ["bin/a"]),
        (
            "project(p)\nset(OUT ${PROJECT_BINARY_DIR}/${CMAKE_SYSTEM_PROCESSOR})\n"
            "set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${OUT}/bin)\nadd_subdirectory(src)",
            ["aarch64/bin/inner"],
        ),
        ("add_subdirectory(src)\nadd_subdirectory(.)\nadd_subdirectory(absent)", ["src/inner"]),
        ("add_subdirectory(src elsewhere)", ["elsewhere/inner"]),
        ("add_executable(a x)\nadd_executable(b x)\ninstall(TARGETS b)", ["bin/b"]),
        ("add_executable(a x)\ninstall(TARGETS a RUNTIME DESTINATION . LIBRARY DESTINATION lib)", ["a"]),
        ("add_executable(a x)\ninstall(TARGETS a DESTINATION /opt/a)", ["opt/a/a"]),
        ("add_executable(a x)\nadd_library(b SHARED x)\ninstall(TARGETS b DESTINATION lib)", ["a"]),
        ("set(A xx)\n" + "set(A ${A}${A})\n" * 99 + "add_executable(a", []),
    ],
)
def test_cmake(tmp_path, text, expected):
    project(tmp_path, {"CMakeLists.txt": text, "src/CMakeLists.txt": "add_executable(inner main.cu)"})
    assert programs(tmp_path, "aarch64") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("app: main.o\n\tnvcc -o $@ $^ # a: b\nmain.o: main.cu", ["app"]),
        (
            "OUT ?= bin\nAPP := $(OUT)/app\n%.o: %.cu\nall: build\nbuild: libx.so \\\n  $(APP) | dirs",
            ["bin/app"],
        ),
        (".PHONY: run clean\nclean:\n.DEFAULT_GOAL = run\nrun: a b run\n", ["a", "b"]),
        ("all: $(wildcard *.cu)\nA = $(A)$(A)", []),
    ],
)
def test_make(tmp_path, text, expected):
    assert programs(project(tmp_path, {"Makefile": text}), "aarch64") == expected


def test_the_source_is_the_shallowest_folder_that_is_no_build_tree(tmp_path):
    files = [
        "build/Makefile",
        "build/CMakeCache.txt",
        ".venv/Makefile",
        "a/b/CMakeLists.txt",
        "a/b/c/Makefile",
    ]
    assert source_folders(project(tmp_path, dict.fromkeys(files, ""))) == [tmp_path / "a/b"]
